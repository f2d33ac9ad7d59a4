// Turns a `for` over a grid into a launch.

#include "frontend/Evaluator.h"
#include "frontend/Numbers.h"
#include "frontend/Ranges.h"
#include "frontend/Summaries.h"
#include "frontend/Tracer.h"

using namespace mlir;

namespace attile::frontend {

static constexpr int64_t MaxPoints = std::numeric_limits<int32_t>::max();

/// The product of the extents that the host knows, which must be a valid size.
static Number countPoints(Emitter &e, ArrayRef<Object> axes) {
  Number points = 1;
  Tuple extents;
  for (const Object &axis : axes) {
    if (const auto *steps = axis.as<Steps>()) {
      Number count = countOf(e, *steps);
      extents.items.emplace_back(count);
      count = apply(e, "minimum", count, MaxPoints + 1);
      points = apply(e, "minimum", apply(e, "*", points, count), MaxPoints + 1);
    }
  }
  e.require(apply(e, "<=", points, MaxPoints),
            (Text{"a grid of "} += show(extents)) +=
            " has too many points; the limit is " + std::to_string(MaxPoints));
  return points;
}

void Evaluator::launch(const Statement &node, const Grid &grid) {
  if (e.inGrid())
    e.fail(Error::Kind::Source, "a grid cannot start inside another");
  std::vector<Object> axes = grid.axes.items;
  if (axes.empty())
    axes.emplace_back(Steps{0, 1, 1});
  Number points = countPoints(e, axes);

  // A ragged axis takes an earlier launch, which numbers the sequences' tiles.
  std::optional<Object> numbering;
  for (const Object &axis : axes)
    if (const auto *ragged = axis.as<Ragged>())
      numbering =
          callPrelude("_number_tiles", {ragged->starts, Number(ragged->size)});

  e.beginLaunch(kernel);
  SmallVector<Number> counts;
  SmallVector<Value> extents;
  for (Object &axis : axes) {
    Number count;
    if (const auto *steps = axis.as<Steps>()) {
      axis = toDevice(e, *steps);
      count = countOf(e, *axis.as<Steps>());
    } else {
      count = *callPrelude("_count_tiles", {*numbering, points}).as<Number>();
    }
    counts.push_back(saturate(e, count, Element::I32));
    extents.push_back(counts.back().ir);
  }
  auto op = e.create<tile::GridOp>(extents);
  Block *body = op.getBody();
  e.builder.setInsertionPointToEnd(body);

  Tuple point;
  for (auto [axis, count, index] :
       llvm::zip(axes, counts, body->getArguments())) {
    if (const auto *ragged = axis.as<Ragged>())
      point.items.push_back(callPrelude(
          "_find_tile", {ragged->starts, *numbering, Number(ragged->size),
                         Number(Value(index))}));
    else
      point.items.push_back(itemOf(e, *axis.as<Steps>(), count, index));
  }
  const Expression &target = node.expressions[0];
  bool bare = axes.size() == 1 && (target.kind != Expression::Kind::Tuple ||
                                   target.operands.size() != 1);
  State before = state();
  if (tracer)
    tracer->beginGrid(op);
  {
    Object item = bare ? point.items[0] : point;
    Tracer::Iteration iteration(tracer, target, item);
    assign(target, item);
    run(node.body);
  }
  if (!exited(Broke).bounds.is(0) || !exited(Returned).bounds.is(0))
    e.fail(Error::Kind::Source, "a grid's points run in parallel, so none can "
                                "break or return; 'continue' ends one");
  leave(before, llvm::formatv("is set inside the grid on line {}; only tensors "
                              "carry values out of a grid",
                              e.site.position.line));

  Summaries summaries(*this);
  summaries.boundLoads(op);
  Operation *call =
      e.endLaunch(numbering ? std::nullopt : std::optional(points));
  OpBuilder::InsertionGuard guard(e.host());
  e.host().setInsertionPoint(call);
  summaries.launch();
}

} // namespace attile::frontend
