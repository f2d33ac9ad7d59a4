// Values as `print` shows them.

#ifndef ATTILE_INTERPRETER_PRINTING_H
#define ATTILE_INTERPRETER_PRINTING_H

#include "runtime/Tensor.h"

#include <span>
#include <string>

namespace attile::interpreter {

/// A tile with more elements shows only some at each end of each axis.
constexpr std::int64_t MostShown = 1000, EdgeShown = 3;

std::string textOf(DType dtype, const std::byte *element);

/// `pattern` is a format string with one `{}` for each value.
std::string format(const std::string &pattern,
                   std::span<const TensorView> values);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_PRINTING_H
