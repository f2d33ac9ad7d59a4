// The rules of the `sched` dialect that ODS cannot state. Whether waits and
// arrivals match is a property of a run, which the interpreter checks.

#include "dialect/Sched.h"

using namespace mlir;
using namespace attile;
using namespace attile::sched;

/// A tile or a window, without its layout.
static RankedTensorType contentsOf(Value value) {
  if (auto window = dyn_cast<WindowType>(value.getType()))
    return RankedTensorType::get(window.getShape(), window.getElementType());
  return cast<RankedTensorType>(value.getType()).dropEncoding();
}

static LogicalResult verifySameContents(Operation *op, Value a, Value b) {
  if (contentsOf(a) == contentsOf(b))
    return success();
  return op->emitOpError() << "cannot turn " << contentsOf(a) << " into "
                           << contentsOf(b);
}

static LogicalResult verifyHasBarriers(Operation *op, Value ring) {
  RingOp declared = ringOf(ring);
  if (!declared || declared.getWriters() == 0)
    return op->emitOpError("needs a ring with barriers");
  return success();
}

static LogicalResult verifyOffsets(Operation *op, RingType ring, Value offsets,
                                   Value elements) {
  if (ring.getShape().size() != 1 || !ring.getElementType().isInteger(8))
    return op->emitOpError("needs a ring of bytes");
  if (!getElementTypeOrSelf(offsets).isInteger(32) ||
      tile::shapeOf(offsets.getType()) != tile::shapeOf(elements.getType()))
    return op->emitOpError("needs an i32 offset for each element");
  return success();
}

LogicalResult RingOp::verify() {
  if (!llvm::is_contained({1U, 2U}, getType().getShape().size()))
    return emitOpError("holds vectors or matrices");
  if ((getWriters() == 0) != (getReaders() == 0))
    return emitOpError("needs both writers and readers, or neither");
  return success();
}

LogicalResult RoleOp::verifyRegions() {
  WalkResult walk = getRegion().walk([&](Operation *op) -> WalkResult {
    bool holdsTile =
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>);
    if (getGroups() == 0 && (holdsTile || isa<MeetOp, CopyOutOp>(op)))
      return op->emitOpError("needs a role of whole groups");
    if (getGroups() != 0 && isa<DrawOp>(op))
      return op->emitOpError("needs a role of one thread");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult WaitOp::verify() { return verifyHasBarriers(*this, getRing()); }

LogicalResult ArriveOp::verify() { return verifyHasBarriers(*this, getRing()); }

LogicalResult WindowOp::verify() {
  RingType ring = getRing().getType();
  SmallVector<int64_t> shape(getType().getShape());
  if (getTransposed())
    std::ranges::reverse(shape);
  if (shape.size() != ring.getShape().size() ||
      shape.size() != getOffsets().size() ||
      ring.getElementType() != getType().getElementType())
    return emitOpError("needs the rank and the element type of its ring");
  if (!llvm::equal(shape, ring.getShape(), std::less_equal<>()))
    return emitOpError("is larger than a slot");
  return success();
}

LogicalResult ReadOp::verify() {
  return verifySameContents(*this, getWindow(), getResult());
}

LogicalResult WriteOp::verify() {
  return verifySameContents(*this, getValue(), getWindow());
}

LogicalResult GatherOp::verify() {
  return verifyOffsets(*this, getRing().getType(), getOffsets(), getResult());
}

LogicalResult ScatterOp::verify() {
  return verifyOffsets(*this, getRing().getType(), getOffsets(), getValue());
}

LogicalResult CopyInOp::verify() {
  if (failed(verifyHasBarriers(*this, getRing())))
    return failure();
  ArrayRef<int64_t> slot = getRing().getType().getShape();
  if (!llvm::equal(getBox(), slot, std::less_equal<>()) ||
      getBox().front() + getRow() > slot.front())
    return emitOpError("reaches outside its slot");
  return tile::verifyBox(*this, getRing().getType().getElementType());
}

LogicalResult GatherInOp::verify() {
  auto window = getWindow().getDefiningOp<WindowOp>();
  if (!window || window.getTransposed())
    return emitOpError("needs a window that is not transposed");
  if (failed(verifyHasBarriers(*this, window.getRing())))
    return failure();
  return tile::verifyIndexTiles(*this, getView(), getValid(), getIndices(),
                                contentsOf(getWindow()));
}

LogicalResult CopyOutOp::verify() {
  return tile::verifyBox(*this, getWindow().getType().getElementType());
}

LogicalResult DotOp::verify() {
  RankedTensorType a = contentsOf(getA()), b = contentsOf(getB());
  if (a.getRank() != 2 || b.getRank() != 2 ||
      a.getDimSize(1) != b.getDimSize(0) ||
      a.getElementType() != b.getElementType() ||
      getType().getShape() != ArrayRef{a.getDimSize(0), b.getDimSize(1)})
    return emitOpError() << "cannot multiply " << a << " by " << b << " into "
                         << contentsOf(getResult());
  return getAcc() ? verifySameContents(*this, getAcc(), getResult())
                  : success();
}

LogicalResult RelayoutOp::verify() {
  return verifySameContents(*this, getSource(), getResult());
}
