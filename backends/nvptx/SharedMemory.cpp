// Reads and writes between shared memory and registers.
//
// A matrix is a row of panels, each 128 bytes wide. Within a panel, the 16-byte
// chunks of row `r` are permuted by `chunk ^ r % 8`: the 128-byte swizzle of
// the copy engine and the tensor cores.

#include "backends/nvptx/Codegen.h"
#include "backends/nvptx/IndexTiles.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;
using sched::PanelBytes;

static constexpr int64_t SwizzleRows = sched::SwizzleBytes / PanelBytes,
                         ChunkBytes = 16;

SmallVector<int64_t, 8> nvptx::blockOf(const Frame &frame, int64_t band,
                                       int64_t step) {
  SmallVector<int64_t, 8> numbers;
  for (int64_t column : {4 * step, 4 * step + 2})
    for (int64_t row : {2 * band, 2 * band + 1})
      numbers.append(
          {frame.numberOf({row, column}), frame.numberOf({row, column + 1})});
  return numbers;
}

Register Codegen::slotAt(Value ring, Value slot) {
  sched::RingOp declared = sched::ringOf(ring);
  Register offset = thread.CreateMul(
      scalar(slot), thread.i32(sched::slotBytes(declared.getType())));
  return thread.CreateAdd(thread.CreateAdd(sharedBase, offset),
                          thread.i32(declared.getOffset().value_or(0)));
}

/// The offset in a slot, before swizzling, of byte `byte` of row `row`.
static Register offsetOf(Thread &thread, sched::RingType ring, Register row,
                         Register byte) {
  Register panel = thread.CreateUDiv(byte, thread.i32(PanelBytes));
  row = thread.CreateAdd(
      row, thread.CreateMul(panel, thread.i32(ring.getShape().front())));
  return thread.CreateAdd(thread.CreateMul(row, thread.i32(PanelBytes)),
                          thread.CreateAnd(byte, PanelBytes - 1));
}

/// The address, before swizzling, of a matrix window's first element.
Register Codegen::cornerOf(Value window) {
  auto op = window.getDefiningOp<sched::WindowOp>();
  sched::RingType ring = op.getRing().getType();
  Register byte =
      thread.CreateMul(scalar(op.getOffsets()[1]),
                       thread.i32(sched::bytesOf(ring.getElementType())));
  return thread.CreateAdd(
      slotAt(op.getRing(), op.getSlot()),
      offsetOf(thread, ring, scalar(op.getOffsets()[0]), byte));
}

/// The address in a slot of the element that is `steps` on from `own`.
Register Codegen::addressIn(Value ring, Value slot, ArrayRef<Register> own,
                            ArrayRef<int64_t> steps) {
  sched::RingType type = sched::ringOf(ring).getType();
  int64_t bytes = sched::bytesOf(type.getElementType()),
          byte = steps.back() * bytes;
  Register start = slotAt(ring, slot),
           ownByte = thread.CreateMul(own.back(), thread.i32(bytes));
  if (own.size() == 1)
    return thread.CreateAdd(thread.CreateAdd(start, ownByte), thread.i32(byte));
  // Whole swizzles and whole panels further on are a constant away.
  int64_t rows = steps.front();
  Register row = thread.CreateAdd(own.front(), thread.i32(rows % SwizzleRows));
  Register near =
      thread.CreateXor(thread.CreateAdd(ownByte, thread.i32(byte % PanelBytes)),
                       thread.CreateMul(thread.CreateAnd(row, SwizzleRows - 1),
                                        thread.i32(ChunkBytes)));
  int64_t far =
      rows - rows % SwizzleRows + byte / PanelBytes * type.getShape().front();
  return thread.CreateAdd(
      thread.CreateAdd(start, offsetOf(thread, type, row, near)),
      thread.i32(far * PanelBytes));
}

