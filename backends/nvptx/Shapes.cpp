// Operations that make, rename or combine a thread's registers. Partitioning
// has already sent through shared memory whatever must leave its warp.

#include "backends/nvptx/Codegen.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

void Codegen::emit(mlir::arith::ConstantOp op) {
  mlir::Attribute value = op.getValue();
  if (auto uniform = dyn_cast<mlir::SplatElementsAttr>(value))
    value = uniform.getSplatValue<mlir::Attribute>();
  auto real = dyn_cast<mlir::FloatAttr>(value);
  APInt bits = real ? real.getValue().bitcastToAPInt()
                    : cast<mlir::IntegerAttr>(value).getValue();
  define(op, Registers(Frame(op.getType()).size(),
                       thread.CreateBitCast(
                           thread.getInt(bits),
                           thread.typeOf(getElementTypeOrSelf(op.getType())))));
}

void Codegen::emit(tile::IotaOp op) {
  Frame frame(op.getType());
  Register own = thread.positionIn(frame.map(0));
  Registers indices{own};
  // The bits are disjoint, but a sum keeps each index a known step from `own`.
  for (int64_t number : seq<int64_t>(1, frame.size()))
    indices.push_back(thread.CreateNSWAdd(
        own, thread.i32(frame.map(0).registerPart(number))));
  define(op, indices);
}

void Codegen::emit(tile::SplatOp op) {
  define(op, Registers(Frame(op.getType()).size(), scalar(op.getSource())));
}

/// Defines the result's register at each index as one of the operand's.
void Codegen::rearrange(mlir::Operation *op,
                        function_ref<Frame::Index(Frame::Index)> sourceIndex) {
  Frame from(op->getOperand(0).getType()), to(op->getResult(0).getType());
  Registers moved;
  for (int64_t number : seq(to.size()))
    moved.push_back(registers(
        op->getOperand(0))[from.numberOf(sourceIndex(to.indexOf(number)))]);
  define(op->getResult(0), moved);
}

void Codegen::emit(tile::BroadcastOp op) {
  rearrange(op, [&](Frame::Index index) {
    for (auto [part, size] :
         zip_equal(index, op.getSource().getType().getShape()))
      part = size == 1 ? 0 : part;
    return index;
  });
}

void Codegen::emit(tile::ReshapeOp op) {
  define(op, registers(op.getSource()));
}

void Codegen::emit(tile::TransposeOp op) {
  rearrange(op, [&](const Frame::Index &index) {
    Frame::Index source(index.size());
    for (auto [part, axis] : zip_equal(index, op.getOrder()))
      source[axis] = part;
    return source;
  });
}

void Codegen::emit(tile::ExtractOp op) {
  Frame frame(op.getType());
  rearrange(op, [&](Frame::Index index) {
    for (auto [axis, part, offset, step] :
         enumerate(index, op.getOffsets(), op.getSteps()))
      part = frame.map(axis).registers(offset) + part * step;
    return index;
  });
}

void Codegen::emit(tile::ConcatOp op) {
  Frame whole(op.getType());
  Registers joined(whole.size());
  int64_t start = 0;
  for (Value part : op.getParts()) {
    Frame frame(part.getType());
    for (auto [number, element] : enumerate(registers(part))) {
      Frame::Index index = frame.indexOf(static_cast<int64_t>(number));
      index[op.getAxis()] += start;
      joined[whole.numberOf(index)] = element;
    }
    start += frame.count(op.getAxis());
  }
  define(op, joined);
}

static Register combine(Thread &thread, tile::Reduction kind, Register a,
                        Register b) {
  bool isFloat = a->getType()->isFloatTy(),
       isMax = kind == tile::Reduction::Max;
  if (kind == tile::Reduction::Sum)
    return isFloat ? thread.CreateFAdd(a, b) : thread.CreateAdd(a, b);
  if (isFloat)
    return isMax ? thread.CreateMaximum(a, b) : thread.CreateMinimum(a, b);
  if (a->getType()->isIntegerTy(1))
    return isMax ? thread.CreateOr(a, b) : thread.CreateAnd(a, b);
  return isMax ? thread.max(a, b) : thread.min(a, b);
}

void Codegen::emit(tile::ReduceOp op) {
  Frame from(op.getSource().getType()), to(op.getType());
  auto pair = [&](Register a, Register b) {
    return combine(thread, op.getKind(), a, b);
  };
  Registers reduced(to.size(), nullptr);
  for (auto [number, element] : enumerate(registers(op.getSource()))) {
    Frame::Index index = from.indexOf(static_cast<int64_t>(number));
    index.erase(index.begin() + op.getAxis());
    Register &sofar = reduced[to.numberOf(index)];
    sofar = sofar ? pair(sofar, element) : element;
  }
  for (Register &value : reduced)
    value =
        thread.combineLanes(value, from.map(op.getAxis()).threadMask(), pair);
  define(op, reduced);
}

void Codegen::emit(sched::RelayoutOp op) {
  auto layout = cast<sched::LayoutAttr>(op.getType().getEncoding());
  unsigned alongRow = sched::AxisMap('c', layout.getLanes()).threadMask();
  Registers rows = registers(op.getSource());
  for (Register &row : rows) {
    if (!layout.getPartial())
      row = thread.combineLanes(row, alongRow, [&](Register a, Register b) {
        return thread.CreateFAdd(a, b);
      });
    else if (row != thread.f32(0))
      row = thread.CreateSelect(thread.isFirstWith(~alongRow), row,
                                thread.f32(0));
  }
  define(op, rows);
}
