// Tensors as the public interface takes and returns them.

#ifndef ATTILE_API_TENSOR_H
#define ATTILE_API_TENSOR_H

#include "api/Error.h"
#include "runtime/Tensor.h"

#include <dlpack/dlpack.h>

#include <memory>
#include <span>
#include <vector>

namespace attile {

struct Device {
  /// CUDA's number for the GPU, or -1 for the CPU.
  int gpu = -1;

  bool isGpu() const { return gpu >= 0; }
  bool operator==(const Device &) const = default;
};

/// A view of memory on some device. Copies share the memory.
struct ATTILE_API Tensor : TensorView {
  Device device;
  bool readOnly = false;
  /// Keeps the memory alive, if attile allocated it.
  std::shared_ptr<void> owner;
  /// The caller's own object for this tensor, which attile only passes along.
  void *handle = nullptr;

  Tensor() = default;
  /// A row-major view of `data`, which may be null where no data is needed.
  Tensor(void *data, DType dtype, const std::vector<std::int64_t> &shape,
         Device device = {});
  /// A view of what `tensor` views.
  Tensor(const DLTensor &tensor);

  /// A new row-major tensor. On a GPU its memory belongs to `stream`, which
  /// must outlive it.
  static Tensor empty(DType dtype, const std::vector<std::int64_t> &shape,
                      Device device = {}, void *stream = nullptr);

  /// This tensor if it is on `target`, or else a copy there with the same
  /// strides. It waits for `stream`.
  Tensor to(Device target, void *stream = nullptr) const;

  /// The result refers to this object's shape and strides.
  DLTensor toDLPack();

  std::span<const std::int64_t> extents() const {
    return {shape.data(), static_cast<std::size_t>(rank)};
  }
  std::int64_t elements() const;
};

/// Whether `part` is `whole[..., :n]` for some `n`.
ATTILE_API bool isPrefix(const Tensor &part, const Tensor &whole);

} // namespace attile

#endif // ATTILE_API_TENSOR_H