Register Codegen::addressIn(sched::WindowOp window, Registers own,
                            ArrayRef<int64_t> steps) {
  for (auto [position, offset] : zip_equal(own, window.getOffsets()))
    position = thread.CreateAdd(position, scalar(offset));
  return addressIn(window.getRing(), window.getSlot(), own, steps);
}

/// The words of one block of a left operand that lies in registers.
Registers Codegen::heldFragment(Value tile, int64_t band, int64_t step) {
  return thread.toWords(
      map_to_vector(blockOf(Frame(tile.getType()), band, step),
                    [&](int64_t number) { return registers(tile)[number]; }));
}

/// Calls `act` with the address and the register numbers of each run of
/// adjacent elements, or of each block that one matrix instruction moves. A
/// thread that `swaps` gets the address of the run half a panel away.
void Codegen::forEachRun(Value window, mlir::Type tile, bool hasInstruction,
                         Register swaps, SharedAccess act) {
  auto op = window.getDefiningOp<sched::WindowOp>();
  Frame frame(tile);
  int64_t bytes = sched::bytesOf(getElementTypeOrSelf(tile));
  bool isMatrix = hasInstruction && bytes == 2 &&
                  sched::isFragment(cast<mlir::RankedTensorType>(tile));

  // Where this thread starts. For a matrix instruction, a lane gives a row.
  Registers own = thread.positionIn(frame);
  if (isMatrix)
    own = {thread.CreateOr(thread.CreateAnd(own[0], 0x30),
                           thread.CreateAnd(thread.id(), 0xf)),
           thread.CreateLShr(thread.CreateAnd(thread.id(), 0x10), 1)};
  auto addressOf = [&](int64_t number) {
    Frame::Index steps = frame.stepsTo(number);
    Registers from = own;
    if (int64_t half = PanelBytes / 2 / bytes; swaps)
      from.back() = thread.CreateAdd(
          from.back(),
          thread.CreateSelect(swaps,
                              thread.i32(steps.back() & half ? -half : half),
                              thread.i32(0)));
    return addressIn(op, from, steps);
  };
  if (isMatrix) {
    for (int64_t band : seq(frame.count(0) / 2)) {
      for (int64_t step : seq(frame.count(1) / 4)) {
        SmallVector<int64_t, 8> block = blockOf(frame, band, step);
        act(addressOf(block.front()), block, true);
      }
    }
    return;
  }
  int64_t length = std::min(frame.run(), ChunkBytes / bytes);
  for (int64_t number = 0; number < frame.size(); number += length)
    act(addressOf(number), to_vector(seq(number, number + length)), false);
}

static Registers read(Thread &thread, Register address, Register valid,
                      mlir::Type element, int64_t count, bool isMatrix) {
  Type *type = thread.typeOf(element);
  Registers zeros =
      thread.toWords(Registers(count, Constant::getNullValue(type)));
  size_t words = zeros.size();
  auto [suffix, operand] = accessOf(count * sched::bytesOf(element), words, 0);
  Thread::Assembly assembly{
      formatv("{0} {1}, [${2}];",
              isMatrix ? "ldmatrix.sync.aligned.m8n8.x4.shared.b16"
                       : "ld.shared." + suffix,
              operand, words),
      SmallVector<Type *>(words, zeros.front()->getType()),
      {address}};
  if (valid) {
    assembly.text = formatv("@${0} {1}", words + 1, assembly.text);
    assembly.inputs = zeros;
    assembly.inputs.append({address, valid});
    assembly.tied = words;
  }
  return thread.fromWords(thread.effect(assembly), type, count);
}

void Codegen::writeRun(Register address, Register valid, mlir::Type element,
                       ArrayRef<Register> elements, bool isMatrix) {
  Registers inputs{valid, address};
  inputs.append(thread.toWords(elements));
  auto [suffix, operand] = accessOf(
      std::ssize(elements) * sched::bytesOf(element), inputs.size() - 2, 2);
  thread.effect(formatv("{0} [$1], {1};",
                        isMatrix ? "stmatrix.sync.aligned.m8n8.x4.shared.b16"
                                 : "@$0 st.shared." + suffix,
                        operand),
                inputs);
}

