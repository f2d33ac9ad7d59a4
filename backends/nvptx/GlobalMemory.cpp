// Loads and stores between memory and registers, for any strides. Every one is
// predicated on its position being valid and inside its tensor.

#include "backends/nvptx/Codegen.h"
#include "backends/nvptx/IndexTiles.h"
#include "backends/nvptx/LongRuns.h"
#include "dialect/Views.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

static constexpr int64_t WidestAccess = 16;

static mlir::Type elementOf(mlir::Value view) {
  return cast<tile::ViewType>(view.getType()).getElementType();
}

static Registers load(Thread &thread, mlir::Value view, Register address,
                      Register valid, int64_t count) {
  Type *type = thread.typeOf(elementOf(view));
  Registers zeros =
      thread.toWords(Registers(count, Constant::getNullValue(type)));
  size_t words = zeros.size();
  auto [suffix, operand] =
      accessOf(count * sched::bytesOf(elementOf(view)), words, 0);
  bool isWritten = thread.isWritten(view);
  Thread::Assembly assembly{
      formatv("@${0} ld.global{1}.{2} {3}, [${4}];", words,
              isWritten || thread.afterPredecessor ? "" : ".nc", suffix,
              operand, words + 1),
      SmallVector<Type *>(words, zeros.front()->getType()), zeros, words};
  assembly.inputs.append({valid, address});
  if (thread.afterPredecessor)
    assembly.inputs.push_back(thread.afterPredecessor);
  return thread.fromWords(isWritten ? thread.effect(assembly)
                                    : thread.compute(assembly),
                          type, count);
}

static void store(Thread &thread, mlir::Value view, Register address,
                  Register valid, ArrayRef<Register> elements) {
  Registers inputs{valid, address};
  inputs.append(thread.toWords(elements));
  auto [suffix, operand] =
      accessOf(std::ssize(elements) * sched::bytesOf(elementOf(view)),
               inputs.size() - 2, 2);
  thread.effect(formatv("@$0 st.global.{0} [$1], {1};", suffix, operand),
                inputs);
}

static void add(Thread &thread, Register address, Register valid,
                Register element) {
  thread.when(valid, [&] {
    thread.CreateAtomicRMW(
        element->getType()->isIntegerTy() ? AtomicRMWInst::Add
                                          : AtomicRMWInst::FAdd,
        address, element, MaybeAlign(), AtomicOrdering::Monotonic,
        thread.getContext().getOrInsertSyncScopeID("device"));
  });
}

static void write(Thread &thread, mlir::Value view, bool adds, Register address,
                  Register valid, ArrayRef<Register> elements) {
  if (!adds)
    return store(thread, view, address, valid, elements);
  if (!elements.front()->getType()->isFloatTy())
    return add(thread, address, valid, elements.front());
  Registers inputs{valid, address};
  append_range(inputs, elements);
  thread.effect(elements.size() == 1
                    ? std::string("@$0 red.global.add.f32 [$1], $2;")
                    : formatv("@$0 red.global.add.v{0}.f32 [$1], {1};",
                              elements.size(), operandList(2, elements.size())),
                inputs);
}

static Register advance(Thread &thread, mlir::Value view, Register address,
                        Register index, Register stride) {
  return thread.CreateGEP(
      thread.getIntNTy(8 * sched::bytesOf(elementOf(view))), address,
      thread.CreateMul(thread.CreateSExt(index, thread.getInt64Ty()), stride));
}

/// `own` is how far along each range the element is.
Codegen::Corner Codegen::cornerIn(tile::AccessOpInterface access,
                                  const View &view, ArrayRef<Register> own) {
  Corner corner{view.address, thread.getTrue()};
  for (auto [axis, index] : enumerate(access.getIndices())) {
    Register first = scalar(index);
    if (size_t range = corner.firsts.size();
        is_contained(access.getAxes(), axis)) {
      first = thread.CreateAdd(first, own[range]);
      corner.firsts.push_back(first);
      corner.limits.push_back(thread.min(
          view.extents[axis],
          thread.max(scalar(access.getStops()[range]), thread.i32(0))));
    } else {
      corner.isInside = thread.CreateAnd(
          thread.CreateICmpULT(first, view.extents[axis]), corner.isInside);
    }
    corner.address = advance(thread, access.getView(), corner.address, first,
                             view.strides[axis]);
  }
  return corner;
}

