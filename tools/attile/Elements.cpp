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

/// By the polar method. std::normal_distribution's values differ between
/// releases of the library, and a seed's must not.
static void fillNormal(std::span<float> values, std::mt19937_64 &bits) {
  auto uniform = [&] { return static_cast<float>(bits()) * 0x1p-63F - 1; };
  for (std::size_t i = 0; i < values.size();) {
    float x = uniform(), y = uniform(), square = x * x + y * y;
    if (square > 1 || square == 0)
      continue;
    for (float part : {y, x})
      if (i < values.size())
        values[i++] = part * std::sqrt(-2 * std::log(square) / square);
  }
}

Tensor makeRandom(DType dtype, const std::vector<std::int64_t> &shape,
                  std::uint64_t seed, std::string_view name) {
  std::string text = text::format("{} {}", seed, name);
  std::seed_seq seeds(text.begin(), text.end());
  std::mt19937_64 bits(seeds);
  Tensor tensor = Tensor::empty(DType::F32, shape);
  std::span values(static_cast<float *>(tensor.data), tensor.elements());
  if (dtype > DType::I64)
    fillNormal(values, bits);
  else
    std::ranges::generate(
        values, [&] { return bits() % (dtype == DType::Bool ? 2 : 100); });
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
    text = text::format("  min {}  max {}  mean {:.6g}", text::number(*least),
                        text::number(*most), sum / (values.size() - nans));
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
