#include "frontend/Coercions.h"

#include "frontend/Numbers.h"

using llvm::Twine;

namespace attile::frontend {

void failExpected(Emitter &e, const Object &object, const Twine &what,
                  StringRef wanted) {
  StringRef hint;
  if (wanted == "a number" || wanted == "a tile")
    hint = object.is<TensorRef>() ? "; index it in a grid to load a tile"
           : object.is<Range>()   ? "; its indices are its .index"
                                  : "";
  e.fail(Error::Kind::Type, "{} must be {}, not {}{}", what.str(), wanted,
         describe(object), hint);
}

Number asNumber(Emitter &e, const Object &object, const Twine &what) {
  if (!object.is<Number>())
    failExpected(e, object, what, "a number");
  return e.resolve(*object.as<Number>());
}

Number asTile(Emitter &e, const Object &object, const Twine &what) {
  if (!object.is<Number>() || !object.as<Number>()->isTile())
    failExpected(e, object, what, "a tile");
  return *object.as<Number>();
}

Number asInteger(Emitter &e, const Object &object, const Twine &what) {
  const auto *number = object.as<Number>();
  if (!number || number->isTile() || isFloat(number->type))
    failExpected(e, object, what, "an integer");
  return convertWeakly(e, *number, Element::I64);
}

static Number pinned(Emitter &e, const Number &number, const Twine &what) {
  if (number.onDevice())
    e.fail(Error::Kind::Source,
           "{} is compiled in, so it cannot vary inside a grid", what.str());
  return e.pin(number);
}

int64_t asConstant(Emitter &e, const Object &object, const Twine &what) {
  return pinned(e, asInteger(e, object, what), what).integer;
}

bool asFlag(Emitter &e, const Object &object, const Twine &what) {
  return !object.is<None>() &&
         pinned(e, truth(e, asNumber(e, object, what)), what).integer;
}

size_t asAxis(Emitter &e, const Object &object, size_t rank) {
  int64_t axis = asConstant(e, object, "an axis");
  auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count)
    e.fail(Error::Kind::Value, "there is no axis {} among {}", axis,
           counted(rank, "axis", "axes"));
  return axis < 0 ? axis + count : axis;
}

Element asElement(Emitter &e, const Object &object, const Twine &what) {
  if (!object.is<Element>())
    failExpected(e, object, what, "an element type such as f32");
  return *object.as<Element>();
}

TensorRef asTensor(Emitter &e, const Object &object, const Twine &what) {
  if (!object.is<TensorRef>())
    failExpected(e, object, what, "a tensor");
  return *object.as<TensorRef>();
}

std::vector<Object> itemsOf(const Object &object) {
  if (const auto *tuple = object.as<Tuple>())
    return tuple->items;
  return {object};
}

Shape asShape(Emitter &e, const Object &object) {
  Shape shape;
  for (const Object &size : itemsOf(object))
    shape.push_back(asConstant(e, size, "a tile's size"));
  return shape;
}

Selection select(Emitter &e, const Slice &slice, int64_t length) {
  int64_t step = slice.step ? asConstant(e, *slice.step, "a slice's step") : 1;
  if (step == 0)
    e.fail(Error::Kind::Value, "a slice's step cannot be zero");
  step = std::clamp(step, -length - 1, length + 1);
  int64_t low = step < 0 ? -1 : 0, high = low + length;
  auto bound = [&](const std::optional<Number> &given, int64_t omitted) {
    if (!given)
      return omitted;
    int64_t value = asConstant(e, *given, "this slice's bound");
    return std::clamp(value < 0 ? value + length : value, low, high);
  };
  int64_t first = bound(slice.start, step < 0 ? high : low);
  int64_t stop = bound(slice.stop, step < 0 ? low : high);
  return {first, step,
          std::max<int64_t>(llvm::divideCeilSigned(stop - first, step), 0)};
}

int64_t asPosition(Emitter &e, const Object &index, int64_t length,
                   const std::string &container) {
  int64_t position = asConstant(e, index, "an index into " + container);
  if (position < -length || position >= length)
    e.fail(Error::Kind::Value, "{} has no index {}", container, position);
  return position < 0 ? position + length : position;
}

std::vector<Object> expandIndex(Emitter &e, const Object &index, size_t rank,
                                const std::string &container) {
  std::vector<Object> items = itemsOf(index);
  size_t ellipses = std::ranges::count_if(items, &Object::is<Ellipsis>);
  size_t given =
      items.size() - ellipses - std::ranges::count_if(items, &Object::is<None>);
  if (ellipses > 1)
    e.fail(Error::Kind::Source, "an index may have only one '...'");
  if (given > rank)
    e.fail(Error::Kind::Value, "{} has {}, but this gives {}", container,
           counted(rank, "axis", "axes"), counted(given, "index", "indices"));
  auto omitted = std::ranges::find_if(items, &Object::is<Ellipsis>);
  items.insert(ellipses ? items.erase(omitted) : omitted, rank - given,
               Slice());
  return items;
}

} // namespace attile::frontend
