// Dots on the tensor cores of every GPU since Ampere. Each warp loads fragments
// of the operands, and makes its own 16 rows of each band. The result lies in
// the registers as `wgmma` leaves it, and is ready when the dot has been
// issued.

#include "backends/nvptx/Codegen.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

static constexpr int64_t BlockSize = 16;

/// The four words of the 16 by 16 block of an operand that starts at `outer`,
/// on the axis that the result has, and at `inner`.
Registers Codegen::loadFragment(Value operand, bool isA, int64_t outer,
                                int64_t inner) {
  auto window = operand.getDefiningOp<sched::WindowOp>();
  // Each eight lanes give the rows of one quarter. A's quarters go along the
  // outer axis first, and B's along the inner.
  Register first = thread.CreateAnd(thread.id(), 8),
           second = thread.CreateLShr(thread.CreateAnd(thread.id(), 16), 1);
  Registers own{second, first};
  if (isA)
    own = {thread.CreateOr(
               first, thread.CreateMul(warpInGroup, thread.i32(BlockSize))),
           second};
  std::array steps{outer, inner};
  bool isTransposed = window.getTransposed() == isA;
  if (isTransposed) {
    std::ranges::reverse(own);
    std::ranges::reverse(steps);
  }
  own[0] = thread.CreateOr(own[0], thread.CreateAnd(thread.id(), 7));
  return thread.effect(
      {formatv("ldmatrix.sync.aligned.m8n8.x4{0}.shared.b16 {1}, [$4];",
               isTransposed ? ".trans" : "", operandList(0, 4)),
       SmallVector<Type *>(4, thread.getInt32Ty()),
       {addressIn(window, own, steps)}});
}

void Codegen::emitMma(sched::DotOp op) {
  Frame frame(op.getType());
  Registers sums = op.getAcc() ? registers(op.getAcc())
                               : Registers(frame.size(), thread.f32(0));
  sched::WindowType bType = op.getB().getType();
  std::string text = formatv(
      "mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {1}, {2}, {3}, {4};",
      bType.getElementType().isF16() ? "f16" : "bf16", operandList(0, 4),
      operandList(4, 4), operandList(8, 2), operandList(10, 4));
  for (int64_t step : seq(bType.getShape().front() / BlockSize)) {
    SmallVector<Registers> a;
    for (int64_t band : seq(op.getType().getDimSize(0) / BandRows))
      a.push_back(isa<sched::WindowType>(op.getA().getType())
                      ? loadFragment(op.getA(), /*isA=*/true, band * BandRows,
                                     step * BlockSize)
                      : heldFragment(op.getA(), band, step));
    for (int64_t block : seq(bType.getShape().back() / BlockSize)) {
      Registers b = loadFragment(op.getB(), /*isA=*/false, block * BlockSize,
                                 step * BlockSize);
      for (auto [band, fragment] : enumerate(a)) {
        SmallVector<int64_t, 8> both = blockOf(frame, band, block);
        for (int half : {0, 1}) {
          ArrayRef<int64_t> numbers = ArrayRef(both).slice(4 * half, 4);
          Registers inputs = fragment;
          append_range(inputs, ArrayRef(b).slice(2 * half, 2));
          for (int64_t number : numbers)
            inputs.push_back(sums[number]);
          for (auto [number, sum] :
               zip_equal(numbers,
                         thread.effect(
                             {text, SmallVector<Type *>(4, thread.getFloatTy()),
                              inputs})))
            sums[number] = sum;
        }
      }
    }
  }
  define(op, sums);
}
