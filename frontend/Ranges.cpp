#include "frontend/Ranges.h"

#include "frontend/Numbers.h"

using namespace mlir;

namespace attile::frontend {

Number boundOf(Emitter &e, const Number &given) {
  Number bound = given;
  bound.valid = nullptr;
  if (!bound.onDevice())
    e.require(isWithin(e, bound, Indices),
              (Text{"the bound "} += show(bound)) +=
              " is beyond the limit of " + std::to_string(MaxIndex));
  bound = apply(e, "minimum", e.toDevice(bound), Indices.high);
  bound = convert(e, apply(e, "maximum", bound, Indices.low), Element::I32);
  bound.weak = true;
  return bound;
}

Range shift(Emitter &e, Range range, StringRef sign, const Number &offset) {
  Number amount = convertWeakly(e, offset, Element::I64);
  range.start = apply(e, sign, range.start, amount);
  range.stop = apply(e, sign, range.stop, amount);
  return range;
}

Number iota(Emitter &e, int64_t size) {
  Number result(e.create<tile::IotaOp>(e.type(Element::I32, size)).getResult());
  result.bounds = {0, size - 1};
  result.range = std::make_shared<Range>(Range{0, size, size});
  return result;
}

Number indexOf(Emitter &e, const Range &range) {
  Number start = boundOf(e, range.start), stop = boundOf(e, range.stop);
  Number index = iota(e, range.size);
  index.range = nullptr;
  index = apply(e, "+", index, start);
  if (index.bounds.high >= stop.bounds.low)
    index.valid = apply(e, "<", index, stop).ir;
  index.range = std::make_shared<Range>(range);
  return index;
}

static bool descends(const Steps &steps) { return steps.step.bounds.high < 0; }

Number countOf(Emitter &e, const Steps &steps) {
  Number stride =
      descends(steps) ? apply(e, "negative", steps.step) : steps.step;
  Number length = descends(steps) ? apply(e, "-", steps.start, steps.stop)
                                  : apply(e, "-", steps.stop, steps.start);
  length = apply(e, "maximum", length, 0);
  return apply(e, "//", apply(e, "+", length, apply(e, "-", stride, 1)),
               stride);
}

Steps toDevice(Emitter &e, Steps steps) {
  steps.start = boundOf(e, steps.start);
  steps.stop = boundOf(e, steps.stop);
  if (!steps.step.isLiteral())
    steps.step = boundOf(e, steps.step);
  return steps;
}

Object itemOf(Emitter &e, const Steps &steps, const Number &count,
              Value counter) {
  // Each value below lies between the two bounds, or between zero and their
  // distance. That is more than intervals can tell, so this says it directly.
  Interval ends = steps.start.bounds.hull(steps.stop.bounds);
  auto flags = ends.high - ends.low <= Interval::of(Element::I32).high
                   ? arith::IntegerOverflowFlags::nsw
                   : arith::IntegerOverflowFlags::none;
  Value value = counter;
  if (steps.reversed)
    value = e.create<arith::SubIOp>(apply(e, "-", count, 1).ir, value,
                                    arith::IntegerOverflowFlags::nsw);
  if (!steps.step.bounds.is(1))
    value = e.create<arith::MulIOp>(value, boundOf(e, steps.step).ir, flags);
  if (!steps.start.bounds.is(0))
    value = e.create<arith::AddIOp>(steps.start.ir, value, flags);

  Number item(value);
  item.weak = true;
  Interval first = steps.start.bounds, stop = steps.stop.bounds;
  item.bounds = descends(steps)
                    ? Interval{std::min(stop.low + 1, first.high), first.high}
                    : Interval{first.low, std::max(stop.high - 1, first.low)};
  if (!steps.tiles)
    return item;
  return Range{item, steps.stop, steps.step.integer};
}

} // namespace attile::frontend
