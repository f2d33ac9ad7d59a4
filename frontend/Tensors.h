// Tensors: making them and their views (Tensors.cpp), and reading and writing
// their elements (Accesses.cpp).

#ifndef ATTILE_FRONTEND_TENSORS_H
#define ATTILE_FRONTEND_TENSORS_H

#include "frontend/Emitter.h"

namespace attile::frontend {

/// The call's input `position`, which has `shape` in this call.
TensorRef inputTensor(Emitter &e, unsigned position, StringRef name,
                      Element type, ArrayRef<int64_t> shape, bool writable);
TensorRef allocate(Emitter &e, const Object &shape, Element type,
                   const std::optional<Number> &fill);

Tuple shapeOf(const Tensor &tensor);
TensorRef permute(Emitter &e, const Tensor &tensor, ArrayRef<int32_t> order);
TensorRef broadcast(Emitter &e, const Tensor &tensor, const Object &shape);
/// Splits `axis` into axes of `sizes`.
TensorRef unflatten(Emitter &e, const Tensor &tensor, size_t axis,
                    const Object &sizes);
/// The view that scalars, slices and `None` select; one item for each axis.
TensorRef subview(Emitter &e, const Tensor &tensor, ArrayRef<Object> items);

/// `tensor[index]`: a view, a tile or a scalar.
Object read(Emitter &e, const Tensor &tensor, const Object &index);
/// `tensor[index] = value`, or `atomic_add(tensor, index, value)`.
void write(Emitter &e, const Tensor &tensor, const Object &index,
           const Number &value, bool add);
void requireWritable(Emitter &e, const Tensor &tensor);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_TENSORS_H
