// Makes, converts and describes row-major tensors on the CPU.

#ifndef ATTILE_TOOLS_ATTILE_ELEMENTS_H
#define ATTILE_TOOLS_ATTILE_ELEMENTS_H

#include "api/Attile.h"

namespace attile::cli {

std::vector<std::int64_t> shapeOf(const Tensor &tensor);
std::string_view bytesOf(const Tensor &tensor);

/// `tensor` itself if it has that type already.
Tensor convert(const Tensor &tensor, DType dtype);

/// Floats are standard normal, integers uniform in [0, 100), and bools fair.
Tensor makeRandom(DType dtype, const std::vector<std::int64_t> &shape,
                  std::uint64_t seed, std::string_view name);

/// The type, the shape, and the range and mean of the values.
std::string summarize(const Tensor &tensor);

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_ELEMENTS_H
