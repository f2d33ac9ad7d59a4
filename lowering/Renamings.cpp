#include "lowering/Renamings.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using llvm::isPowerOf2_64;
using sched::AxisMap;

namespace {
/// Adjacent axes of a tile, the innermost first, which a reshape takes as one.
struct Bundle {
  Shape shape;
  SmallVector<size_t> axes = {};
  int64_t size = 1;
  /// The axes from here on belong to this bundle or to earlier ones.
  size_t taken = shape.size();

  /// Takes in the next axis that is not of size one, if there is one.
  bool grow() {
    while (taken > 0)
      if (shape[--taken] != 1) {
        axes.push_back(taken);
        size *= shape[taken];
        return true;
      }
    return false;
  }
  Bundle next() const { return {shape, {}, 1, taken}; }

  /// The length of a group's share, if only its end is padding.
  std::optional<int64_t> share(Team team, const Layout &layout) const {
    for (size_t axis : llvm::drop_end(axes))
      if (layout[axis].isSplit ||
          team.share(layout[axis], shape[axis]) != shape[axis])
        return std::nullopt;
    size_t outermost = axes.back();
    return size / shape[outermost] *
           team.share(layout[outermost], shape[outermost]);
  }
};
} // namespace

/// Gives the axes of `to` the bits of those of `from`.
static bool regroup(Team team, const Bundle &from, const Layout &layout,
                    const Bundle &to, Layout &result) {
  AxisMap flat;
  int64_t below = 1;
  for (size_t axis : from.axes) {
    if (layout[axis].map != AxisMap()) {
      if (!isPowerOf2_64(below) || flat.unit() > below)
        return false;
      flat = AxisMap::join(layout[axis].map, flat, below);
    }
    below *= from.shape[axis];
  }
  for (size_t axis : llvm::drop_end(to.axes)) {
    int64_t size = to.shape[axis];
    if (!isPowerOf2_64(size) && size % flat.unit() != 0)
      return false;
    result[axis].map = flat.inner(size);
    flat = flat.outer(size);
  }
  result[to.axes.back()] = {flat, layout[from.axes.back()].isSplit};
  std::optional<int64_t> share = from.share(team, layout);
  return share && share == to.share(team, result);
}

Layout lowering::reshaped(Team team, const Layout &layout, Shape from,
                          Shape to) {
  Layout result(to.size());
  for (Bundle old{from}, made{to}; old.grow();
       old = old.next(), made = made.next()) {
    while (old.size != made.size)
      (old.size < made.size ? old : made).grow();
    if (!regroup(team, old, layout, made, result))
      return {};
  }
  return result;
}

/// A slice may skip low bits that come from registers, and whole patterns.
static std::optional<Axis> slice(Team team, Axis axis, int64_t from, int64_t to,
                                 int64_t offset, int64_t step) {
  if (axis == Axis() || (from == to && step == 1))
    return axis;
  if (step < 1 || !isPowerOf2_64(step) || axis.map.inner(step) != AxisMap() ||
      offset % axis.map.unit() >= step)
    return std::nullopt;
  Axis result{axis.map.outer(step), axis.isSplit};
  int64_t share = team.share(axis, from),
          end = offset - offset % step + team.share(result, to) * step;
  if (axis.isSplit ? offset >= step || end != share : end > share)
    return std::nullopt;
  return result;
}

Layout lowering::sliced(Team team, tile::ExtractOp op, const Layout &source) {
  Layout result;
  for (auto [axis, from, to, offset, step] : llvm::zip_equal(
           source, op.getSource().getType().getShape(),
           tile::shapeOf(op.getType()), op.getOffsets(), op.getSteps())) {
    std::optional<Axis> kept = slice(team, axis, from, to, offset, step);
    if (!kept)
      return {};
    result.push_back(*kept);
  }
  return result;
}

Layout lowering::unsliced(Team team, tile::ExtractOp op, const Layout &result) {
  Layout source = result;
  for (auto [axis, step] : llvm::zip_equal(source, op.getSteps()))
    if (step > 1)
      axis.map = AxisMap::join(axis.map, {}, step);
  return sliced(team, op, source) == result ? source : Layout();
}

Layout lowering::joined(Team team, tile::ConcatOp op, const Layout &parts) {
  const Axis &axis = parts[op.getAxis()];
  bool areWhole = llvm::all_of(op.getParts().getTypes(), [&](Type part) {
    return tile::shapeOf(part)[op.getAxis()] % team.unit(axis) == 0;
  });
  return areWhole && !axis.isSplit ? parts : Layout();
}
