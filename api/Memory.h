// Memory on either kind of device.

#ifndef ATTILE_API_MEMORY_H
#define ATTILE_API_MEMORY_H

#include "api/Tensor.h"
#include "runtime/Buffers.h"

namespace attile {

/// A range of addresses.
struct Bounds {
  std::uintptr_t begin, end;

  bool holds(const void *address) const;
  /// Whether `view` has elements, and starts here.
  bool holds(const TensorView &view) const;
};
Bounds boundsOf(const TensorView &view);
/// The ranges that `views` cover, in order. Views that overlap share one.
std::vector<Bounds> mergedBoundsOf(std::span<const TensorView> views);

/// A block of `bytes` on `device` that is aligned as `address` is.
Expected<Tensor> allocateLike(std::uintptr_t address, std::int64_t bytes,
                              Device device, void *stream);

/// `layout`, which is row-major, with memory on its device.
Expected<Tensor> allocate(Tensor layout, void *stream);

/// Copies on the CPU of tensors on a GPU, or the reverse. Tensors that overlap
/// there overlap here, and each is aligned as it is there.
class Mirror {
public:
  /// `stream` is that of `queue`.
  Mirror(Gpu::Queue &queue, void *stream, Device here)
      : queue(queue), stream(stream), here(here) {}

  /// `view` must outlive the mirror.
  void add(TensorView &view, bool written);
  /// Points each view that was added at its copy.
  Expected<> fetch();
  /// Copies back the tensors that were added as `written`.
  Expected<> writeBack();

private:
  struct Entry {
    TensorView *view;
    std::uintptr_t begin, end;
    bool written;
    std::byte *copy = nullptr;
  };
  Gpu::Queue &queue;
  void *stream;
  Device here;
  std::vector<Entry> entries;
  std::vector<Tensor> blocks;
};

} // namespace attile

#endif // ATTILE_API_MEMORY_H
