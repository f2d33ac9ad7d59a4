// `print` on a GPU, or in its schedule. The call runs a build that stores its
// lines (frontend/Tracing.h), and waits for it. So they come out whole, in the
// grid's order, and as the interpreter would show them.

#include "interpreter/Printing.h"
#include "api/debug/Inspection.h"
#include "api/debug/Replay.h"
#include "runtime/Format.h"
#include "runtime/Try.h"

namespace attile::debug {

using interpreter::EdgeShown;
using Words = std::span<const std::int64_t>;

/// Takes one value from `words`, or returns nothing if they end first.
static std::optional<Tensor> takeValue(Words &words,
                                       const frontend::TensorArgument &type) {
  DType dtype = *findDType(type.dtype);
  bool isFloat = interpreter::isFloat(dtype);
  Tensor value = Tensor::empty(isFloat ? DType::F32 : dtype, type.shape);
  bool abridged = value.elements() > interpreter::MostShown;
  for (std::int64_t i = 0, count = value.elements(); i < count; ++i) {
    bool isShown = true;
    for (int axis = 0; axis < value.rank && abridged; ++axis) {
      std::int64_t at = i / value.strides[axis] % value.shape[axis];
      isShown &= at < EdgeShown || at >= value.shape[axis] - EdgeShown;
    }
    if (!isShown)
      continue;
    if (words.empty())
      return std::nullopt;
    std::memcpy(static_cast<char *>(value.data) + i * sizeOf(value.dtype),
                words.data(), sizeOf(value.dtype));
    words = words.subspan(1);
  }
  return value;
}

/// Prints one grid point's lines. Returns false if they filled its words.
static bool printPoint(Words words,
                       std::span<const Tracing::Printing::Line> lines,
                       const std::function<void(std::string_view)> &print) {
  while (!words.empty() && words[0] != 0) {
    if (words[0] < 0 || words[0] > std::ssize(lines))
      return false;
    const Tracing::Printing::Line &line = lines[words[0] - 1];
    words = words.subspan(1);
    std::vector<Tensor> values;
    for (const frontend::TensorArgument &type : line.values)
      if (std::optional<Tensor> value = takeValue(words, type))
        values.push_back(*value);
      else
        return false;
    print(interpreter::format(
        line.format, std::vector<TensorView>(values.begin(), values.end())));
  }
  return !words.empty();
}

Expected<Results> runAndPrint(const Kernel &kernel, Binding binding,
                              const Placement &placement, CallOptions options) {
  Tracing tracing{.printing =
                      Tracing::Printing{interpreter::MostShown, EdgeShown}};
  ATTILE_ASSIGN(std::unique_ptr<Specialization> code,
                Specialization::create(kernel.function().parsed(),
                                       binding.forFrontend(),
                                       placement.processors, &tracing));
  Call call(binding, *code,
            Evaluation(code->plan(), binding.inputs, placement.processors));
  call.keepsWorkspaces = true;
  ATTILE_TRY(call.layOut());
  // The caller's workspace has no room for the logs.
  Tensor workspace = Tensor::empty(DType::I8, {call.results().workspaceBytes},
                                   binding.device, options.stream);
  options.workspace = workspace.data;
  Expected<> outcome = call.run(placement.gpu, placement.interpreted, options);
  // A failed check is when lines matter most. Only copies lose them.
  if (!outcome && ((placement.gpu && placement.interpreted) ||
                   (outcome.error().kind != ErrorKind::Value &&
                    outcome.error().kind != ErrorKind::Index)))
    return std::unexpected(outcome.error());

  auto print = [&](std::string_view line) {
    options.print ? options.print(line) : text::print("{}\n", line);
  };
  for (std::size_t i = 0; i < code->plan().allocations.size(); ++i) {
    if (code->plan().allocations[i].name != Tracing::Printing::Log ||
        !call.allocation(i).data)
      continue;
    Tensor log = call.allocation(i).to({}, options.stream);
    Words words(static_cast<std::int64_t *>(log.data), log.elements());
    std::int64_t share = words[0] - 1;
    bool isWhole = share != 0;
    for (words = words.subspan(1); share > 0 && share <= std::ssize(words);
         words = words.subspan(share))
      isWhole &= printPoint(words.first(share), tracing.printing->lines, print);
    if (!isWhole)
      print(
          text::format("attile: some lines were lost: in a grid of this size, "
                       "each point has room to print {} numbers",
                       share));
  }
  std::fflush(stdout);
  ATTILE_TRY(outcome);
  return call.results();
}

} // namespace attile::debug
