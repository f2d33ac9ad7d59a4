#include "lowering/Layouts.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using llvm::divideCeilSigned;
using tile::shapeOf;

/// The rows and the most columns of one instruction of the tensor cores.
static constexpr int64_t BandRows = 64, BandColumns = 256;

Layout lowering::totalOf(Layout layout) {
  std::ranges::replace(layout, 'p', 'r');
  std::ranges::replace(layout, 'P', 'R');
  return layout;
}

static char plainLetter(char letter) {
  return llvm::toLower(totalOf({letter}).front());
}

/// With no dots: a plain layout whose warps move whole lines of memory, unless
/// it would be half padding; and enough groups that a thread holds a few dozen
/// elements of the largest tile.
static Team choosePlain(tile::GridOp grid) {
  RankedTensorType largest;
  grid.walk([&](Operation *op) {
    for (Type type : op->getOperandTypes())
      if (auto tile = dyn_cast<RankedTensorType>(type))
        if (!largest || tile.getNumElements() > largest.getNumElements())
          largest = tile;
  });
  if (!largest)
    return {1, 8};
  auto registers = [&](Team team) {
    Layout layout = team.usual(largest.getShape());
    RankedTensorType share = team.shareOf(largest, layout);
    int64_t count = 1;
    for (auto [axis, size] : llvm::enumerate(share.getShape()))
      count *= sched::axisMapOf(share, axis).registers(size);
    return count;
  };
  Team best{1, 8};
  for (unsigned lanes : {16, 4, 32, 2, 1})
    if (2 * registers({1, lanes}) <= registers(best))
      best.lanes = lanes;
  while (best.groups < 4 && registers(best) > 32 &&
         registers({best.groups * 2, best.lanes}) < registers(best))
    best.groups *= 2;
  return best;
}

