// Dots on Hopper's tensor cores.
//
// A whole dot is one piece of inline PTX, from its fence to its commit. So LLVM
// can neither move anything between its instructions, nor hoist their
// descriptors out of a loop and then spill them. A wait takes the results, and
// the register operands, so that nothing touches them while they are in flight.

#include "backends/nvptx/Codegen.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;
using sched::PanelBytes;

static constexpr int64_t BlockColumns = 16;
/// How much of each row of the operands one instruction takes.
static constexpr int64_t StepBytes = 32;

namespace {
/// An operand in shared memory. Its *outer* axis is the one that the result
/// has.
struct SharedOperand {
  int64_t panelBytes, elementBytes;
  /// Whether the outer axis runs along the slot's rows of memory.
  bool isTransposed;

  SharedOperand(mlir::Value operand, bool isA) {
    auto window = operand.getDefiningOp<sched::WindowOp>();
    panelBytes = window.getRing().getType().getShape().front() * PanelBytes;
    elementBytes = sched::bytesOf(window.getType().getElementType());
    isTransposed = window.getTransposed() == isA;
  }

  /// PTX that sets `name` to the descriptor of the part from `outer` and
  /// `inner` on. `corner` is the operand that holds the window's address,
  /// over 16.
  std::string describe(StringRef name, size_t corner, int64_t outer,
                       int64_t inner) const {
    auto [row, column] =
        isTransposed ? std::pair(inner, outer) : std::pair(outer, inner);
    int64_t byte = column * elementBytes;
    int64_t offset =
        row * PanelBytes + byte / PanelBytes * panelBytes + byte % PanelBytes;
    // Bits 16 on: the distance between panels. Bits 32 on: the distance between
    // groups of 8 rows. Bit 62: the 128-byte swizzle.
    constexpr int64_t High = 1 << 30 | sched::SwizzleBytes >> 4;
    return formatv("\tadd.u32 low, ${0}, {1}; mov.b64 {2}, {{low, {3}};\n",
                   corner,
                   (offset >> 4) + ((isTransposed ? panelBytes >> 4 : 1) << 16),
                   name, High);
  }
};
} // namespace

/// The accumulator of one instruction, in the hardware's order.
static std::string accumulatorOf(const Frame &frame, int64_t band,
                                 int64_t first, int64_t count) {
  SmallVector<std::string> names;
  for (int64_t step : seq(first / BlockColumns, (first + count) / BlockColumns))
    for (int64_t number : blockOf(frame, band, step))
      names.push_back("$" + std::to_string(number));
  return "{" + join(names, ", ") + "}";
}

static StringRef nameOf(mlir::Type element) {
  return element.isF16()                      ? "f16"
         : element.isBF16()                   ? "bf16"
         : isa<mlir::Float8E5M2Type>(element) ? "e5m2"
                                              : "e4m3";
}

void Codegen::emit(sched::DotOp op) {
  if (!isHopper())
    return emitMma(op);
  Frame frame(op.getType());
  sched::WindowType bType = op.getB().getType();
  int64_t bands = op.getType().getDimSize(0) / BandRows,
          columns = op.getType().getDimSize(1);
  int64_t depth = StepBytes / sched::bytesOf(bType.getElementType());
  int64_t steps = bType.getShape().front() / depth;
  auto addressOf = [&](Value window) {
    return thread.CreateLShr(cornerOf(window), 4);
  };

  // The assembler wants one instruction to fit in the registers that a block
  // starts with.
  int64_t mostColumns = image.threads <= 3 * sched::ThreadsPerGroup ? 256 : 128;
  size_t bAt = frame.size(), aAt = bAt + 1;
  Registers operands{addressOf(op.getB())};
  SharedOperand b(op.getB(), /*isA=*/false);
  std::optional<SharedOperand> a;
  if (isa<sched::WindowType>(op.getA().getType())) {
    a.emplace(op.getA(), /*isA=*/true);
    operands.push_back(addressOf(op.getA()));
    inFlight.emplace_back();
  } else {
    for (int64_t band : seq(bands))
      for (int64_t step : seq(steps))
        operands.append(heldFragment(op.getA(), band, step));
    inFlight.emplace_back(drop_begin(operands));
  }

  // Only 16-bit operands can be transposed.
  std::string transposes;
  if (b.elementBytes == 2)
    transposes = formatv("{0}, {1}",
                         !a                ? ""
                         : a->isTransposed ? ", 1"
                                           : ", 0",
                         b.isTransposed ? 1 : 0);
  std::string text =
      "{ .reg .b32 low; .reg .b64 a, b;\n\twgmma.fence.sync.aligned;\n";
  for (int64_t step : seq(steps)) {
    for (int64_t band : seq(bands)) {
      for (int64_t first = 0; first < columns; first += mostColumns) {
        int64_t count = std::min(columns - first, mostColumns);
        text += b.describe("b", bAt, first, step * depth);
        if (a)
          text += a->describe("a", aAt, band * BandRows, step * depth);
        text +=
            formatv("\twgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} "
                    "{3}, {4}, b, {5}, 1, 1{6};\n",
                    count, depth, nameOf(bType.getElementType()),
                    accumulatorOf(frame, band, first, count),
                    a ? "a" : operandList(aAt + 4 * (band * steps + step), 4),
                    op.getAcc() || step > 0 ? 1 : 0, transposes);
      }
    }
  }
  text += "\twgmma.commit_group.sync.aligned; }";

  Thread::Assembly assembly{
      text, SmallVector<Type *>(frame.size(), thread.getFloatTy()), {}};
  if (op.getAcc())
    assembly.inputs = registers(op.getAcc());
  assembly.tied = assembly.inputs.size();
  assembly.inputs.append(operands);
  define(op, thread.effect(assembly));
}

/// If registers are scarce, the assembler of CUDA 13.0 gives those of an
/// operand from outside a loop to a later dot of the same step, and the next
/// step finds them overwritten. A use after the loop, which never runs, stops
/// that.
void Codegen::outlive(mlir::Operation *loop) {
  SetVector<Value> held;
  loop->walk([&](sched::DotOp dot) {
    if (isa<mlir::RankedTensorType>(dot.getA().getType()) &&
        !loop->isAncestor(dot.getA().getParentBlock()->getParentOp()))
      held.insert(dot.getA());
  });
  if (held.empty() || !isHopper())
    return;
  thread.when(
      never(),
      [&] {
        for (Value operand : held)
          for (Register pair : thread.toWords(registers(operand)))
            thread.effect("st.volatile.shared.b32 [$0], $1;",
                          {sharedBase, pair});
      },
      /*isRare=*/true);
}

void Codegen::emit(sched::DotWaitOp op) {
  Registers started = flatten(op.getStarted());
  if (!isHopper())
    return unflatten(op.getFinished(), started);
  Thread::Assembly assembly{
      formatv("wgmma.wait_group.sync.aligned {0};", op.getPending()),
      SmallVector<Type *>(started.size(), thread.getFloatTy()), started,
      started.size()};
  for (; inFlight.size() > op.getPending(); inFlight.pop_front())
    assembly.inputs.append(inFlight.front());
  unflatten(op.getFinished(), thread.effect(assembly));
}
