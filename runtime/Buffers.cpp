#include "runtime/Buffers.h"

#include "runtime/Format.h"
#include "runtime/Try.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

namespace attile {

Expected<std::int64_t> bytesOf(const TensorView &view) {
  // Far enough below 2^63 that sizes may be summed.
  constexpr std::int64_t Limit = std::int64_t{1} << 52;
  std::int64_t bytes = sizeOf(view.dtype);
  for (int axis = 0; axis < view.rank; ++axis)
    if (view.shape[axis] < 0 ||
        __builtin_mul_overflow(bytes, view.shape[axis], &bytes) ||
        bytes > Limit)
      return fail(
          ErrorKind::Value,
          text::format(
              "cannot allocate a tensor of shape ({})",
              text::join(std::span(view.shape).first(view.rank), ", ")));
  return bytes;
}

void preferHugePages(const TensorView &view) {
  constexpr std::size_t HugePage = 2 << 20;
  void *start = view.data;
  std::size_t bytes = isRowMajor(view) ? bytesOf(view).value_or(0) : 0;
  if (std::align(HugePage, HugePage, start, bytes))
    madvise(start, bytes / HugePage * HugePage, MADV_HUGEPAGE);
}

bool isRowMajor(const TensorView &view) {
  bool dense = true;
  std::int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    dense &= view.shape[axis] == 1 || view.strides[axis] == stride;
    stride *= view.shape[axis];
  }
  return dense || stride == 0;
}

/// The bits of the float of type `dtype` that is nearest to `value`.
static std::uint64_t floatBitsOf(double value, DType dtype) {
  int width = 8 * sizeOf(dtype);
  int exponentBits = dtype == DType::F8E4M3 ? 4 : dtype < DType::BF16 ? 5 : 8;
  int fractionBits = width - 1 - exponentBits;
  std::uint64_t sign = std::uint64_t{std::signbit(value)} << (width - 1);
  std::uint64_t nan = (std::uint64_t{1} << (width - 1)) - 1;
  // e4m3 has no infinity.
  std::uint64_t overflow =
      dtype == DType::F8E4M3 ? nan : nan >> fractionBits << fractionBits;
  if (!std::isfinite(value))
    return sign | (std::isnan(value) ? nan : overflow);
  // The leading bit adds one to the exponent's field, and rounding may carry.
  int lowest = 2 - (1 << (exponentBits - 1));
  int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
  auto significand = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), fractionBits - exponent)));
  auto field = static_cast<std::uint64_t>(exponent - lowest);
  return sign | std::min((field << fractionBits) + significand, overflow);
}

/// The front end has made the value a float only if the tensor holds floats.
static std::uint64_t bitsOf(const Operand &value, DType dtype) {
  const auto *real = std::get_if<double>(&value);
  return real ? floatBitsOf(*real, dtype) : std::get<std::int64_t>(value);
}

Expected<> fill(const TensorView &view, const Operand &value,
                Gpu::Queue *queue) {
  ATTILE_ASSIGN(std::int64_t bytes, bytesOf(view));
  int size = sizeOf(view.dtype);
  std::uint64_t bits = bitsOf(value, view.dtype);
  if (queue)
    return queue->fill(view.data, bytes / size, size, bits);
  auto fillWith = [&]<typename T>(T element) {
    std::fill_n(static_cast<T *>(view.data), bytes / size, element);
  };
  if (size == 1 || bits == 0)
    std::fill_n(static_cast<std::uint8_t *>(view.data), bytes, bits);
  else if (size == 2)
    fillWith(static_cast<std::uint16_t>(bits));
  else if (size == 4)
    fillWith(static_cast<std::uint32_t>(bits));
  else
    fillWith(bits);
  return {};
}

Expected<> fillBuffers(const Evaluation &evaluation,
                       std::span<const TensorView> buffers, Gpu::Queue *queue) {
  // On a GPU each fill is a launch, so zeros that lie end to end take one.
  TensorView zeros{nullptr, DType::I8, 1};
  auto flush = [&] { return fill(zeros, std::int64_t{0}, queue); };
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    std::optional<Operand> value = evaluation.fill(i);
    if (!value)
      continue;
    if (bitsOf(*value, buffers[i].dtype) != 0) {
      ATTILE_TRY(fill(buffers[i], *value, queue));
      continue;
    }
    if (buffers[i].data !=
        static_cast<std::byte *>(zeros.data) + zeros.shape[0]) {
      ATTILE_TRY(flush());
      zeros = {buffers[i].data, DType::I8, 1};
    }
    ATTILE_ASSIGN(std::int64_t bytes, bytesOf(buffers[i]));
    zeros.shape[0] += bytes;
  }
  return flush();
}

Expected<> enqueue(Gpu::Queue &queue, const Evaluation &evaluation,
                   std::span<const TensorView> buffers,
                   std::span<const GpuLaunch> launches,
                   const std::function<Expected<void *>()> &spareCounter) {
  ATTILE_ASSIGN(void *counter, queue.counterFor(launches, spareCounter));
  ATTILE_TRY(fillBuffers(evaluation, buffers, &queue));
  for (const GpuLaunch &launch : launches)
    ATTILE_TRY(queue.launch(launch, counter));
  return {};
}

Expected<> Workspace::layOut(const Plan &plan, const Evaluation &evaluation,
                             std::vector<TensorView> &buffers) {
  if (std::optional<Failure> failure = evaluation.failure())
    return std::unexpected(std::move(*failure));
  buffers.resize(plan.allocations.size());
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    buffers[i] = evaluation.allocation(i);
    ATTILE_ASSIGN(std::int64_t bytes, bytesOf(buffers[i]));
    if (plan.allocations[i].isResult)
      continue;
    offsets.emplace_back(i, counterOffset);
    counterOffset +=
        (bytes + MemoryAlignment - 1) / MemoryAlignment * MemoryAlignment;
  }
  return {};
}

void Workspace::place(void *memory, std::span<TensorView> buffers) {
  base = static_cast<std::byte *>(memory);
  for (auto [index, offset] : offsets)
    buffers[index].data = base + offset;
}

static std::string describe(const TensorView &view) {
  return text::format("{}[{}]", nameOf(view.dtype),
                      text::join(std::span(view.shape).first(view.rank), ", "));
}

std::optional<std::string> objectionTo(const TensorView &view) {
  if (reinterpret_cast<std::uintptr_t>(view.data) & (sizeOf(view.dtype) - 1))
    return "is not aligned to the size of its elements";
  for (std::int64_t extent : std::span(view.shape).first(view.rank))
    if (extent < 0 || extent > INT32_MAX)
      return text::format("has an axis of {}; the limit is {}", extent,
                          INT32_MAX);
  return std::nullopt;
}

std::optional<std::string> objectionTo(const TensorView &given,
                                       const TensorView &wanted,
                                       const Plan::Allocation &allocation) {
  if (given.dtype != wanted.dtype || given.rank != wanted.rank ||
      !std::equal(given.shape.begin(), given.shape.begin() + given.rank,
                  wanted.shape.begin()))
    return text::format("must be {}, not {}", describe(wanted),
                        describe(given));
  if (allocation.fill && !isRowMajor(given))
    return "must be row-major, because the kernel fills it";
  return std::nullopt;
}

Expected<> requireAligned(const void *workspace) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % MemoryAlignment == 0)
    return {};
  return fail(ErrorKind::Value,
              text::format("the workspace must be aligned to {} bytes",
                           MemoryAlignment));
}

} // namespace attile
