#include "tools/attile/Elements.h"

#include "runtime/Format.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace attile::cli {

std::vector<std::int64_t> shapeOf(const Tensor &tensor) {
  return {tensor.extents().begin(), tensor.extents().end()};
}

std::string_view bytesOf(const Tensor &tensor) {
  return {static_cast<const char *>(tensor.data),
          static_cast<std::size_t>(tensor.elements() * sizeOf(tensor.dtype))};
}

Tensor convert(const Tensor &tensor, DType dtype) {
  if (tensor.dtype == dtype)
    return tensor;
  // A kernel, so that files are rounded exactly as kernels round.
  static const Kernel copy(Function::parse({"<convert>", R"(
def copy(source, target: InOut):
    for part in grid(tiles(source.shape[0], 4096)):
        target[part] = source[part]
)"},
                                           {}));
  Tensor converted = Tensor::empty(dtype, shapeOf(tensor));
  constexpr std::int64_t Chunk = 1 << 30;
  for (std::int64_t at = 0; at < tensor.elements(); at += Chunk) {
    auto part = [&](const Tensor &whole) {
      return Tensor(static_cast<char *>(whole.data) + at * sizeOf(whole.dtype),
                    whole.dtype, {std::min(Chunk, whole.elements() - at)});
    };
    copy({{part(tensor), part(converted)}}, {.plain = true});
  }
  return converted;
}

Tensor makeRandom(DType dtype, const std::vector<std::int64_t> &shape,
                  std::uint64_t seed, std::string_view name) {
  std::string text = text::format("{} {}", seed, name);
  std::seed_seq seeds(text.begin(), text.end());
  std::mt19937_64 bits(seeds);
  std::normal_distribution<float> normal;
  Tensor tensor = Tensor::empty(DType::F32, shape);
  std::generate_n(static_cast<float *>(tensor.data), tensor.elements(),
                  [&]() -> float {
                    if (dtype > DType::I64)
                      return normal(bits);
                    return bits() % (dtype == DType::Bool ? 2 : 100);
                  });
  return convert(tensor, dtype);
}

template <typename T>
static std::string describeValues(const Tensor &tensor) {
  std::span values(static_cast<const T *>(tensor.data), tensor.elements());
  std::optional<T> least, most;
  double sum = 0;
  std::size_t nans = 0;
  for (T value : values) {
    if (std::isnan(value)) {
      ++nans;
      continue;
    }
    least = std::min(value, least.value_or(value));
    most = std::max(value, most.value_or(value));
    sum += value;
  }
  std::string text;
  if (least && most)
    text = text::format("  min {}  max {}  mean {:.6g}", *least, *most,
                        sum / (values.size() - nans));
  return nans ? text::format("{}  NaNs {}", text, nans) : text;
}

std::string summarize(const Tensor &tensor) {
  return text::format(
      "{}[{}]{}", nameOf(tensor.dtype), text::join(tensor.extents(), ", "),
      tensor.dtype > DType::I64
          ? describeValues<float>(convert(tensor, DType::F32))
          : describeValues<std::int64_t>(convert(tensor, DType::I64)));
}

} // namespace attile::cli
