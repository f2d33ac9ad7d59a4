// Copies and names the tensors of a call that is being examined.

#ifndef ATTILE_API_DEBUG_TENSORS_H
#define ATTILE_API_DEBUG_TENSORS_H

#include "api/Call.h"
#include "api/Debugging.h"
#include "api/Memory.h"
#include "interpreter/checks/Shadow.h"

namespace attile::debug {

/// The runs of memory that the call's tensors lie in.
std::vector<Bounds> blocksOf(SavedCall call);
std::string_view bytesIn(Bounds bounds);
/// A copy of `bytes` that is aligned as `address` is.
Tensor blockOf(std::string_view bytes, std::uintptr_t address);
void placeIn(Tensor &tensor, const Tensor &block, std::int64_t offset);

/// `call`, with copies on `device` of the tensors that are elsewhere or that it
/// may write. Tensors that overlap still do.
SavedCall snapshot(SavedCall call, Device device = {}, void *stream = nullptr);

/// One of a call's tensors.
struct Named {
  std::string name;
  Tensor tensor;
  bool isArgument, isOutput, isFilled;
};

/// The arguments, and then the allocations, whose memory is `buffers`.
std::vector<Named> tensorsOf(const Kernel &kernel, const Binding &binding,
                             const Plan &plan,
                             std::span<const TensorView> buffers);
std::vector<interpreter::Extent> extentsOf(std::span<const Named> tensors);

/// Row-major copies.
Tensor denseCopyOf(const Tensor &tensor);
Tensor tensorOf(const interpreter::Elements &value);

std::vector<std::int64_t> unravel(std::span<const std::int64_t> shape,
                                  std::int64_t position);
/// "[2, 5]", for the element at a row-major position.
std::string indexText(std::span<const std::int64_t> shape,
                      std::int64_t position);

} // namespace attile::debug

#endif // ATTILE_API_DEBUG_TENSORS_H
