#include "tools/attile/Page.h"

#include "runtime/Format.h"
#include "tools/attile/Elements.h"
#include "tools/attile/Pictures.h"
#include "tools/attile/TensorFiles.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace attile::cli {

/// Each canvas holds its cells' colours and labels, which the script draws.
constexpr std::string_view Head = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>attile diff</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; color: #222 }
pre { background: #f5f5f2; padding: 1em; white-space: pre-wrap; font-size: 13px }
h2 { font-size: 1.15em; margin: 1.6em 0 .3em }
figure { display: inline-block; vertical-align: top; margin: .4em 1.4em .4em 0 }
figcaption { font-size: 13px; color: #555; max-width: 330px }
canvas { image-rendering: pixelated; outline: 1px solid #bbb; width: 330px; cursor: crosshair }
span { white-space: nowrap }
i { display: inline-block; width: .9em; height: .9em; vertical-align: -.1em; outline: 1px solid #bbb }
</style>
<script>
addEventListener("DOMContentLoaded", () => document.querySelectorAll("canvas").forEach(canvas => {
  const {width, height, dataset} = canvas, cells = dataset.cells.split(" "), pen = canvas.getContext("2d");
  cells.forEach((cell, i) => {
    pen.fillStyle = "#" + cell.slice(0, 6);
    pen.fillRect(i % width, Math.floor(i / width), 1, 1);
  });
  canvas.style.height = Math.min(330, Math.max(24, 330 * height / width)) + "px";
  canvas.onmousemove = event => {
    const x = Math.min(width - 1, Math.floor(event.offsetX / canvas.clientWidth * width));
    const y = Math.min(height - 1, Math.floor(event.offsetY / canvas.clientHeight * height));
    canvas.title = `row ${y * dataset.down}, column ${x * dataset.across}: ${cells[y * width + x].slice(6)}`;
  };
}));
</script>
)";

static std::string escaped(std::string_view text) {
  std::string result;
  for (char c : text)
    result += !std::string_view("&<>\"").contains(c)
                  ? std::string(1, c)
                  : text::format("&#{};", int{c});
  return result;
}

static std::string hexOf(Picture::Colour colour) {
  return text::join(colour, "", "{:02x}");
}

static std::string key(std::string_view colour, std::string_view meaning) {
  return text::format(" <span><i style=\"background:#{}\"></i> {}</span>",
                      colour, meaning);
}

static std::string figure(std::int64_t columns, std::int64_t down,
                          std::int64_t across,
                          const std::vector<std::string> &cells,
                          std::string_view caption) {
  return text::format(
      "<figure><canvas width={} height={} data-down={} data-across={} "
      "data-cells=\"{}\"></canvas><figcaption>{}</figcaption></figure>\n",
      columns, cells.size() / columns, down, across, text::join(cells, " "),
      caption);
}

static std::string heatMap(const Picture &whole, std::string_view title) {
  Picture picture = whole.shrunk(165, 165);
  std::vector<std::string> cells;
  cells.reserve(picture.cells.size());
  for (float value : picture.cells)
    cells.push_back(
        text::format("{}{:.4g}", hexOf(picture.colourOf(value)), value));
  std::string caption = escaped(title) + ":";
  for (float value : {picture.low, picture.high, NAN, HUGE_VALF, -HUGE_VALF})
    if (std::isfinite(value) ||
        std::ranges::any_of(picture.cells, [&](float cell) {
          return cell == value || (std::isnan(cell) && std::isnan(value));
        }))
      caption +=
          key(hexOf(picture.colourOf(value)), text::format("{:.4g}", value));
  return figure(picture.columns, picture.rowStep, picture.columnStep, cells,
                caption);
}

/// The error along the two longest axes, at its largest along the others.
static std::string errorMap(const Difference::Pair &pair) {
  Tensor actual = convert(pair.actual, DType::F32),
         expected = convert(pair.expected, DType::F32);
  std::vector<int> axes(actual.rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, {},
                           [&](int axis) { return -actual.shape[axis]; });
  axes.resize(std::min(actual.rank, 2));
  std::ranges::sort(axes);
  std::vector<std::int64_t> shape(axes.size());
  std::ranges::transform(axes, shape.begin(),
                         [&](int axis) { return actual.shape[axis]; });
  Tensor errors = Tensor::empty(DType::F32, shape);
  auto *cells = static_cast<float *>(errors.data);
  std::fill_n(cells, errors.elements(), 0);
  for (std::int64_t i = 0, count = actual.elements(); i < count; ++i) {
    float a = static_cast<float *>(actual.data)[i],
          b = static_cast<float *>(expected.data)[i];
    std::int64_t at = 0;
    for (int axis : axes)
      at = at * actual.shape[axis] +
           i / actual.strides[axis] % actual.shape[axis];
    if (a != b && !(std::isnan(a) && std::isnan(b)) && !std::isnan(cells[at]) &&
        !(std::abs(a - b) <= cells[at]))
      cells[at] = std::abs(a - b);
  }
  return heatMap(
      Picture(errors),
      actual.rank > 2
          ? text::format("error in {}, down axis {} and across axis {}",
                         pair.name, axes[0], axes[1])
          : "error in " + pair.name);
}

static std::string tileMap(const TileMap &map) {
  constexpr std::array<std::pair<const char *, const char *>, 4> States{
      {{"ffffff", "not visited"},
       {"d9d9d9", "skipped"},
       {"f5a93c", "masked"},
       {"2b7bba", "computed"}}};
  std::int64_t down = std::max<std::int64_t>(map.rows.size, 1),
               across = std::max<std::int64_t>(map.columns.size, 1), rows = 1,
               columns = 1;
  std::map<std::pair<std::int64_t, std::int64_t>, int> states;
  for (const TileMap::Tile &tile : map.tiles) {
    int &state = states[{tile.row / down, tile.column / across}];
    state = std::max(state, tile.skipped ? 1 : tile.masked ? 2 : 3);
    rows = std::max(rows, tile.row / down + 1);
    columns = std::max(columns, tile.column / across + 1);
  }
  std::vector<std::string> cells;
  std::array<int, 4> counts{};
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    int state = states[{i / columns, i % columns}];
    ++counts[state];
    cells.push_back(text::format("{}{}", States[state].first,
                                 state ? States[state].second : ""));
  }
  std::string caption = escaped(
      text::format("{} down, {} across:", map.rows.name, map.columns.name));
  for (int state = 3; state >= 0; --state)
    if (counts[state] > 0)
      caption += key(States[state].first, text::format("{} {}", counts[state],
                                                       States[state].second));
  return figure(columns, down, across, cells, caption);
}

std::string describe(const Difference::Pair &pair) {
  return text::format(
      "{}: {}; the largest error is {:.3g}, and {:.3g} is allowed", pair.name,
      pair.wrong == 0 ? "agrees"
                      : text::format("{} of {} elements are wrong", pair.wrong,
                                     pair.actual.elements()),
      pair.largest, pair.allowed);
}

void writePage(const std::string &path, const std::string &kernel,
               const Difference &difference, const TileMap &map) {
  std::string body = text::format("<h1>{} {}</h1>\n", escaped(kernel),
                                  difference.finding ? "differs" : "agrees");
  if (difference.finding)
    body +=
        text::format("<pre>{}</pre>\n", escaped(difference.finding->report));
  if (const std::optional<Difference::Pair> &pair = difference.parted;
      pair && pair->actual.rank > 0)
    body += "<h2>The first tile to part</h2>\n" +
            heatMap(Picture(pair->actual), pair->name) +
            heatMap(Picture(pair->expected), "the reference's") +
            errorMap(*pair);
  body += "<h2>Results</h2>\n<ul>";
  for (const Difference::Pair &pair : difference.outputs)
    body += "<li>" + escaped(describe(pair));
  body += "</ul>\n";
  for (const Difference::Pair &pair : difference.outputs)
    if (pair.actual.elements() > 0)
      body += errorMap(pair);
  if (!map.tiles.empty())
    body += "<h2>Tiles</h2>\n" + tileMap(map);
  writeFile(path, {Head, body});
}

} // namespace attile::cli
