// Defines `tile.hidden`. Every back end runs this code, so all agree on which
// tiles are skipped.

#include "lowering/Intervals.h"
#include "lowering/Passes.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEEXPANDHIDDENPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

namespace {
struct TileExpandHidden
    : lowering::impl::TileExpandHiddenPassBase<TileExpandHidden> {
  void runOnOperation() override {
    getOperation().walk([](tile::HiddenOp op) {
      Emitter emit(op);
      op.replaceAllUsesWith(emit.negate(Intervals(emit).of(op.getKeep()).high));
      op.erase();
    });
    getOperation().walk([](tile::BoundedOp op) {
      op.replaceAllUsesWith(op.getSource());
      op.erase();
    });
  }
};
} // namespace
