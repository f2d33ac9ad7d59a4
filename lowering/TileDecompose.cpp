// Rewrites what a GPU lacks in terms of what it has: products of f32 and of
// 8-bit floats as 16-bit products, and long running sums as short ones.

#include "lowering/Emitter.h"
#include "lowering/Passes.h"
#include "lowering/Routes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEDECOMPOSEPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// Applies `split` to a dot's operand where it is defined, which may be outside
/// a loop, and beneath its transpose, which is free in shared memory.
static Emitter::Values splitOperand(
    tile::DotOp dot, Value operand,
    function_ref<Emitter::Values(Emitter &, TypedValue<RankedTensorType>)>
        split) {
  Value tile = untransposed(operand);
  Emitter emit(dot);
  emit.setInsertionPointAfterValue(tile);
  Emitter::Values parts = split(emit, cast<TypedValue<RankedTensorType>>(tile));
  if (tile != operand)
    for (Value &part : parts)
      part = tile::TransposeOp::create(emit,
                                       cast<RankedTensorType>(operand.getType())
                                           .clone(getElementTypeOrSelf(part)),
                                       part, ArrayRef<int32_t>{1, 0});
  return parts;
}

/// An f32 is the sum of three bf16, and two give more bits than tf32 has. Terms
/// too small to matter are left out, and the rest are summed from the smallest.
/// The tensor cores truncate as they add, so the running sum is kept from them.
static void splitWideDot(tile::DotOp dot) {
  size_t count = dot.getTf32() ? 2 : 3;
  auto split = [&](Emitter &emit, TypedValue<RankedTensorType> tile) {
    Emitter::Values parts;
    for (Value rest = tile; parts.size() < count;) {
      parts.push_back(arith::TruncFOp::create(
          emit, tile.getType().clone(emit.getBF16Type()), rest));
      rest = emit.binary<arith::SubFOp>(
          rest, arith::ExtFOp::create(emit, tile.getType(), parts.back()));
    }
    return parts;
  };
  Emitter::Values a = splitOperand(dot, dot.getA(), split);
  Emitter::Values b = splitOperand(dot, dot.getB(), split);
  Emitter emit(dot);
  Value sum;
  for (size_t order : llvm::reverse(llvm::seq(count)))
    for (size_t i : llvm::seq(order + 1))
      sum = tile::DotOp::create(emit, dot.getType(), a[i], b[order - i], sum,
                                false);
  dot.replaceAllUsesWith(
      dot.getAcc() ? emit.binary<arith::AddFOp>(dot.getAcc(), sum) : sum);
  dot.erase();
}

/// Both 8-bit floats are exact in f16.
static void widenNarrowDot(tile::DotOp dot) {
  auto widen = [](Emitter &emit, TypedValue<RankedTensorType> tile) {
    return Emitter::Values{arith::ExtFOp::create(
        emit, tile.getType().clone(emit.getF16Type()), tile)};
  };
  for (OpOperand *operand : {&dot.getAMutable(), &dot.getBMutable()})
    operand->set(splitOperand(dot, operand->get(), widen).front());
}

/// Hopper multiplies 8-bit floats, 32 at a time, if both operands lie in shared
/// memory with the sum running along their rows.
static bool isNativelyNarrow(tile::DotOp dot) {
  Value b = untransposed(dot.getB());
  return b != dot.getB() && untransposed(dot.getA()) == dot.getA() &&
         !piecesOf(b).empty() && dot.getA().getType().getDimSize(1) % 32 == 0;
}

/// Where every product has narrow operands, the arithmetic around them may be
/// fused. Otherwise each operation rounds as it does in the interpreter, so
/// that a score comes out the same in every kernel that computes it.
static void chooseRounding(tile::LaunchOp launch) {
  bool hasDots = false, isNarrow = true;
  launch.walk([&](tile::DotOp dot) {
    hasDots = true;
    isNarrow &= dot.getTf32() || !dot.getA().getType().getElementType().isF32();
  });
  launch.walk([&](tile::SoftmaxStepOp step) {
    Emitter emit(step);
    if (isNarrow && !step.getScale()) {
      step.getScaleMutable().assign(emit.real(emit.getF32Type(), 1));
    } else if (!isNarrow && step.getScale()) {
      step.getScoresMutable().assign(
          emit.binary<arith::MulFOp>(step.getScores(), step.getScale()));
      step.getScaleMutable().clear();
    }
  });
  if (hasDots && isNarrow)
    launch.walk([](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(
              [](auto fusable) {
                fusable.setFastmath(arith::FastMathFlags::contract);
              });
    });
}

/// A warp takes the whole of a running sum. If there are too few to go round,
/// each is cut into parts, which then add the totals of those before them.
static void cutLongCumsum(tile::CumsumOp op) {
  constexpr int64_t Warps = 16, Long = 1024;
  RankedTensorType type = op.getType();
  unsigned axis = op.getAxis();
  int64_t length = type.getDimSize(axis), parts = std::gcd(length, Warps);
  if (length <= Long || parts == 1 || type.getNumElements() >= Warps * length)
    return;
  auto withAxes = [&](ArrayRef<int64_t> sizes) -> RankedTensorType {
    SmallVector<int64_t> shape(type.getShape());
    shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
    return type.clone(shape);
  };
  Emitter emit(op);
  Value cut = tile::ReshapeOp::create(emit, withAxes({parts, length / parts}),
                                      op.getSource());
  Value totals = tile::ReduceOp::create(emit, withAxes(parts),
                                        tile::Reduction::Sum, cut, axis + 1);
  totals = tile::ExtractOp::create(emit, withAxes(parts - 1), totals,
                                   SmallVector<int64_t>(type.getRank(), 0),
                                   SmallVector<int64_t>(type.getRank(), 1));
  Value before = tile::ConcatOp::create(
      emit, withAxes(parts), ValueRange{emit.zero(withAxes(1)), totals}, axis);
  before = tile::CumsumOp::create(emit, before.getType(), before, axis);
  before = tile::BroadcastOp::create(
      emit, cut.getType(),
      tile::ReshapeOp::create(emit, withAxes({parts, 1}), before));
  Value sums = tile::CumsumOp::create(emit, cut.getType(), cut, axis + 1);
  sums = isa<FloatType>(type.getElementType())
             ? emit.binary<arith::AddFOp>(sums, before)
             : emit.add(sums, before);
  op.replaceAllUsesWith(tile::ReshapeOp::create(emit, type, sums).getResult());
  op.erase();
}

namespace {
struct TileDecompose : lowering::impl::TileDecomposePassBase<TileDecompose> {
  using Base::Base;

  void runOnOperation() override {
    chooseRounding(getOperation());
    getOperation().walk([&](tile::DotOp dot) {
      unsigned width = dot.getA().getType().getElementTypeBitWidth();
      if (width == 32)
        splitWideDot(dot);
      else if (width == 8 && (portable || !isNativelyNarrow(dot)))
        widenNarrowDot(dot);
    });
    getOperation().walk(cutLongCumsum);
    getOperation().walk([](Operation *op) {
      if (isa<tile::PrintOp>(op))
        emitRemark(op->getLoc())
            << "this prints only if attile itself calls the kernel";
      if (isa<tile::PrintOp, tile::BreakpointOp>(op))
        op->erase();
    });
  }
};
} // namespace
