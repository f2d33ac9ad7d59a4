#include "lowering/Team.h"

#include "lowering/Steps.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using llvm::divideCeilSigned;
using sched::AxisMap;

/// The rows and the most columns of one instruction of the tensor cores.
static constexpr int64_t BandRows = 64, BandColumns = 256;
/// The bits of a thread's number, as a pattern has them.
static constexpr StringRef ThreadBits = "0123456";
/// The adjacent elements that fill the widest access, if they have 16 bits.
static constexpr int64_t LongestRun = 8;

Layout lowering::totalOf(Layout layout) {
  for (Axis &axis : layout)
    axis.isPartial = false;
  return layout;
}

RankedTensorType lowering::tileOf(Shape shape, Type element,
                                  const Layout &layout) {
  auto maps =
      llvm::map_to_vector(layout, [](const Axis &axis) { return axis.map; });
  return RankedTensorType::get(
      shape, element,
      sched::layoutOf(element.getContext(), maps,
                      std::ranges::any_of(layout, &Axis::isPartial)));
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
  Team best{1, 8};
  if (!largest)
    return best;
  Shape shape = largest.getShape();
  auto asMatrix = [&](Team team) {
    return team.registers(shape, team.matrix(shape));
  };
  auto asUsual = [&](Team team) {
    return team.registers(shape, team.usual(shape));
  };
  for (unsigned lanes : {16, 4, 32, 2})
    if (2 * asMatrix({1, lanes}) <= asMatrix(best))
      best.lanes = lanes;
  while (best.groups < 4 && asUsual(best) > 32 &&
         asUsual({best.groups * 2, best.lanes}) < asUsual(best))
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
  bool hasSoftmax = contains<tile::SoftmaxStepOp>(grid);
  if (bands == 1)
    return {columns > BandColumns ||
                    (!hasSoftmax && allColumns >= CrowdedColumns)
                ? 2
                : 1,
            0};
  return {bands % 3 == 0 && bands % 2 != 0 ? 3 : 2, 0};
}

int64_t Team::unit(const Axis &axis) const {
  // The tensor cores take 16 columns of an operand at a time.
  return lanes == 0 && axis.map == AxisMap::columns() ? 16 : axis.map.unit();
}

int64_t Team::share(const Axis &axis, int64_t size) const {
  if (axis.isSplit)
    size = divideCeilSigned(size, groups);
  size = divideCeilSigned(size, unit(axis)) * unit(axis);
  // A group's columns of an operand must not straddle a panel.
  if (lanes == 0 && size > 32 && axis == columns(/*isSplit=*/true))
    return divideCeilSigned(size, 64) * 64;
  return size;
}

RankedTensorType Team::shareOf(RankedTensorType whole,
                               const Layout &layout) const {
  SmallVector<int64_t> shape;
  for (auto [axis, size] : llvm::zip_equal(layout, whole.getShape()))
    shape.push_back(share(axis, size));
  return tileOf(shape, whole.getElementType(), layout);
}

int64_t Team::registers(Shape shape, const Layout &layout) const {
  int64_t count = 1;
  for (auto [axis, size] : llvm::zip_equal(layout, shape))
    count *= axis.map.registers(share(axis, size));
  return count;
}

Axis Team::rows(int64_t size) const {
  AxisMap map = lanes ? AxisMap(ThreadBits).outer(lanes) : AxisMap::rows();
  return {map, groups > 1 && size > map.unit()};
}

Axis Team::columns(bool isSplit) const {
  return {lanes
              ? AxisMap::join(AxisMap(ThreadBits).inner(lanes), {}, LongestRun)
              : AxisMap::columns(),
          isSplit};
}

/// The axes that are not of size one.
static SmallVector<size_t> longAxesOf(Shape shape) {
  return llvm::filter_to_vector(llvm::seq(shape.size()),
                                [&](size_t axis) { return shape[axis] != 1; });
}

