// Local simplifications of the `tile` dialect.

#include "dialect/Tile.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace attile::tile;

/// Moving the elements of a uniform constant changes only its type.
static OpFoldResult foldUniform(Attribute source, Type result) {
  auto uniform = dyn_cast_if_present<SplatElementsAttr>(source);
  if (!uniform)
    return {};
  if (auto tile = dyn_cast<RankedTensorType>(result))
    return uniform.resizeSplat(tile);
  return uniform.getSplatValue<Attribute>();
}

/// Two of `OpT` in a row are the second alone, and one that keeps the type is
/// nothing.
template <typename OpT>
static OpFoldResult foldRepeated(OpT op, Attribute source) {
  if (op.getSource().getType() == op.getType())
    return op.getSource();
  if (auto inner = op.getSource().template getDefiningOp<OpT>()) {
    op.getSourceMutable().assign(inner.getSource());
    return op.getResult();
  }
  return foldUniform(source, op.getType());
}

OpFoldResult SplatOp::fold(FoldAdaptor adaptor) {
  if (!isa_and_present<IntegerAttr, FloatAttr>(adaptor.getSource()))
    return {};
  return DenseElementsAttr::get(getType(), adaptor.getSource());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  return foldRepeated(*this, adaptor.getSource());
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  return foldRepeated(*this, adaptor.getSource());
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (llvm::is_sorted(getOrder()) && getSource().getType() == getType())
    return getSource();
  if (auto inner = getSource().getDefiningOp<TransposeOp>()) {
    setOrder(llvm::map_to_vector(
        getOrder(), [&](int32_t axis) { return inner.getOrder()[axis]; }));
    getSourceMutable().assign(inner.getSource());
    return getResult();
  }
  return foldUniform(adaptor.getSource(), getType());
}

OpFoldResult ExtractOp::fold(FoldAdaptor adaptor) {
  if (getSource().getType() == getType() &&
      llvm::all_of(getSteps(), [](int64_t step) { return step == 1; }))
    return getSource();
  return foldUniform(adaptor.getSource(), getType());
}

LogicalResult AssertOp::canonicalize(AssertOp op, PatternRewriter &rewriter) {
  if (!matchPattern(op.getCondition(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}
