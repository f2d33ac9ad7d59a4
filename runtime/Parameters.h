// Builds the one parameter of a GPU kernel, as KernelImage lays it out.

#ifndef ATTILE_RUNTIME_PARAMETERS_H
#define ATTILE_RUNTIME_PARAMETERS_H

#include "runtime/Driver.h"
#include "runtime/KernelImage.h"
#include "runtime/Tensor.h"

#include <span>

namespace attile {

/// Whether the copy engine can address `view`: it is not empty, its last axis
/// has stride 1, and its address and other strides are multiples of 16 bytes,
/// none negative. The stride of an axis of extent 1 does not count.
bool isAligned(const TensorView &view);

/// The copy engine stores 16 bytes at a time, even past the end of a row. Gives
/// an operand whose rows `image` would overrun: it needs the code that was
/// compiled for a tensor that is not aligned.
std::optional<int> findOverrun(const KernelImage &image,
                               std::span<const Operand> operands);

/// The parameter, which ends with the words of `tail`. It lasts until this
/// thread's next call.
Expected<void *> packParameter(const cuda::Driver &driver,
                               const KernelImage &image,
                               std::span<const Operand> operands,
                               const std::array<std::uint64_t, 3> &tail);

} // namespace attile

#endif // ATTILE_RUNTIME_PARAMETERS_H
