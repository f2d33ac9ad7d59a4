// Folds into dots and softmax steps the arithmetic that they do for free, and
// does arithmetic on indices before they are broadcast.

#include "lowering/Passes.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace attile;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEFUSEPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// Whether `value` is a running sum: one that a loop carries, a product, or
/// one that has been rescaled. Anything else, such as a bias, is better added
/// afterwards, since the dot would have to wait for it.
static bool isRunningSum(Value value) {
  if (auto scaled = value.getDefiningOp<arith::MulFOp>())
    return llvm::any_of(scaled.getOperands(), llvm::IsaPred<BlockArgument>);
  return isa<BlockArgument>(value) ||
         isa<tile::DotOp, tile::SoftmaxStepOp, scf::IfOp, scf::ForOp>(
             value.getDefiningOp());
}

/// acc + dot(a, b) -> dot(a, b, acc)
static LogicalResult fuseSum(arith::AddFOp sum, PatternRewriter &rewriter) {
  for (unsigned side : {1, 0}) {
    auto dot = sum->getOperand(side).getDefiningOp<tile::DotOp>();
    Value acc = sum->getOperand(1 - side);
    if (!dot || dot.getAcc() || !dot->hasOneUse() ||
        dot->getBlock() != sum->getBlock())
      continue;
    if (matchPattern(acc, m_AnyZeroFloat()))
      acc = nullptr;
    else if (!isRunningSum(acc))
      continue;
    rewriter.replaceOp(
        sum, tile::DotOp::create(rewriter, dot.getLoc(), dot.getType(),
                                 dot.getA(), dot.getB(), acc, dot.getTf32()));
    return success();
  }
  return failure();
}

/// softmax_step(scores * scale) -> softmax_step(scores, scale)
static LogicalResult fuseScale(tile::SoftmaxStepOp step,
                               PatternRewriter &rewriter) {
  auto product = step.getScores().getDefiningOp<arith::MulFOp>();
  if (!product || step.getScale())
    return failure();
  for (unsigned side : {1, 0}) {
    Value factor = product->getOperand(side), scale;
    if (auto splat = factor.getDefiningOp<tile::SplatOp>())
      scale = splat.getSource();
    else if (SplatElementsAttr all; matchPattern(factor, m_Constant(&all)))
      scale = arith::ConstantOp::create(rewriter, step.getLoc(),
                                        all.getSplatValue<TypedAttr>());
    else
      continue;
    rewriter.modifyOpInPlace(step, [&] {
      step.getScoresMutable().assign(product->getOperand(1 - side));
      step.getScaleMutable().assign(scale);
    });
    return success();
  }
  return failure();
}

/// truncf(softmax_step(...).weights) -> softmax_step(...).weights
static LogicalResult fuseRounding(arith::TruncFOp rounding,
                                  PatternRewriter &rewriter) {
  auto step = rounding.getIn().getDefiningOp<tile::SoftmaxStepOp>();
  if (!step || rounding.getIn() != step.getWeights() ||
      !step.getWeights().hasOneUse() ||
      !step.getWeights().getType().getElementType().isF32())
    return failure();
  rewriter.modifyOpInPlace(
      step, [&] { step->getResult(0).setType(rounding.getType()); });
  rewriter.replaceOp(rounding, step.getWeights());
  return success();
}

/// Whether `value` is a product of narrow floats, through elementwise
/// arithmetic.
static bool isNarrowProduct(Value value, unsigned depth) {
  Operation *op = value.getDefiningOp();
  if (auto dot = dyn_cast_if_present<tile::DotOp>(op))
    return !dot.getA().getType().getElementType().isF32();
  return depth > 0 && op && op->hasTrait<OpTrait::Elementwise>() &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return isNarrowProduct(operand, depth - 1);
         });
}

/// A GPU's own tanh is right to 11 bits, which is all that such a product would
/// keep in its operands' type.
static LogicalResult relaxTanh(math::TanhOp tanh, PatternRewriter &rewriter) {
  if (tanh.getFastmath() == arith::FastMathFlags::afn ||
      !isNarrowProduct(tanh.getOperand(), /*depth=*/6))
    return failure();
  rewriter.modifyOpInPlace(
      tanh, [&] { tanh.setFastmath(arith::FastMathFlags::afn); });
  return success();
}

namespace {
/// f(broadcast(x), splat) -> broadcast(f(x, splat)), on integers. An index that
/// `only` has spread over its mask is then divided once, and not in every row.
struct NarrowBeforeBroadcast : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    auto spread = op->getOperand(0).getDefiningOp<tile::BroadcastOp>();
    if (!spread || op->getNumOperands() != 2 || op->getNumResults() != 1 ||
        op->getResult(0).getType() != spread.getType() ||
        !spread.getType().getElementType().isInteger(32))
      return failure();
    RankedTensorType narrow = spread.getSource().getType();
    Value other;
    if (auto splat = op->getOperand(1).getDefiningOp<tile::SplatOp>())
      other = tile::SplatOp::create(rewriter, op->getLoc(), narrow,
                                    splat.getSource());
    else if (SplatElementsAttr all;
             matchPattern(op->getOperand(1), m_Constant(&all)))
      other = arith::ConstantOp::create(rewriter, op->getLoc(),
                                        all.resizeSplat(narrow));
    else
      return failure();
    Operation *made = rewriter.clone(*op);
    made->setOperands({spread.getSource(), other});
    made->getResult(0).setType(narrow);
    rewriter.replaceOpWithNewOp<tile::BroadcastOp>(op, spread.getType(),
                                                   made->getResult(0));
    return success();
  }
};

struct TileFuse : lowering::impl::TileFusePassBase<TileFuse> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(fuseSum).add(fuseScale).add(fuseRounding).add(relaxTanh);
    patterns.add<NarrowBeforeBroadcast>(&getContext());
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
