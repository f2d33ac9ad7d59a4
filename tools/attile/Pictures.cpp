#include "tools/attile/Pictures.h"

#include "runtime/Format.h"
#include "tools/attile/Elements.h"
#include "tools/attile/TensorFiles.h"

#include <png.h>

#include <algorithm>
#include <cmath>

namespace attile::cli {

constexpr float Hidden = -HUGE_VALF;

Picture::Picture(const Tensor &tile, const std::optional<Tensor> &mask)
    : columns(tile.rank == 0 ? 1 : tile.shape[tile.rank - 1]) {
  Tensor floats = convert(tile, DType::F32);
  cells.assign(static_cast<float *>(floats.data),
               static_cast<float *>(floats.data) + tile.elements());
  rows = std::ssize(cells) / std::max<std::int64_t>(columns, 1);
  if (mask && (mask->dtype != DType::Bool || shapeOf(*mask) != shapeOf(tile)))
    throw Error(ErrorKind::Value, "a mask must be bools in the tile's shape");
  low = HUGE_VALF, high = -HUGE_VALF;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (mask && bytesOf(*mask)[i] == 0)
      cells[i] = Hidden;
    if (std::isfinite(cells[i]))
      low = std::min(low, cells[i]), high = std::max(high, cells[i]);
  }
  if (low > high)
    low = high = 0;
  // Both signs get one scale, with zero in its middle.
  if (low < 0 && high > 0)
    low = -(high = std::max(high, -low));
}

Picture Picture::shrunk(std::int64_t maxRows, std::int64_t maxColumns) const {
  Picture small = *this;
  auto divide = [](std::int64_t a, std::int64_t b) {
    return std::max<std::int64_t>((a + b - 1) / b, 1);
  };
  std::int64_t down = divide(rows, maxRows),
               across = divide(columns, maxColumns);
  small.rows = divide(rows, down), small.columns = divide(columns, across);
  small.rowStep *= down, small.columnStep *= across;
  small.cells.assign(small.rows * small.columns, Hidden);
  for (std::int64_t i = 0; i < std::ssize(cells); ++i) {
    float value = cells[i];
    float &cell =
        small.cells[i / columns / down * small.columns + i % columns / across];
    if (cell == Hidden || std::isnan(value) ||
        (value != Hidden && std::abs(value) > std::abs(cell)))
      cell = value;
  }
  return small;
}

float Picture::levelOf(float value) const {
  return high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0;
}

Picture::Colour Picture::colourOf(float value) const {
  if (!std::isfinite(value))
    return std::isnan(value) ? Colour{255, 0, 255}
           : value > 0       ? Colour{0, 230, 90}
                             : Colour{60, 60, 60};
  constexpr std::array<Colour, 3> Diverging{
      {{33, 102, 172}, {247, 247, 247}, {178, 24, 43}}},
      Rising{{{255, 250, 225}, {250, 160, 60}, {130, 20, 20}}};
  const auto &stops = low < 0 && high > 0 ? Diverging : Rising;
  float at = 2 * levelOf(value);
  int from = at >= 1;
  Colour colour;
  for (int i = 0; i < 3; ++i)
    colour[i] =
        std::lround(std::lerp(stops[from][i], stops[from + 1][i], at - from));
  return colour;
}

std::string Picture::text(bool coloured, int width) const {
  constexpr int Margin = 6, MaxRows = 32, MaxColumns = 64;
  Picture small = shrunk(MaxRows, std::clamp(width - Margin, 8, MaxColumns));
  // Two characters make a square.
  int repeat =
      2 * small.columns + Margin <= width && small.columns <= 32 ? 2 : 1;
  auto cell = [&](float value, int count) {
    char mark = std::isnan(value)   ? 'N'
                : value == Hidden   ? '.'
                : std::isinf(value) ? 'I'
                : coloured          ? ' '
                                    : '0' + std::lround(9 * levelOf(value));
    std::string marks(count, mark);
    return coloured ? text::format("\x1b[97;48;2;{}m{}\x1b[0m",
                                   text::join(colourOf(value), ";"), marks)
                    : marks;
  };

  std::string text(Margin, ' ');
  for (std::int64_t column = 0; column < small.columns; column += 8 / repeat)
    text += text::format("{:<8}", column * small.columnStep);
  text.erase(text.find_last_not_of(' ') + 1);
  for (std::int64_t i = 0; i < std::ssize(small.cells); ++i) {
    if (i % small.columns == 0)
      text += text::format("\n{:>5} ", i / small.columns * small.rowStep);
    text += cell(small.cells[i], repeat);
  }
  text += text::format("\n{:>{}}{:.4g} ", "", Margin, low);
  for (int level = 0; level < 10; ++level)
    text += cell(std::lerp(low, high, level / 9.0F), 1);
  text += text::format(" {:.4g}", high);
  for (auto [mark, name] :
       {std::pair(Hidden, "hidden"), {NAN, "NaN"}, {-Hidden, "inf"}})
    if (auto count = std::ranges::count_if(cells, [mark](float value) {
          return std::isnan(mark) ? std::isnan(value) : value == mark;
        }))
      text += text::format("   {} {} {}", cell(mark, 1), name, count);
  if (small.rowStep * small.columnStep > 1)
    text += text::format("   (the largest of each {} x {})", small.rowStep,
                         small.columnStep);
  return text;
}

void Picture::writePng(const std::string &path) const {
  std::int64_t zoom =
      std::clamp<std::int64_t>(512 / std::max(rows, columns), 1, 32);
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(columns * zoom),
                  .height = static_cast<png_uint_32>(rows * zoom),
                  .format = PNG_FORMAT_RGB};
  std::vector<Colour> pixels;
  for (std::int64_t y = 0; y < image.height; ++y)
    for (std::int64_t x = 0; x < image.width; ++x)
      pixels.push_back(colourOf(cells[y / zoom * columns + x / zoom]));
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (!png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(),
                                 0, nullptr))
    refuse(path, image.message);
  writeFile(path, {std::string_view(bytes).substr(0, size)});
}

} // namespace attile::cli
