// Operations that rearrange elements. Most only change strides.

#include "interpreter/Machine.h"

namespace attile::interpreter {

bool Machine::execute(const op::Constant &constant) {
  const RegisterType &type = typeOf(constant.result);
  // Nothing writes to a tile that has no buffer.
  auto *data = const_cast<std::byte *>(constant.elements.data());
  Matrix matrix = Matrix::dense(data, type.dtype, type.rows, type.columns);
  if (constant.elements.size() < matrix.bytes())
    matrix.rowStride = matrix.columnStride = 0;
  tiles[constant.result] = {matrix, {}, freshStamp()};
  return true;
}

bool Machine::execute(const op::Splat &splat) {
  const RegisterType &type = typeOf(splat.result);
  Tile one = allocate(type.dtype, 1, 1);
  std::memcpy(one.data, &scalars[splat.source], sizeof(uint64_t));
  tiles[splat.result] =
      one.viewedAs({one.data, type.dtype, type.rows, type.columns});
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
  const Tile &source = tiles[reshape.source];
  if (source.columns == type.columns) {
    tiles[reshape.result] = source;
  } else if (source.columns == type.rows &&
             (source.rows == 1 || type.rows == 1)) {
    tiles[reshape.result] = source.viewedAs(source.transposed());
  } else {
    Tile dense = source.isDense() ? source : compact(source);
    tiles[reshape.result] = dense.viewedAs(
        Matrix::dense(dense.data, dense.dtype, type.rows, type.columns));
  }
  return true;
}

bool Machine::execute(const op::Concat &concat) {
  define(concat.result);
  TensorView rest = unfolded(concat.result);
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
