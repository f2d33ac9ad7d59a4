// Operations that rearrange elements. Most only change strides.

#include "interpreter/Machine.h"

namespace attile::interpreter {

bool Machine::execute(const op::Constant &constant) {
  const RegisterType &type = typeOf(constant.result);
  // Nothing writes to a tile that has no buffer.
  auto *data = const_cast<std::byte *>(constant.elements.data());
  Matrix matrix = Matrix::dense(data, type.dtype, type.rows, type.columns);
  if (constant.elements.size() < matrix.bytes())
    matrix = matrix.part(0, 0, 1, 1);
  tiles[constant.result] = {matrix, {}, freshStamp()};
  return true;
}

bool Machine::execute(const op::Splat &splat) {
  std::memcpy(define(splat.result, 1, 1).data, &scalars[splat.source],
              sizeof(uint64_t));
  return true;
}

bool Machine::execute(const op::Transpose &transpose) {
  const Tile &source = tiles[transpose.source];
  tiles[transpose.result] = source.viewedAs(source.transposed());
  return true;
}

bool Machine::execute(const op::Restride &restride) {
  TensorView source = unfolded(restride.source);
  const std::vector<int64_t> &shape = typeOf(restride.result).shape;
  int64_t offset = 0;
  for (size_t axis = 0; axis < restride.offsets.size(); ++axis)
    offset += restride.offsets[axis] * source.strides[axis];
  TensorView part{tiles[restride.source].data + offset * sizeOf(source.dtype),
                  source.dtype, static_cast<int>(shape.size())};
  for (int axis = 0; axis < part.rank; ++axis) {
    part.shape[axis] = shape[axis];
    part.strides[axis] =
        restride.steps[axis] * source.strides[restride.axes[axis]];
  }
  defineAsPart(restride.result, tiles[restride.source], part);
  return true;
}

bool Machine::execute(const op::Reshape &reshape) {
  const RegisterType &type = typeOf(reshape.result);
  const RegisterType &from = typeOf(reshape.source);
  Tile source = corner(reshape.source, from.rows, from.columns);
  if (!source.isDense())
    source = copyOf(source, from.rows, from.columns);
  tiles[reshape.result] = source.viewedAs(
      Matrix::dense(source.data, type.dtype, type.rows, type.columns));
  return true;
}

bool Machine::execute(const op::Concat &concat) {
  TensorView rest = unfold(define(concat.result), typeOf(concat.result).shape);
  for (Reg reg : concat.parts) {
    TensorView part = unfolded(reg);
    rest.shape = part.shape;
    copy(rest, part);
    rest.data = static_cast<std::byte *>(rest.data) +
                part.shape[concat.axis] * rest.strides[concat.axis] *
                    sizeOf(rest.dtype);
  }
  return true;
}

} // namespace attile::interpreter