void Codegen::emit(sched::ReadOp op) {
  Registers tile(Frame(op.getType()).size());
  forEachRun(op.getWindow(), op.getType(), /*hasInstruction=*/true,
             /*swaps=*/nullptr,
             [&](Register address, ArrayRef<int64_t> numbers, bool isMatrix) {
               Registers run =
                   read(thread, address, nullptr, op.getType().getElementType(),
                        std::ssize(numbers), isMatrix);
               for (auto [number, element] : zip_equal(numbers, run))
                 tile[number] = element;
             });
  define(op, tile);
}

/// In a fragment of 32-bit elements, the swizzle puts the runs of two adjacent
/// rows in the same banks. So the threads of odd rows write the halves of each
/// panel in the other order.
void Codegen::emit(sched::WriteOp op) {
  mlir::RankedTensorType type = op.getValue().getType();
  Registers tile = registers(op.getValue());
  Register swaps = nullptr;
  if (sched::isFragment(type) && type.getElementTypeBitWidth() == 32 &&
      type.getDimSize(1) % (PanelBytes / 4) == 0) {
    constexpr size_t HalfPanel = 4;
    swaps = thread.CreateTrunc(thread.positionIn(Frame(type).map(0)),
                               thread.getInt1Ty());
    for (auto [number, element] : enumerate(tile))
      element = thread.CreateSelect(
          swaps, registers(op.getValue())[number ^ HalfPanel], element);
  }
  forEachRun(op.getWindow(), type, thread.capability >= 90, swaps,
             [&](Register address, ArrayRef<int64_t> numbers, bool isMatrix) {
               writeRun(
                   address, thread.getTrue(),
                   op.getValue().getType().getElementType(),
                   map_to_vector(numbers,
                                 [&](int64_t number) { return tile[number]; }),
                   isMatrix);
             });
}

static Register elementAt(Thread &thread, Register slot, Register offset,
                          mlir::Type element) {
  return thread.CreateAdd(
      slot, thread.CreateMul(offset, thread.i32(sched::bytesOf(element))));
}

/// How many elements at `offsets` one access can take.
static int64_t alignedRunOf(Thread &thread, const Registers &offsets,
                            mlir::Type element) {
  int64_t length = runOf(offsets, ChunkBytes / sched::bytesOf(element));
  for (int64_t number = 0; number < std::ssize(offsets); number += length)
    while (!isMultipleOf(thread, offsets[number], length))
      length /= 2;
  return length;
}

void Codegen::emit(sched::GatherOp op) {
  mlir::Type element = getElementTypeOrSelf(op.getType());
  Register slot = slotAt(op.getRing(), op.getSlot());
  Registers offsets = registers(op.getOffsets()), gathered;
  int64_t length = alignedRunOf(thread, offsets, element);
  while (gathered.size() < offsets.size()) {
    Register offset = offsets[gathered.size()];
    gathered.append(read(thread, elementAt(thread, slot, offset, element),
                         thread.CreateIsNotNeg(offset), element, length,
                         false));
  }
  if (group && element == op.getType())
    gathered.front() = thread.uniform(gathered.front());
  define(op, gathered);
}

void Codegen::emit(sched::ScatterOp op) {
  mlir::Type element = getElementTypeOrSelf(op.getValue());
  Register slot = slotAt(op.getRing(), op.getSlot());
  Register owns =
      group ? thread.isFirstWith(Frame(op.getValue().getType()).threadMask())
            : leads();
  const Registers &offsets = registers(op.getOffsets());
  int64_t length = alignedRunOf(thread, offsets, element);
  for (int64_t number = 0; number < std::ssize(offsets); number += length)
    writeRun(elementAt(thread, slot, offsets[number], element),
             thread.CreateAnd(thread.CreateIsNotNeg(offsets[number]), owns),
             element, ArrayRef(registers(op.getValue())).slice(number, length));
}
