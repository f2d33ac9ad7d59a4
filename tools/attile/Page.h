// What `attile diff` found, as one web page that needs nothing else.

#ifndef ATTILE_TOOLS_ATTILE_PAGE_H
#define ATTILE_TOOLS_ATTILE_PAGE_H

#include "api/Debugging.h"

namespace attile::cli {

/// One line on how far two tensors are apart.
std::string describe(const Difference::Pair &pair);

void writePage(const std::string &path, const std::string &kernel,
               const Difference &difference, const TileMap &map);

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_PAGE_H
