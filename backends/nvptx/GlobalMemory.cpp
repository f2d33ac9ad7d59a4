// Loads and stores between memory and registers, for any strides. Every one is
// predicated on its position being valid and inside its tensor.

#include "backends/nvptx/Codegen.h"
#include "dialect/Views.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"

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
      for (auto [range, reg] : enumerate(frame.indexOf(number))) {
        Register step = thread.i32(frame.map(range).registerPart(reg));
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
  if (!inWords || frame.rank() == 0 || !tile::isAligned(access.getView()) ||
      std::cmp_not_equal(access.getAxes().back(), view.extents.size() - 1))
    return inRunsOf(1);
  int64_t length = std::min(frame.run(), WidestAccess / bytes);

  // A run must be aligned, and wholly valid or not at all.
  Register ends = thread.CreateOr(scalar(access.getIndices().back()),
                                  scalar(access.getStops().back()));
  if (computeKnownBits(ends, module.getDataLayout()).countMinTrailingZeros() >=
      Log2_64(length))
    return inRunsOf(length);
  return thread.branch(
      thread.CreateIsNotNull(thread.CreateAnd(ends, length - 1)),
      [&] { return inRunsOf(1); }, [&] { return inRunsOf(length); },
      /*isRare=*/true);
}

/// Calls `act` on each element of a gather or a scatter, and reports one index
/// along each axis that is outside the tensor.
Registers Codegen::forEachElement(mlir::Operation *op, Value view, Value valid,
                                  mlir::ValueRange indices, RunAccess act) {
  View words = viewOf(view);

  Registers given, worst(indices.size(), thread.i32(0));
  Registers isBad(indices.size(), thread.getFalse());
  for (auto [number, isValid] : enumerate(registers(valid))) {
    Register address = words.address, isInside = isValid;
    for (auto [axis, tile] : enumerate(indices)) {
      Register index = registers(tile)[number];
      Register fits = thread.CreateICmpULT(index, words.extents[axis]);
      Register fails = thread.CreateAnd(isValid, thread.CreateNot(fits));
      worst[axis] = thread.CreateSelect(fails, index, worst[axis]);
      isBad[axis] = thread.CreateOr(fails, isBad[axis]);
      isInside = thread.CreateAnd(isInside, fits);
      address = advance(thread, view, address, index, words.strides[axis]);
    }
    given.append(act(address, isInside, static_cast<int64_t>(number), 1));
  }
  for (size_t axis : seq(indices.size()))
    check(thread.CreateNot(isBad[axis]), op->getLoc(), ErrorKind::Index,
          tile::outsideFormat("index {}", view, axis),
          {worst[axis], words.extents[axis]});
  return given;
}

void Codegen::emit(tile::ExtentOp op) {
  define(op, {viewOf(op.getView()).extents[op.getAxis()]});
}

void Codegen::emit(tile::LoadOp op) {
  Registers loaded =
      forEachRun(op, op.getType(), /*inWords=*/true,
                 [&](Register address, Register valid, int64_t, int64_t count) {
                   return load(thread, op.getView(), address, valid, count);
                 });
  if (group && op.getBox().empty())
    loaded.front() = thread.uniform(loaded.front());
  define(op, loaded);
}

void Codegen::emit(tile::GatherOp op) {
  define(op, forEachElement(
                 op, op.getView(), op.getValid(), op.getIndices(),
                 [&](Register address, Register valid, int64_t, int64_t count) {
                   return load(thread, op.getView(), address, valid, count);
                 }));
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
  forEachRun(op, op.getValue().getType(),
             !op.getAdd() ||
                 (thread.capability >= 90 && elementOf(op.getView()).isF32()),
             writerOf(thread, op, registers(op.getValue())));
}

void Codegen::emit(tile::ScatterOp op) {
  forEachElement(op, op.getView(), op.getValid(), op.getIndices(),
                 writerOf(thread, op, registers(op.getValue())));
}