/// Whether the rows of `access` lie in aligned words of memory.
static bool hasWords(tile::AccessOpInterface access) {
  return !access.getAxes().empty() && tile::isAligned(access.getView()) &&
         std::cmp_equal(access.getAxes().back(),
                        access.getIndices().size() - 1);
}

/// Calls `act` on runs of adjacent elements: whole words of them, if `inWords`
/// and the addresses allow it. Returns all that `act` gives.
Registers Codegen::forEachRun(tile::AccessOpInterface access, mlir::Type tile,
                              bool inWords, RunAccess act) {
  View view = viewOf(access.getView());
  Frame frame(tile);
  int64_t bytes = sched::bytesOf(elementOf(access.getView()));
  Corner corner = cornerIn(access, view, thread.positionIn(frame));

  auto inRunsOf = [&](int64_t length) {
    // If the extent cuts a run, the access is an error, and the run is dropped.
    Registers ends = corner.limits, given;
    if (length > 1)
      ends.back() = thread.CreateAnd(ends.back(), thread.i32(-length));
    for (int64_t number = 0; number < frame.size(); number += length) {
      Register address = corner.address, valid = corner.isInside;
      for (auto [range, steps] : enumerate(frame.stepsTo(number))) {
        Register step = thread.i32(steps);
        address = advance(thread, access.getView(), address, step,
                          view.strides[access.getAxes()[range]]);
        valid = thread.CreateAnd(
            valid,
            thread.CreateICmpULT(thread.CreateAdd(corner.firsts[range], step),
                                 ends[range]));
      }
      given.append(act(address, valid, number, length));
    }
    return given;
  };
  if (!inWords || !hasWords(access))
    return inRunsOf(1);
  int64_t length = std::min(frame.run(), WidestAccess / bytes);

  // A run must be aligned, and wholly valid or not at all.
  Register ends = thread.CreateOr(scalar(access.getIndices().back()),
                                  scalar(access.getStops().back()));
  if (isMultipleOf(thread, ends, length))
    return inRunsOf(length);
  return thread.branch(
      thread.CreateIsNotNull(thread.CreateAnd(ends, length - 1)),
      [&] { return inRunsOf(1); }, [&] { return inRunsOf(length); },
      /*isRare=*/true);
}

/// How many elements of a gather or a scatter always lie side by side.
int64_t Codegen::runOf(Value view, mlir::ValueRange indices) const {
  if (!tile::isAligned(view))
    return 1;
  int64_t length = nvptx::runOf(registers(indices.back()),
                                WidestAccess / sched::bytesOf(elementOf(view)));
  for (Value tile : drop_end(indices))
    for (auto [number, index] : drop_begin(enumerate(registers(tile))))
      if (index != registers(tile)[number - 1])
        length = std::gcd<int64_t>(length, number);
  return length;
}

/// Calls `act` on the runs of a gather or a scatter, as above, and reports one
/// index along each axis that is outside the tensor.
Registers Codegen::forEachRun(mlir::Operation *op, Value view, Value valid,
                              mlir::ValueRange indices, bool inWords,
                              RunAccess act) {
  View words = viewOf(view);
  const Registers &validity = registers(valid);
  SmallVector<Indexer::Axis> axes;
  for (auto [number, tile] : enumerate(indices))
    axes.push_back(
        {number, &registers(tile), words.extents[number],
         thread.CreateMul(words.strides[number],
                          thread.i64(sched::bytesOf(elementOf(view))))});
  Indexer indexer(thread, words.address, axes);

  // A run must be aligned, and wholly valid or not at all.
  int64_t length = inWords ? runOf(view, indices) : 1;
  Register isBroken = thread.getFalse();
  for (auto [number, index] : enumerate(registers(indices.back()))) {
    if (number % length != 0 && validity[number] != validity[number - 1])
      isBroken = thread.CreateOr(
          thread.CreateXor(validity[number], validity[number - 1]), isBroken);
    else if (number % length == 0 && !isMultipleOf(thread, index, length))
      isBroken = thread.CreateOr(
          thread.CreateIsNotNull(thread.CreateAnd(index, length - 1)),
          isBroken);
  }
  Registers found = thread.branch(
      isBroken, [&] { return indexer.inRunsOf(1, validity, act); },
      [&] { return indexer.inRunsOf(length, validity, act); }, /*isRare=*/true);
  return indexer.checkEach(
      found, [&](const Indexer::Axis &axis, Register holds, Register index) {
        check(holds, op->getLoc(), ErrorKind::Index,
              tile::outsideFormat("index {}", view, axis.number),
              {index, axis.extent});
      });
}

