// The debugger's commands, on a small call.

#include "tests/fuzz/Fuzzer.h"
#include "tools/attile/Console.h"
#include "tools/attile/Elements.h"

#include <algorithm>
#include <sstream>

using namespace attile;

constexpr const char *Text = R"(
def twice(t):
    u = t + t
    return u

@kernel
def main(x, n: int = 3):
    y = zeros(x.shape, f32)
    for h, rows in grid(2, tiles(x.shape[0], 4)):
        acc, softmax = 0.0, Softmax(4, f32)
        for j in range(n):
            keep = rows.index[:, None] >= j
            acc += softmax.step(twice(x[rows]), None, keep)
        if h == 0:
            y[rows] = acc
    for i in grid(2):
        y[i, 0] = y[i, 1] + 1
    return y
)";

/// Whether `line` could name a file, which a fuzzer must not touch.
static bool namesFile(const std::string &line) {
  for (const char *mark : {".npy", ".png"})
    if (line.contains(mark))
      return true;
  std::size_t first = line.find_first_not_of(" \t\xEF\xBB\xBF");
  return first != std::string::npos && line.compare(first, 2, "so") == 0;
}

static void fuzz(std::string_view input) {
  static const SavedCall call{
      Module::parse({"main.tile", Text}).kernel("main"),
      {{"x", cli::makeRandom(DType::F32, {6, 4}, 0, "x")}}};
  auto ignore = [](std::string_view) {};
  Debugger debugger(call, ignore);
  cli::Console console(debugger, ignore);
  console.report(debugger.move(Debugger::Motion::Step));
  std::string script(input);
  std::ranges::replace(script, '\r', '\n');
  std::istringstream lines(script);
  for (std::string line; std::getline(lines, line);)
    if (line.starts_with('?'))
      console.complete(line.substr(1, 4),
                       line.substr(std::min<std::size_t>(5, line.size())));
    else if (!namesFile(line))
      attempt([&] { console.runScript(line); });
}
