// Finds how the work of a grid point changes with the point, so that blocks can
// start at the heavy end. It is only a hint: a wrong trend costs time.

#include "lowering/Intervals.h"
#include "lowering/Passes.h"
#include "lowering/Skips.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEFINDTRENDPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

namespace {

/// What a value depends on. `Rises` and `Falls` refer to the last grid index.
enum Trend : uint8_t {
  Rises = 1,
  Falls = 2,
  OtherIndex = 4,
  Counter = 8,
  /// A mask that is true, all through a loop, only at the first few points.
  AtStart = 16,
  /// Such a mask has been added to another, as `j < 4` is to a window.
  HeavyStart = 32
};

unsigned flip(unsigned trend) {
  return (trend & ~(Rises | Falls)) | (trend & Rises ? Falls : 0) |
         (trend & Falls ? Rises : 0);
}

class Trends {
public:
  explicit Trends(tile::GridOp grid) : grid(grid) {}

  unsigned of(Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    unsigned trend = evaluate(value);
    return known[value] = trend;
  }

private:
  unsigned evaluate(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op) {
      if (value == grid.getBody()->getArguments().back())
        return Rises;
      if (value.getParentBlock() == grid.getBody())
        return OtherIndex;
      return grid->isAncestor(value.getParentBlock()->getParentOp()) ? Counter
                                                                     : 0;
    }
    unsigned joint = 0;
    for (Value operand : op->getOperands())
      joint |= of(operand);
    auto difference = [&](Value a, Value b) { return of(a) | flip(of(b)); };
    return TypeSwitch<Operation *, unsigned>(op)
        .Case([&](arith::SubIOp sub) {
          return difference(sub.getLhs(), sub.getRhs());
        })
        .Case([&](arith::CmpIOp comparison) -> unsigned {
          // Equality makes the work uneven, and favours neither end.
          unsigned trend =
              joint & (Rises | Falls) ? OtherIndex | (joint & Counter) : joint;
          if (auto sides = lowering::sidesOf(comparison))
            trend = difference(sides->second, sides->first);
          // One that is the same all through a loop cuts off only an edge.
          if (!(joint & Counter) && isa<RankedTensorType>(value.getType()))
            return trend == Falls ? AtStart : 0;
          return trend;
        })
        .Case([&](arith::AndIOp) { return joint & ~AtStart; })
        .Case([&](arith::OrIOp) {
          return joint & AtStart ? joint | HeavyStart : joint;
        })
        .Case<tile::HiddenOp, arith::XOrIOp>([&](auto) { return flip(joint); })
        .Case([&](arith::MulIOp product) {
          APInt factor;
          return matchPattern(product.getRhs(), m_ConstantInt(&factor)) &&
                         factor.isNegative()
                     ? flip(joint)
                     : joint;
        })
        .Default(joint);
  }

  tile::GridOp grid;
  DenseMap<Value, unsigned> known;
};

struct TileFindTrend : lowering::impl::TileFindTrendPassBase<TileFindTrend> {
  void runOnOperation() override {
    for (tile::GridOp grid : getOperation().getOps<tile::GridOp>())
      annotate(grid);
  }

  static void annotate(tile::GridOp grid) {
    Trends trends(grid);
    unsigned work = 0;
    grid.walk([&](scf::WhileOp) { work |= OtherIndex; });
    grid.walk([&](scf::ForOp loop) {
      work |= trends.of(loop.getUpperBound()) |
              flip(trends.of(loop.getLowerBound()));
      if (auto skip = lowering::findSkip(loop)) {
        unsigned condition = trends.of(skip->branch.getCondition());
        work |= skip->when ? flip(condition) : condition;
      }
      if (auto guard = loop->getParentOfType<scf::IfOp>())
        work |= trends.of(guard.getCondition()) & ~AtStart ? OtherIndex : 0;
    });
    if (work & ~(Counter | AtStart))
      grid.setTrend((work & Rises ? 1 : 0) - (work & Falls ? 1 : 0));
    grid.setHeavyStart(work & HeavyStart && grid.getTrend() == 0);
  }
};

} // namespace