void Codegen::emit(tile::ExtentOp op) {
  define(op, {viewOf(op.getView()).extents[op.getAxis()]});
}

void Codegen::emit(tile::LoadOp op) {
  auto loadAs = [&](mlir::Type type) {
    return forEachRun(
        op, type, /*inWords=*/true,
        [&](Register address, Register valid, int64_t, int64_t count) {
          return load(thread, op.getView(), address, valid, count);
        });
  };
  LongRuns runs(op.getType());
  Registers loaded = hasWords(op) ? runs.trade(thread, loadAs(runs.type()))
                                  : loadAs(op.getType());
  if (group && !lanesDiffer && op.getBox().empty())
    loaded.front() = thread.uniform(loaded.front());
  define(op, loaded);
}

void Codegen::emit(tile::GatherOp op) {
  // A mask on scores would cut some run in most warps.
  bool inWords = !op.getTerm() || all_equal(registers(op.getValid()));
  define(op, forEachRun(
                 op, op.getView(), op.getValid(), op.getIndices(), inWords,
                 [&](Register address, Register valid, int64_t, int64_t count) {
                   return load(thread, op.getView(), address, valid, count);
                 }));
}

/// Only the widest runs are copied. Others go through registers, and the
/// group's arrival covers them.
void Codegen::emit(sched::GatherInOp op) {
  auto window = op.getWindow().getDefiningOp<sched::WindowOp>();
  mlir::Type element = elementOf(op.getView());
  Frame frame(op.getValid().getType());
  Registers own = thread.positionIn(frame);
  forEachRun(
      op, op.getView(), op.getValid(), op.getIndices(), /*inWords=*/true,
      [&](Register address, Register valid, int64_t first, int64_t count) {
        Register shared = addressIn(window, own, frame.stepsTo(first));
        if (count * sched::bytesOf(element) == WidestAccess)
          thread.effect("cp.async.cg.shared.global [$0], [$1], 16, $2;",
                        {shared, address,
                         thread.CreateSelect(valid, thread.i32(WidestAccess),
                                             thread.i32(0))});
        else
          writeRun(shared, thread.getTrue(), element,
                   load(thread, op.getView(), address, valid, count));
        return Registers();
      });
  thread.effect("cp.async.mbarrier.arrive.shared.b64 [$0];",
                barrierAt(window.getRing(), sched::Barrier::Full,
                          scalar(window.getSlot())));
}

template <typename OpT>
static bool writesWords(const Thread &thread, OpT op) {
  return !op.getAdd() ||
         (thread.capability >= 90 && elementOf(op.getView()).isF32());
}

/// Writes the runs of a store or a scatter, from the one thread that owns each.
template <typename OpT>
static auto writerOf(Thread &thread, OpT op, const Registers &elements) {
  Register owns =
      thread.isFirstWith(Frame(op.getValue().getType()).threadMask());
  return [&thread, &elements, owns, view = op.getView(), adds = op.getAdd()](
             Register address, Register valid, int64_t first, int64_t count) {
    write(thread, view, adds, address, thread.CreateAnd(valid, owns),
          ArrayRef(elements).slice(first, count));
    return Registers();
  };
}

void Codegen::emit(tile::StoreOp op) {
  Registers elements = registers(op.getValue());
  mlir::Type type = op.getValue().getType();
  if (hasWords(op) && !op.getAdd() && !all_equal(elements)) {
    LongRuns runs(type);
    type = runs.type();
    elements = runs.trade(thread, elements);
  }
  forEachRun(op, type, writesWords(thread, op), writerOf(thread, op, elements));
}

void Codegen::emit(tile::ScatterOp op) {
  forEachRun(op, op.getView(), op.getValid(), op.getIndices(),
             writesWords(thread, op),
             writerOf(thread, op, registers(op.getValue())));
}
