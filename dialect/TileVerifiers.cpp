// The rules of the `tile` dialect that ODS cannot state. Shapes are compared
// and not types, because scheduled IR gives its tiles layouts.

#include "dialect/Tile.h"

using namespace mlir;
using namespace attile::tile;

static ArrayRef<int64_t> shape(Value value) { return shapeOf(value.getType()); }

static LogicalResult verifyAxis(Operation *op, int64_t axis, size_t rank) {
  if (axis < 0 || std::cmp_greater_equal(axis, rank))
    return op->emitOpError() << "has no axis " << axis << " in rank " << rank;
  return success();
}

static LogicalResult verifyShape(Operation *op, StringRef what, Value value,
                                 ArrayRef<int64_t> expected) {
  if (shape(value) == expected)
    return success();
  return op->emitOpError() << "needs " << what << " of shape [" << expected
                           << "], not " << value.getType();
}

static LogicalResult verifyElement(Operation *op, Type given, Type expected) {
  if (getElementTypeOrSelf(given) == getElementTypeOrSelf(expected))
    return success();
  return op->emitOpError() << "mixes the element types of " << given << " and "
                           << expected;
}

/// For an operation whose one result has its first operand's element type.
static LogicalResult verifyResult(Operation *op, ArrayRef<int64_t> expected) {
  return success(
      succeeded(verifyElement(op, op->getResult(0).getType(),
                              op->getOperand(0).getType())) &&
      succeeded(verifyShape(op, "a result", op->getResult(0), expected)));
}

