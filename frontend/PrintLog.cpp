// Turns `print` into stores, for a GPU. Tracing.h describes what they leave.

#include "dialect/Host.h"
#include "frontend/Numbers.h"
#include "frontend/Tensors.h"
#include "frontend/Tracer.h"

using namespace mlir;

namespace attile::frontend {

static constexpr int64_t LogWords = int64_t{1} << 22;

static constexpr const char *Append =
    R"(def append(log, point, points, used, values, most, edge):
    room = (len(log) - 1) // points
    log[0] = room + 1
    for x, count in values:
        index, size = used, 1
        for axis in tuple(reversed(range(x.ndim))):
            n = x.shape[axis]
            i = arange(n).reshape(n, *(1,) * (x.ndim - 1 - axis))
            if count > most and n > 2 * edge:
                i, n = where(i < edge, i, i - n + 2 * edge).only((i < edge) | (i >= n - edge)), 2 * edge
            index, size = index + i * size, size * n
        log[(1 + point * room + index).only(index < room)] = x
        used = minimum(used + size, room).to(i32)
    return used
)";

void Tracer::beginGrid(tile::GridOp op) {
  if (!tracing.printing)
    return;
  grid = op;
  log = nullptr;
  usedCell = evaluator.cells.size();
  evaluator.cells.emplace_back(Number(e.constant(0, e.type(Element::I32))));
}

bool Tracer::print(const Text &text) {
  if (!tracing.printing)
    return false;
  if (!log) {
    // In a grid, `allocate` would make its filler a value of the device.
    Value zero = e.hostValue(0);
    log = allocate(e, Number(LogWords), Element::I64, std::nullopt);
    log->base.getDefiningOp<host::AllocOp>().getFillMutable().assign(zero);
    e.name(log, Tracing::Printing::Log);
  }
  auto &[most, edge, lines] = *tracing.printing;
  Tracing::Printing::Line &line =
      lines.emplace_back(Tracing::Printing::Line{text.format()});
  Tuple values{
      {Tuple{{Number(static_cast<int64_t>(lines.size())), Number(1)}}}};
  for (const auto &[offset, given] : text.holes) {
    Number value = e.toDevice(given);
    line.values.push_back({nameOf(value.type).str(), value.shape().vec()});
    if (isFloat(value.type))
      value =
          Number(e.create<arith::BitcastOp>(e.type(Element::I32, value.shape()),
                                            convert(e, value, Element::F32).ir)
                     .getResult());
    values.items.emplace_back(
        Tuple{{value, Number(llvm::product_of(value.shape()))}});
  }

  Number point = 0, points = 1;
  for (auto [index, extent] :
       llvm::zip(grid.getBody()->getArguments(), grid.getExtents())) {
    point = apply(e, "+", apply(e, "*", point, Number(Value(extent))),
                  Number(Value(index)));
    points = apply(e, "*", points, Number(Value(extent)));
  }
  static const Function appender = *parseFunction({"<print>", Append});
  Object used = evaluator.call(evaluator.load(appender),
                               {{log, point, points, evaluator.cells[usedCell],
                                 values, Number(most), Number(edge)}});
  evaluator.cells[usedCell] = used;
  return true;
}

} // namespace attile::frontend
