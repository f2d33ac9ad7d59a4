// Operations that make or rename a thread's registers. Partitioning
// has already sent through shared memory whatever must leave its thread.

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
  Frame frame(op.getSource().getType());
  rearrange(op, [&](Frame::Index index) {
    for (auto [axis, part, offset, step] :
         enumerate(index, op.getOffsets(), op.getSteps())) {
      int64_t within = offset % frame.map(axis).unit();
      part = frame.map(axis).registers(offset - within) + within + part * step;
    }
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
