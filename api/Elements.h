// Scalars as the elements of tensors.

#ifndef ATTILE_API_ELEMENTS_H
#define ATTILE_API_ELEMENTS_H

#include "runtime/Tensor.h"

namespace attile {

/// The bits of an integer or a double, converted to `dtype`.
std::uint64_t bitsOf(const Operand &scalar, DType dtype);

} // namespace attile

#endif // ATTILE_API_ELEMENTS_H