Layout Team::matrix(Shape shape) const {
  Layout layout(shape.size());
  SmallVector<size_t> axes = longAxesOf(shape);
  if (axes.empty())
    return layout;
  size_t last = axes.pop_back_val();
  if (axes.empty() && lanes == 0) {
    layout[last] = rows(shape[last]);
    return layout;
  }
  if (!axes.empty())
    layout[axes.back()] = rows(shape[axes.back()]);
  layout[last] = columns(groups > 1 && !isSplit(layout));
  return layout;
}

/// Divides one of `axes` of `left` among `ways` holders: the first that needs
/// little padding for it, or else the one that needs least.
static std::optional<size_t> divide(MutableArrayRef<int64_t> left,
                                    ArrayRef<size_t> axes, int64_t ways) {
  auto growth = [&](size_t axis) {
    constexpr double Little = 1.125;
    return std::max(Little,
                    static_cast<double>(llvm::alignTo(left[axis], ways)) /
                        static_cast<double>(left[axis]));
  };
  auto best = std::ranges::min_element(axes, {}, growth);
  if (best == axes.end() || left[*best] == 1)
    return std::nullopt;
  left[*best] = divideCeilSigned(left[*best], ways);
  return *best;
}

/// A thread gets a run of the last axis. Groups and warps take the outer axes,
/// and lanes the inner ones, so that a warp's access is to adjacent memory.
static Layout spreadInRuns(int64_t groups, Shape shape,
                           std::optional<size_t> inOneWarp, int64_t run) {
  Layout layout(shape.size());
  SmallVector<size_t> outerFirst = longAxesOf(shape),
                      innerFirst(llvm::reverse(outerFirst));
  if (outerFirst.empty())
    return layout;
  llvm::erase(outerFirst, inOneWarp);

  SmallVector<int64_t> left(shape);
  std::vector<std::string> patterns(shape.size());
  size_t last = innerFirst.front();
  while (left[last] % 2 == 0 && shape[last] / left[last] < run &&
         llvm::product_of(left) >= 2 * groups * sched::ThreadsPerGroup) {
    left[last] /= 2;
    patterns[last] += AxisMap::Register;
  }
  auto divideOuter = [&](int64_t ways) {
    return ways > 1 && llvm::product_of(left) >= ways * sched::ThreadsPerWarp
               ? divide(left, outerFirst, ways)
               : std::nullopt;
  };
  if (std::optional<size_t> axis = divideOuter(groups))
    layout[*axis].isSplit = true;
  std::array warps{divideOuter(2), divideOuter(2)};
  for (char bit : ThreadBits.drop_back(warps.size()))
    if (std::optional<size_t> axis = divide(left, innerFirst, 2))
      patterns[*axis] += bit;
  for (auto [axis, bit] : llvm::zip(warps, ThreadBits.take_back(warps.size())))
    if (axis)
      patterns[*axis] += bit;
  for (auto [axis, pattern] : llvm::zip_equal(layout, patterns))
    axis.map = AxisMap(pattern);
  return layout;
}

/// Shorter runs leave more of the last axis to divide, and so may pad less.
Layout Team::spread(Shape shape, std::optional<size_t> inOneWarp) const {
  Layout best = spreadInRuns(groups, shape, inOneWarp, LongestRun);
  for (int64_t run = LongestRun / 2; run > 0; run /= 2)
    if (Layout other = spreadInRuns(groups, shape, inOneWarp, run);
        3 * registers(shape, other) <= 2 * registers(shape, best))
      best = other;
  return best;
}

Layout Team::usual(Shape shape) const {
  // A small tile is better as a matrix, in which it will meet others.
  int64_t few = lanes ? LongestRun : 64;
  Layout familiar = matrix(shape);
  int64_t count = registers(shape, familiar);
  if (count <= few)
    return familiar;
  Layout dense = spread(shape);
  return 2 * registers(shape, dense) <= count ? dense : familiar;
}
