// The layouts in which a reshape, a slice or a join moves no element from its
// thread, and so only renames registers. Each function gives an empty layout if
// there is none.

#ifndef ATTILE_LOWERING_RENAMINGS_H
#define ATTILE_LOWERING_RENAMINGS_H

#include "lowering/Team.h"

namespace attile::lowering {

/// The layout in shape `to` of a tile that has `layout` in shape `from`.
Layout reshaped(Team team, const Layout &layout, Shape from, Shape to);

/// The layout of a slice, from its source's; and the reverse.
Layout sliced(Team team, tile::ExtractOp op, const Layout &source);
Layout unsliced(Team team, tile::ExtractOp op, const Layout &result);

/// A join has the layout of its parts.
Layout joined(Team team, tile::ConcatOp op, const Layout &parts);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_RENAMINGS_H
