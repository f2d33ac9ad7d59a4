// `print` and `assert`.

#include "interpreter/Printing.h"

#include "interpreter/Machine.h"
#include "runtime/Format.h"

#include <cstdio>
#include <numeric>

namespace attile::interpreter {

std::string textOf(DType dtype, const std::byte *element) {
  auto lane = static_cast<int64_t>(simd::laneOf(dtype, element));
  auto low = static_cast<int32_t>(lane);
  if (dtype == DType::Bool)
    return low != 0 ? "True" : "False";
  if (dtype >= DType::F8E4M3)
    return text::number(std::bit_cast<float>(low));
  return std::to_string(dtype == DType::I64 ? lane : low);
}

/// Nested lists, as NumPy prints them: a big tile shows only its corners.
static void printAxis(std::string &text, const TensorView &tile, int axis,
                      const std::byte *data, bool abridged) {
  if (axis == tile.rank) {
    text += textOf(tile.dtype, data);
    return;
  }
  std::string gap =
      axis + 1 == tile.rank ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < tile.shape[axis]; ++i) {
    if (i > 0)
      text += gap;
    if (abridged && i == EdgeShown && tile.shape[axis] > 2 * EdgeShown) {
      text += "..." + gap;
      i = tile.shape[axis] - EdgeShown;
    }
    printAxis(text, tile, axis + 1,
              data + i * tile.strides[axis] * sizeOf(tile.dtype), abridged);
  }
  text += ']';
}

std::string format(const std::string &pattern,
                   std::span<const TensorView> values) {
  std::vector<std::string> texts;
  for (const TensorView &value : values) {
    std::span shape(value.shape.data(), value.rank);
    printAxis(texts.emplace_back(), value, 0,
              static_cast<std::byte *>(value.data),
              std::reduce(shape.begin(), shape.end(), int64_t{1},
                          std::multiplies()) > MostShown);
  }
  return text::fill(pattern, texts);
}

std::string Machine::format(const std::string &pattern, const Regs &values) {
  std::vector<TensorView> tensors;
  for (Reg reg : values)
    tensors.push_back(unfolded(reg));
  return interpreter::format(pattern, tensors);
}

bool Machine::execute(const op::Assert &assertion) {
  return scalar<uint8_t>(assertion.condition) != 0 ||
         fail(assertion.kind, format(assertion.format, assertion.values));
}

bool Machine::execute(const op::Print &print) {
  if (print.probe >= 0)
    return true;
  std::string line = format(print.format, print.values);
  if (options->print) {
    options->print(line);
  } else {
    std::puts(line.c_str());
    std::fflush(stdout);
  }
  return true;
}

} // namespace attile::interpreter
