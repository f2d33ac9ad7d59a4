#include "lowering/Layouts.h"

#include "lowering/Renamings.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using tile::shapeOf;

Layouts::Layouts(tile::GridOp grid, Team team) : team(team) {
  grid.walk([&](Operation *op) { noteShaping(op); });
  // Layouts flow forward, and around loops, until nothing changes. Then what
  // must have a layout and has none takes the usual one.
  for (Settle settle : {Settle::None, Settle::Reductions}) {
    size_t known = 0;
    do {
      known = layouts.size();
      propagate(*grid.getBody(), settle);
    } while (known != layouts.size());
  }
  propagate(*grid.getBody(), Settle::All);
}

void Layouts::noteShaping(Operation *op) {
  Layout layout;
  if (auto reshape = dyn_cast<tile::ReshapeOp>(op)) {
    Shape from = reshape.getSource().getType().getShape(),
          to = reshape.getType().getShape();
    auto isLong = [](int64_t size) { return size != 1; };
    if (llvm::count_if(to, isLong) >
        std::max<int64_t>(llvm::count_if(from, isLong), 2))
      layout = reshaped(team, naturalOrUsual(reshape.getSource()), from, to);
  } else if (op->hasTrait<OpTrait::Elementwise>()) {
    for (Value operand : op->getOperands())
      if (layout.empty())
        layout = inherited.lookup(operand);
  }
  if (!layout.empty())
    inherited[op->getResult(0)] = layout;
}

Layout Layouts::naturalOrUsual(Value value) const {
  for (const auto *known : {&layouts, &inherited})
    if (auto found = known->find(value); found != known->end())
      return totalOf(found->second);
  return team.usual(shapeOf(value.getType()));
}

int64_t lowering::warpsAlong(Team team, const Axis &axis) {
  return (axis.isSplit ? team.groups : 1)
         << llvm::popcount(axis.map.threadMask() & ~sched::LaneMask);
}

Layout Layouts::sourceOf(tile::ReduceOp op) const {
  Shape shape = op.getSource().getType().getShape();
  Layout layout = naturalOrUsual(op.getSource());
  Axis &axis = layout[op.getAxis()];
  if (!axis.crossesWarps())
    return layout;
  // The warps' results can be told apart if their bits are adjacent.
  if (StringRef bits = axis.map.pattern();
      bits.contains('5') && bits.contains('6') && !bits.contains("56"))
    return team.spread(shape);
  if (layouts.contains(op.getSource()))
    return layout;
  // A tile that can be made anywhere is better repeated, if that is cheap, than
  // waited for.
  if (team.lanes == 0 && axis.map == team.columns().map) {
    axis.isSplit = false;
    return layout;
  }
  constexpr int64_t Few = 8;
  Layout repeated = team.spread(shape, op.getAxis());
  return team.registers(shape, repeated) <= Few ? repeated : layout;
}

Layout Layouts::sourceOf(tile::ExtractOp op, const Layout &result) const {
  constexpr int64_t Few = 64;
  Shape shape = op.getSource().getType().getShape();
  Layout own = naturalOrUsual(op.getSource());
  if (sliced(team, op, own) == result)
    return own;
  Layout source = unsliced(team, op, result);
  return source.empty() || team.registers(shape, source) <=
                               std::max(Few, 2 * team.registers(shape, own))
             ? source
             : Layout();
}

/// Each thread reads what every warp found for the elements that it holds. If
/// that is much, the threads share the result out.
Layout Layouts::resultOf(tile::ReduceOp op) const {
  constexpr int64_t MostReads = 32;
  Shape shape = shapeOf(op.getType());
  Layout layout = sourceOf(op);
  int64_t warps = warpsAlong(team, layout[op.getAxis()]);
  layout.erase(layout.begin() + op.getAxis());
  return warps > 1 && warps * team.registers(shape, layout) > MostReads
             ? team.spread(shape)
             : layout;
}

Layout Layouts::resultOf(tile::CumsumOp op) const {
  Layout layout = naturalOrUsual(op.getSource());
  return layout[op.getAxis()].crossesWarps()
             ? team.spread(op.getType().getShape(), op.getAxis())
             : layout;
}

void Layouts::propagate(Block &block, Settle settle) {
  for (Operation &op : block)
    propagate(&op, settle);
}

/// `carriers` are one variable, and take the first layout among `sources`.
void Layouts::carry(ValueRange sources, ValueRange carriers, Settle settle) {
  Value first = carriers.front();
  if (!isa<RankedTensorType>(first.getType()) || layouts.contains(first))
    return;
  Layout layout;
  for (Value source : sources)
    if (layout.empty())
      layout = natural(source);
  if (layout.empty() && settle == Settle::All)
    layout = naturalOrUsual(first);
  if (!layout.empty())
    for (Value carrier : carriers)
      layouts[carrier] = layout;
}