Team Team::choose(tile::GridOp grid) {
  int64_t bands = 0, columns = 0, allColumns = 0;
  grid.walk([&](tile::DotOp dot) {
    bands = std::max(bands,
                     divideCeilSigned(dot.getType().getDimSize(0), BandRows));
    columns = std::max(columns, dot.getType().getDimSize(1));
    if (!dot.getAcc() || !dot.getAcc().getDefiningOp<tile::DotOp>())
      allColumns += dot.getType().getDimSize(1);
  });
  if (bands == 0)
    return choosePlain(grid);
  // One band is split by columns if its sums would crowd one group's registers.
  // Each group must then do the whole of a softmax step, so that takes more.
  constexpr int64_t CrowdedColumns = 320;
  bool hasSoftmax =
      grid.walk([](tile::SoftmaxStepOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  if (bands == 1)
    return {columns > BandColumns ||
                    (!hasSoftmax && allColumns >= CrowdedColumns)
                ? 2
                : 1,
            0};
  return {bands % 3 == 0 && bands % 2 != 0 ? 3 : 2, 0};
}

int64_t Team::unit(char letter) const {
  // The tensor cores take 16 columns of an operand at a time.
  if (lanes == 0 && llvm::toLower(letter) == 'c')
    return 16;
  return sched::AxisMap(plainLetter(letter), lanes).unit();
}

int64_t Team::share(char letter, int64_t size) const {
  if (isSplit(letter))
    size = divideCeilSigned(size, groups);
  size = divideCeilSigned(size, unit(letter)) * unit(letter);
  // A group's columns of an operand must not straddle a panel.
  if (letter == 'C' && lanes == 0 && size > 32)
    return divideCeilSigned(size, 64) * 64;
  return size;
}

RankedTensorType Team::shareOf(RankedTensorType whole,
                               const Layout &layout) const {
  SmallVector<int64_t> shape;
  Layout axes;
  for (auto [letter, size] : llvm::zip_equal(layout, whole.getShape())) {
    shape.push_back(share(letter, size));
    axes.push_back(plainLetter(letter));
  }
  return RankedTensorType::get(
      shape, whole.getElementType(),
      sched::LayoutAttr::get(whole.getContext(), axes, lanes,
                             layout != totalOf(layout)));
}

char Team::rows(int64_t size) const {
  return groups > 1 && size > unit('r') ? 'R' : 'r';
}

Layout Team::usual(ArrayRef<int64_t> shape) const {
  Layout layout(shape.size(), '-');
  SmallVector<size_t> axes;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (size != 1)
      axes.push_back(axis);
  if (axes.empty())
    return layout;
  size_t last = axes.pop_back_val();
  if (axes.empty() && lanes == 0) {
    layout[last] = rows(shape[last]);
    return layout;
  }
  if (!axes.empty())
    layout[axes.back()] = rows(shape[axes.back()]);
  layout[last] = groups > 1 && !isSplit(layout) ? 'C' : 'c';
  return layout;
}

Layout lowering::reshapeLayout(const Layout &layout, ArrayRef<int64_t> from,
                               ArrayRef<int64_t> to) {
  Layout result(to.size(), '-');
  size_t next = 0;
  for (auto [letter, size] : llvm::zip_equal(layout, from)) {
    if (size == 1)
      continue;
    while (next < to.size() && to[next] == 1)
      ++next;
    if (next == to.size() || to[next] != size)
      return {};
    result[next++] = letter;
  }
  return result;
}

Layouts::Layouts(tile::GridOp grid, Team team) : team(team) {
  // Layouts flow forward, and around loops, until nothing changes. Then what
  // must have a layout and has none takes the usual one.
  size_t known = 0;
  do {
    known = layouts.size();
    propagate(*grid.getBody(), /*settle=*/false);
  } while (known != layouts.size());
  propagate(*grid.getBody(), /*settle=*/true);
}

Layout Layouts::naturalOrUsual(Value value) const {
  Layout layout = natural(value);
  return layout.empty() ? team.usual(shapeOf(value.getType()))
                        : totalOf(layout);
}

Layout Layouts::sourceOf(tile::ReduceOp op) const {
  ArrayRef<int64_t> shape = op.getSource().getType().getShape();
  Layout layout = naturalOrUsual(op.getSource());
  unsigned axis = op.getAxis();
  if (layout[axis] == 'c' || layout[axis] == '-')
    return layout;
  // Only the columns lie within a warp, so the axis must become the columns.
  if (llvm::toLower(layout[axis]) == 'r')
    for (auto [letter, size] : llvm::zip_equal(layout, shape))
      if (llvm::toLower(letter) == 'c')
        letter = team.rows(size);
  layout[axis] = 'c';
  return layout;
}

bool Layouts::staysInRegisters(tile::ExtractOp op, const Layout &layout) const {
  ArrayRef<int64_t> source = op.getSource().getType().getShape();
  for (auto [letter, from, to, offset, step] :
       llvm::zip_equal(layout, source, shapeOf(op.getType()), op.getOffsets(),
                       op.getSteps())) {
    if (letter == '-' ? to == 1 && from != 1 : step != 1)
      return false;
    if (from != to && (isSplit(letter) || offset % team.unit(letter) != 0))
      return false;
  }
  return true;
}

bool Layouts::staysInRegisters(tile::ConcatOp op, const Layout &layout) const {
  char letter = layout[op.getAxis()];
  return !isSplit(letter) &&
         llvm::all_of(op.getParts().getTypes(), [&](Type part) {
           return shapeOf(part)[op.getAxis()] % team.unit(letter) == 0;
         });
}

void Layouts::propagate(Block &block, bool settle) {
  for (Operation &op : block)
    propagate(&op, settle);
}

/// `carriers` are one variable, and take the first layout among `sources`.
void Layouts::carry(ValueRange sources, ValueRange carriers, bool settle) {
  Value first = carriers.front();
  if (!isa<RankedTensorType>(first.getType()) || layouts.contains(first))
    return;
  Layout layout;
  for (Value source : sources)
    if (layout.empty())
      layout = natural(source);
  if (layout.empty() && settle)
    layout = naturalOrUsual(first);
  if (!layout.empty())
    for (Value carrier : carriers)
      layouts[carrier] = layout;
}

void Layouts::propagate(Operation *op, bool settle) {
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    // What the body makes of a variable matters more than how it starts.
    if (!settle)
      propagate(*loop.getBody(), settle);
    for (auto [initial, next, argument, result] :
         llvm::zip_equal(loop.getInitArgs(), loop.getYieldedValues(),
                         loop.getRegionIterArgs(), loop.getResults()))
      carry({next, initial}, {argument, result}, settle);
    if (settle)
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
    char rows = team.rows(step.getShift().getType().getDimSize(0));
    layouts[step.getWeights()] = {rows, 'c'};
    layouts[step.getNewShift()] = {rows};
    layouts[step.getNewSum()] = {isSplit(rows) ? 'P' : 'p'};
    if (step.getNewAcc())
      layouts[step.getNewAcc()] = {rows,
                                   team.groups > 1 && rows == 'r' ? 'C' : 'c'};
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

Layout Layouts::infer(Operation *op, bool settle) const {
  if (auto dot = dyn_cast<tile::DotOp>(op)) {
    // Every group needs whole rows of scores, and makes them sooner than it
    // could exchange them.
    char rows = team.rows(dot.getType().getDimSize(0));
    DenseSet<Value> seen;
    return {rows, team.groups > 1 && rows == 'r' && !becomesScores(dot, seen)
                      ? 'C'
                      : 'c'};
  }
  Layout given;
  for (Value operand : op->getOperands())
    if (given.empty())
      given = totalOf(natural(operand));
  if (auto reduce = dyn_cast<tile::ReduceOp>(op);
      reduce && (settle || !given.empty()))
    return sourceOf(reduce).erase(reduce.getAxis(), 1);
  if (given.empty() || op->hasTrait<OpTrait::Elementwise>())
    return given;
  return TypeSwitch<Operation *, Layout>(op)
      .Case([&](tile::TransposeOp transpose) {
        Layout layout;
        for (int32_t axis : transpose.getOrder())
          layout.push_back(given[axis]);
        return layout;
      })
      .Case([&](tile::ReshapeOp reshape) {
        return reshapeLayout(given, reshape.getSource().getType().getShape(),
                             reshape.getType().getShape());
      })
      .Case<tile::ExtractOp, tile::ConcatOp>([&](auto move) {
        return staysInRegisters(move, given) ? given : Layout();
      })
      .Default(Layout());
}
