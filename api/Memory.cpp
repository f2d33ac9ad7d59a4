#include "api/Memory.h"

#include "api/Report.h"
#include "runtime/Format.h"
#include "runtime/Try.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace attile {

Bounds boundsOf(const TensorView &view) {
  auto begin = reinterpret_cast<std::uintptr_t>(view.data);
  std::uintptr_t end = begin + sizeOf(view.dtype);
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] == 0)
      return {0, 0};
    std::int64_t reach =
        (view.shape[axis] - 1) * view.strides[axis] * sizeOf(view.dtype);
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

bool Bounds::holds(const void *address) const {
  auto at = reinterpret_cast<std::uintptr_t>(address);
  return begin <= at && at < end;
}

bool Bounds::holds(const TensorView &view) const {
  Bounds own = boundsOf(view);
  return begin <= own.begin && own.begin < end;
}

std::vector<Bounds> mergedBoundsOf(std::span<const TensorView> views) {
  std::vector<Bounds> all(views.size()), merged;
  std::ranges::transform(views, all.begin(), boundsOf);
  std::ranges::sort(all, {}, &Bounds::begin);
  for (Bounds bounds : all)
    if (!merged.empty() && bounds.begin < merged.back().end)
      merged.back().end = std::max(merged.back().end, bounds.end);
    else if (bounds.begin != bounds.end)
      merged.push_back(bounds);
  return merged;
}

static void *pointerTo(std::uintptr_t address) {
  return reinterpret_cast<void *>(address);
}

Expected<Tensor> allocate(Tensor layout, void *stream) {
  ATTILE_ASSIGN(std::int64_t bytes, bytesOf(layout));
  if (layout.device.isGpu()) {
    ATTILE_ASSIGN(Gpu * gpu, Gpu::get(layout.device.gpu));
    ATTILE_ASSIGN(layout.owner, Gpu::Queue(*gpu, stream).allocate(bytes));
  } else {
    void *data = nullptr;
    if (posix_memalign(&data, MemoryAlignment, bytes) != 0)
      return fail(ErrorKind::Value,
                  text::format("cannot allocate {} bytes", bytes));
    layout.owner.reset(data, std::free);
  }
  layout.data = layout.owner.get();
  return layout;
}

Expected<Tensor> allocateLike(std::uintptr_t address, std::int64_t bytes,
                              Device device, void *stream) {
  std::int64_t skew = address % MemoryAlignment;
  ATTILE_ASSIGN(
      Tensor block,
      allocate(Tensor(nullptr, DType::I8, {skew + bytes}, device), stream));
  block.data = static_cast<std::byte *>(block.data) + skew;
  return block;
}

static Expected<> transfer(Gpu::Queue &queue, bool toGpu, void *to,
                           const void *from, std::size_t bytes) {
  return toGpu ? queue.upload(to, from, bytes)
               : queue.download(to, from, bytes);
}

Tensor Tensor::empty(DType dtype, const std::vector<std::int64_t> &shape,
                     Device device, void *stream) {
  return orRaise(allocate(Tensor(nullptr, dtype, shape, device), stream));
}

Tensor Tensor::to(Device target, void *stream) const {
  if (target == device)
    return *this;
  if (target.isGpu() && device.isGpu())
    return to({}, stream).to(target);
  auto [begin, end] = boundsOf(*this);
  Tensor block = orRaise(allocateLike(begin, end - begin, target, stream));
  Gpu::Queue queue(*orRaise(Gpu::get(std::max(target.gpu, device.gpu))),
                   stream);
  orRaise(transfer(queue, target.isGpu(), block.data, pointerTo(begin),
                   end - begin));
  std::uintptr_t first =
      begin == end ? 0 : reinterpret_cast<std::uintptr_t>(data) - begin;
  void *copy = static_cast<std::byte *>(block.data) + first;
  static_cast<TensorView &>(block) = *this;
  block.data = copy;
  return block;
}

void Mirror::add(TensorView &view, bool written) {
  auto [begin, end] = boundsOf(view);
  if (begin != end)
    entries.push_back({&view, begin, end, written});
}

Expected<> Mirror::fetch() {
  std::vector<TensorView> views;
  views.reserve(entries.size());
  for (const Entry &entry : entries)
    views.push_back(*entry.view);
  for (auto [begin, end] : mergedBoundsOf(views)) {
    ATTILE_ASSIGN(Tensor block, allocateLike(begin, end - begin, here, stream));
    ATTILE_TRY(transfer(queue, here.isGpu(), block.data, pointerTo(begin),
                        end - begin));
    auto *copy = static_cast<std::byte *>(block.data);
    for (Entry &entry : entries) {
      if (entry.begin < begin || entry.begin >= end)
        continue;
      entry.copy = copy + (entry.begin - begin);
      entry.view->data =
          copy + (reinterpret_cast<std::uintptr_t>(entry.view->data) - begin);
    }
    blocks.push_back(std::move(block));
  }
  return {};
}

Expected<> Mirror::writeBack() {
  for (const Entry &entry : entries)
    if (entry.written)
      ATTILE_TRY(transfer(queue, !here.isGpu(), pointerTo(entry.begin),
                          entry.copy, entry.end - entry.begin));
  return {};
}

} // namespace attile