void Layouts::propagate(Operation *op, Settle settle) {
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    // What the body makes of a variable matters more than how it starts.
    if (settle != Settle::All)
      propagate(*loop.getBody(), settle);
    for (auto [initial, next, argument, result] :
         llvm::zip_equal(loop.getInitArgs(), loop.getYieldedValues(),
                         loop.getRegionIterArgs(), loop.getResults()))
      carry({next, initial}, {argument, result}, settle);
    if (settle == Settle::All)
      propagate(*loop.getBody(), settle);
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    for (auto [initial, next, argument] :
         llvm::zip_equal(loop.getInits(), loop.getYieldOp().getOperands(),
                         loop.getBeforeArguments()))
      carry({next, initial}, argument, settle);
    propagate(*loop.getBeforeBody(), settle);
    for (auto [passed, argument, result] :
         llvm::zip_equal(loop.getConditionOp().getArgs(),
                         loop.getAfterArguments(), loop.getResults()))
      carry(passed, {argument, result}, settle);
    propagate(*loop.getAfterBody(), settle);
  } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
    for (Region &side : op->getRegions())
      for (Block &block : side)
        propagate(block, settle);
    for (OpResult result : op->getResults())
      carry({branch.thenYield().getOperand(result.getResultNumber()),
             branch.elseYield().getOperand(result.getResultNumber())},
            result, settle);
  } else if (auto step = dyn_cast<tile::SoftmaxStepOp>(op)) {
    Axis rows = team.rows(step.getShift().getType().getDimSize(0));
    layouts[step.getWeights()] = {rows, team.columns()};
    layouts[step.getNewShift()] = {rows};
    layouts[step.getNewSum()] = {{rows.map, rows.isSplit, /*isPartial=*/true}};
    if (step.getNewAcc())
      layouts[step.getNewAcc()] = {
          rows, team.columns(team.groups > 1 && !rows.isSplit)};
  } else if (op->getNumResults() == 1 && !layouts.contains(op->getResult(0)) &&
             isa<RankedTensorType>(op->getResult(0).getType())) {
    if (Layout layout = infer(op, settle); !layout.empty())
      layouts[op->getResult(0)] = layout;
  }
}

/// Whether `tile` goes, element by element, into the scores of a softmax step.
static bool becomesScores(Value tile, DenseSet<Value> &seen) {
  return seen.insert(tile).second &&
         llvm::any_of(tile.getUses(), [&](OpOperand &use) {
           Operation *user = use.getOwner();
           if (auto step = dyn_cast<tile::SoftmaxStepOp>(user))
             return step.getScores() == tile;
           if (isa<scf::YieldOp>(user) && isa<scf::IfOp>(user->getParentOp()))
             return becomesScores(
                 user->getParentOp()->getResult(use.getOperandNumber()), seen);
           auto dot = dyn_cast<tile::DotOp>(user);
           return (dot ? dot.getAcc() == tile
                       : user->hasTrait<OpTrait::Elementwise>()) &&
                  becomesScores(user->getResult(0), seen);
         });
}

Layout Layouts::infer(Operation *op, Settle settle) const {
  if (auto dot = dyn_cast<tile::DotOp>(op)) {
    // Every group needs whole rows of scores, and makes them sooner than it
    // could exchange them.
    Axis rows = team.rows(dot.getType().getDimSize(0));
    DenseSet<Value> seen;
    return {rows, team.columns(team.groups > 1 && !rows.isSplit &&
                               !becomesScores(dot, seen))};
  }
  Layout given;
  for (Value operand : op->getOperands())
    if (given.empty())
      given = totalOf(natural(operand));
  bool reduces = isa<tile::ReduceOp, tile::CumsumOp>(op);
  if ((given.empty() && (!reduces || settle == Settle::None)) ||
      op->hasTrait<OpTrait::Elementwise>())
    return given;
  return TypeSwitch<Operation *, Layout>(op)
      .Case<tile::ReduceOp, tile::CumsumOp>(
          [&](auto reduction) { return resultOf(reduction); })
      .Case([&](tile::TransposeOp transpose) {
        Layout layout;
        for (int32_t axis : transpose.getOrder())
          layout.push_back(given[axis]);
        return layout;
      })
      .Case([&](tile::ReshapeOp reshape) {
        return reshaped(team, given, reshape.getSource().getType().getShape(),
                        reshape.getType().getShape());
      })
      .Case([&](tile::ExtractOp part) { return sliced(team, part, given); })
      .Case([&](tile::ConcatOp join) { return joined(team, join, given); })
      .Default(Layout());
}