LogicalResult LaunchOp::verify() {
  if (getFunctionType().getNumResults() != 0)
    return emitOpError("cannot return values");
  for (Type type : getArgumentTypes())
    if (!isa<ViewType>(type) && !type.isSignlessInteger() && !type.isF32())
      return emitOpError() << "takes views, integers and f32, not " << type;
  for (GridOp grid : getOps<GridOp>())
    if (grid->getNextNode())
      return grid.emitOpError("must end its launch");
  // So that `rootOf` can name the tensor behind every access.
  WalkResult walk = getRegion().walk([](Operation *op) -> WalkResult {
    if (!isa<SliceOp>(op) &&
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<ViewType>))
      return op->emitOpError("cannot choose between views");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult GridOp::verify() {
  if (getExtents().empty() ||
      getBody()->getArgumentTypes() != getExtents().getTypes())
    return emitOpError("needs one or more extents, and an index for each");
  return success();
}

LogicalResult ExtentOp::verify() {
  return verifyAxis(*this, getAxis(), getView().getType().getRank());
}

LogicalResult SliceOp::verify() {
  return verifyAxis(*this, getAxis(), getView().getType().getRank());
}

LogicalResult attile::tile::verifyBox(AccessOpInterface op, Type element) {
  ViewType view = op.getView().getType();
  ArrayRef<int32_t> axes = op.getAxes();
  if (op.getIndices().size() != view.getRank())
    return op.emitOpError() << "has " << op.getIndices().size()
                            << " indices for " << view.getRank() << " axes";
  if (op.getStops().size() != axes.size() || op.getBox().size() != axes.size())
    return op.emitOpError()
           << "has " << op.getStops().size() << " ranges for a tile of rank "
           << op.getBox().size();
  if (!llvm::is_sorted(axes, std::less_equal<>()))
    return op.emitOpError("needs its ranged axes in rising order");
  for (int32_t axis : axes)
    if (failed(verifyAxis(op, axis, view.getRank())))
      return failure();
  return verifyElement(op, element, view.getElementType());
}

LogicalResult LoadOp::verify() { return verifyBox(*this, getType()); }

LogicalResult StoreOp::verify() {
  return verifyBox(*this, getValue().getType());
}

LogicalResult attile::tile::verifyIndexTiles(Operation *op, Value view,
                                             Value valid, ValueRange indices,
                                             RankedTensorType elements) {
  auto type = cast<ViewType>(view.getType());
  if (indices.size() != type.getRank())
    return op->emitOpError() << "has " << indices.size() << " indices for "
                             << type.getRank() << " axes";
  for (Value index : indices)
    if (failed(verifyShape(op, "indices", index, elements.getShape())))
      return failure();
  if (failed(verifyShape(op, "validity", valid, elements.getShape())))
    return failure();
  return verifyElement(op, elements, type.getElementType());
}

LogicalResult GatherOp::verify() {
  return verifyIndexTiles(*this, getView(), getValid(), getIndices(),
                          getType());
}

LogicalResult ScatterOp::verify() {
  return verifyIndexTiles(*this, getView(), getValid(), getIndices(),
                          getValue().getType());
}

LogicalResult SplatOp::verify() {
  return verifyElement(*this, getType(), getSource().getType());
}

LogicalResult BroadcastOp::verify() {
  SmallVector<int64_t> expected(shape(getSource()));
  for (auto [size, grown] : llvm::zip(expected, shape(getResult())))
    if (size == 1)
      size = grown;
  return verifyResult(*this, expected);
}

LogicalResult ReshapeOp::verify() {
  if (getType().getNumElements() != getSource().getType().getNumElements())
    return emitOpError("changes the number of elements");
  return verifyElement(*this, getType(), getSource().getType());
}

LogicalResult TransposeOp::verify() {
  ArrayRef<int64_t> source = shape(getSource());
  auto axes = llvm::to_vector(llvm::seq(static_cast<int32_t>(source.size())));
  if (!std::ranges::is_permutation(getOrder(), axes))
    return emitOpError("needs an order that names each axis once");
  return verifyResult(*this, llvm::map_to_vector(getOrder(), [&](int32_t axis) {
    return source[axis];
  }));
}

LogicalResult ExtractOp::verify() {
  ArrayRef<int64_t> source = shape(getSource()), result = shape(getResult());
  if (getOffsets().size() != source.size() ||
      getSteps().size() != source.size() ||
      (!result.empty() && result.size() != source.size()))
    return emitOpError("needs an offset, a step and a size for each axis");
  for (auto [axis, size] : llvm::enumerate(source)) {
    int64_t first = getOffsets()[axis];
    int64_t last =
        result.empty() ? first : first + (result[axis] - 1) * getSteps()[axis];
    if (std::min(first, last) < 0 || std::max(first, last) >= size)
      return emitOpError() << "reaches outside axis " << axis;
  }
  return verifyElement(*this, getType(), getSource().getType());
}

LogicalResult ConcatOp::verify() {
  SmallVector<int64_t> expected(shape(getResult()));
  if (getParts().empty())
    return emitOpError("needs a part");
  if (failed(verifyAxis(*this, getAxis(), expected.size())))
    return failure();
  int64_t total = 0;
  for (Value part : getParts()) {
    if (shape(part).size() == expected.size())
      total += expected[getAxis()] = shape(part)[getAxis()];
    if (failed(verifyShape(*this, "a part", part, expected)) ||
        failed(verifyElement(*this, part.getType(), getType())))
      return failure();
  }
  expected[getAxis()] = total;
  return verifyResult(*this, expected);
}

LogicalResult DotOp::verify() {
  ArrayRef<int64_t> a = shape(getA()), b = shape(getB());
  if (a[1] != b[0])
    return emitOpError() << "multiplies " << a[1] << " columns by " << b[0]
                         << " rows";
  if (failed(verifyElement(*this, getA().getType(), getB().getType())) ||
      (getAcc() &&
       failed(verifyShape(*this, "an accumulator", getAcc(), {a[0], b[1]}))))
    return failure();
  return verifyShape(*this, "a result", getResult(), {a[0], b[1]});
}

LogicalResult ReduceOp::verify() {
  SmallVector<int64_t> expected(shape(getSource()));
  if (failed(verifyAxis(*this, getAxis(), expected.size())))
    return failure();
  if (getKind() == Reduction::Sum &&
      getElementTypeOrSelf(getType()).isInteger(1))
    return emitOpError("cannot sum i1");
  expected.erase(expected.begin() + getAxis());
  return verifyResult(*this, expected);
}

LogicalResult CumsumOp::verify() {
  return verifyAxis(*this, getAxis(), shape(getSource()).size());
}

LogicalResult SoftmaxStepOp::verify() {
  ArrayRef<int64_t> scores = shape(getScores());
  for (Value row : {Value(getShift()), Value(getSum()), Value(getNewShift()),
                    Value(getNewSum())})
    if (failed(verifyShape(*this, "a shift and a sum", row, scores[0])))
      return failure();
  if (failed(verifyShape(*this, "weights", getWeights(), scores)) ||
      (getKeep() && failed(verifyShape(*this, "a mask", getKeep(), scores))))
    return failure();
  if (!getAcc() != !getNewAcc())
    return emitOpError("returns an accumulator exactly if it takes one");
  if (!getAcc())
    return success();
  SmallVector<int64_t> acc{scores[0], shape(getAcc())[1]};
  return success(
      succeeded(verifyShape(*this, "an accumulator", getAcc(), acc)) &&
      succeeded(verifyShape(*this, "a result", getNewAcc(), acc)));
}
