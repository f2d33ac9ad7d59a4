// The names that every kernel can use.

#include "frontend/Coercions.h"
#include "frontend/Derivatives.h"
#include "frontend/Evaluator.h"
#include "frontend/Modules.h"
#include "frontend/Numbers.h"
#include "frontend/Ranges.h"
#include "frontend/Tensors.h"
#include "frontend/Tiles.h"
#include "frontend/Tracer.h"

#include "llvm/ADT/StringExtras.h"

#include <numbers>

namespace attile::frontend {
using Values = ArrayRef<Object>;

namespace {
struct BuiltinFunction {
  StringRef name, signature;
  Object (*body)(Evaluator &, Values);
};
} // namespace

static void requireGrid(Emitter &e, StringRef function) {
  if (!e.inGrid())
    e.fail(Error::Kind::Source, "{}() works only inside a grid", function);
}

//===----------------------------------------------------------------------===//
// Grids and ranges
//===----------------------------------------------------------------------===//

static int64_t asTileSize(Emitter &e, const Object &object) {
  int64_t size = asConstant(e, object, "a tile's size");
  e.type(Element::I32, size);
  return size;
}

static Object makeGrid(Evaluator &v, Values x) {
  Tuple axes = *x[0].as<Tuple>();
  for (Object &axis : axes.items)
    if (!axis.is<Steps>() && !axis.is<Ragged>())
      axis = Steps{0, asInteger(v.e, axis, "a grid's extent"), 1};
  if (std::ranges::count_if(axes.items, &Object::is<Ragged>) > 1)
    v.e.fail(Error::Kind::Source, "a grid has at most one ragged axis");
  return Grid{axes};
}

static Object makeTiles(Evaluator &v, Values x) {
  // `tiles(stop, size)`, with the size given by position or by name.
  bool fromZero = x[1].is<None>() || x[2].is<None>();
  return Steps{fromZero ? 0 : asInteger(v.e, x[0], "the start"),
               asInteger(v.e, x[fromZero ? 0 : 1], "the stop"),
               asTileSize(v.e, x[x[2].is<None>() ? 1 : 2]), /*tiles=*/true};
}

static Object makeRange(Evaluator &v, Values x) {
  Emitter &e = v.e;
  Steps steps{0, asInteger(e, x[0], "a range's bound"), 1};
  if (!x[1].is<None>())
    steps.start =
        std::exchange(steps.stop, asInteger(e, x[1], "a range's bound"));
  if (x[2].is<None>())
    return steps;
  Number step = asInteger(e, x[2], "a range's step");
  if (step.onDevice()) {
    e.assertion(apply(e, ">", step, 0),
                Text{"a step that varies in a grid must be positive, not "} +=
                show(step));
    steps.step = apply(e, "maximum", step, 1);
    return steps;
  }
  e.require(apply(e, "!=", step, 0), {"a range's step cannot be zero"});
  steps.step = e.decide(apply(e, ">", step, 0)) ? apply(e, "maximum", step, 1)
                                                : apply(e, "minimum", step, -1);
  return steps;
}

static Object makeRagged(Evaluator &v, Values x) {
  TensorRef starts = asTensor(v.e, x[0], "the starts");
  if (starts->rank() != 1 || !isInteger(starts->type))
    failExpected(v.e, x[0], "the starts", "a vector of integers");
  return Ragged{starts, asTileSize(v.e, x[1])};
}

static Object reverse(Evaluator &v, Values x) {
  if (x[0].is<Steps>()) {
    Steps steps = *x[0].as<Steps>();
    steps.reversed = !steps.reversed;
    return steps;
  }
  Tuple tuple{v.unroll(x[0])};
  std::ranges::reverse(tuple.items);
  return tuple;
}

//===----------------------------------------------------------------------===//
// Making tiles and tensors
//===----------------------------------------------------------------------===//

/// A tensor in the host part, and a tile in a grid.
static Object filled(Emitter &e, const Object &shape, const Object &dtype,
                     const std::optional<Number> &fill) {
  Element type = !dtype.is<None>()       ? asElement(e, dtype, "dtype")
                 : !fill                 ? Element::F32
                 : !fill->weak           ? fill->type
                 : isInteger(fill->type) ? Element::I32
                                         : std::min(fill->type, Element::F32);
  if (!e.inGrid())
    return allocate(e, shape, type, fill);
  if (!fill)
    e.fail(Error::Kind::Source, "only the host part allocates tensors; a grid "
                                "makes tiles with zeros() or full()");
  Shape sizes = asShape(e, shape);
  if (fill->isLiteral() && isFloat(type))
    return Number(
        e.constant(convertWeakly(e, *fill, Element::F64), e.type(type, sizes)));
  return broadcast(e, convert(e, *fill, type), sizes);
}

static Object arange(Evaluator &v, Values x) {
  Emitter &e = v.e;
  requireGrid(e, "arange");
  Steps steps = *makeRange(v, x).as<Steps>();
  Number index = iota(e, asTileSize(e, countOf(e, steps)));
  if (!steps.step.bounds.is(1))
    index = apply(e, "*", index, steps.step);
  return apply(e, "+", index, steps.start);
}

template <bool Stacks>
static Object joinTiles(Evaluator &v, Values x) {
  Emitter &e = v.e;
  SmallVector<Number> parts;
  for (const Object &item : v.unroll(x[0]))
    parts.push_back(Stacks ? asNumber(e, item, "what is stacked")
                           : asTile(e, item, "what is joined"));
  if (parts.empty())
    e.fail(Error::Kind::Value, "there are no tiles to join");
  Shape shape(parts[0].shape());
  size_t axis = x[1].is<None>() ? 0 : asAxis(e, x[1], shape.size() + Stacks);
  if (!Stacks)
    return concat(e, parts, axis);
  Shape taller = shape;
  taller.insert(taller.begin() + axis, 1);
  for (Number &part : parts) {
    if (part.shape() != ArrayRef(shape))
      e.fail(Error::Kind::Value, "cannot stack the shapes {} and {}",
             describe(shape), describe(part.shape()));
    part = reshape(e, part, taller);
  }
  return concat(e, parts, axis);
}

static Object broadcastTo(Evaluator &v, Values x) {
  if (const auto *tensor = x[0].as<TensorRef>())
    return broadcast(v.e, **tensor, x[1]);
  Number number = asNumber(v.e, x[0], "what is broadcast");
  return broadcast(v.e, number, asShape(v.e, x[1]));
}

//===----------------------------------------------------------------------===//
// The rest
//===----------------------------------------------------------------------===//

static Object hidden(Evaluator &v, Values x) {
  Number keep = asNumber(v.e, x[0], "keep");
  if (keep.type != Element::Bool)
    failExpected(v.e, keep, "keep", "a tile of bool");
  if (!keep.isTile())
    return apply(v.e, "~", keep);
  return Number(
      v.e.create<tile::HiddenOp>(v.e.type(Element::Bool), keep.ir).getResult());
}

static Object print(Evaluator &v, Values x) {
  requireGrid(v.e, "print");
  Text line;
  llvm::ListSeparator space(" ");
  for (const Object &item : x[0].as<Tuple>()->items)
    (line += space) += show(item);
  if (v.tracer && v.tracer->print(line))
    return None();
  SmallVector<mlir::Value> values;
  for (const auto &[offset, value] : line.holes)
    values.push_back(v.e.toDevice(value).ir);
  v.e.create<tile::PrintOp>(line.format(), values);
  return None();
}

template <bool Largest>
static Object extreme(Evaluator &v, Values x) {
  std::vector<Object> items = x[0].as<Tuple>()->items;
  if (items.size() == 1)
    items = v.unroll(items[0]);
  if (items.empty())
    v.e.fail(Error::Kind::Value, "there are no values to compare");
  Number best = asNumber(v.e, items[0], "what is compared");
  for (const Object &item : llvm::drop_begin(items))
    best = apply(v.e, Largest ? "maximum" : "minimum", best,
                 asNumber(v.e, item, "what is compared"));
  return best;
}

static Object zip(Evaluator &v, Values x) {
  std::vector<Object> rows;
  for (auto [index, iterable] : llvm::enumerate(x[0].as<Tuple>()->items)) {
    std::vector<Object> column = v.unroll(iterable);
    if (index == 0 || column.size() < rows.size())
      rows.resize(column.size(), Tuple());
    for (auto [row, item] : llvm::zip(rows, column))
      std::get<Tuple>(row).items.push_back(item);
  }
  return Tuple{rows};
}

static Object length(Evaluator &v, Values x) {
  if (const auto *range = x[0].as<Range>())
    return Number(range->size);
  if (const auto *steps = x[0].as<Steps>())
    return countOf(v.e, *steps);
  if (!x[0].is<TensorRef>() && !x[0].is<Number>())
    return Number(static_cast<int64_t>(v.unroll(x[0]).size()));
  Tuple shape = *v.member(x[0], "shape").as<Tuple>();
  if (shape.items.empty())
    v.e.fail(Error::Kind::Type, "{} has no length", describe(x[0]));
  return shape.items[0];
}

/// `record(other, a=1)` has the fields of `other`, and `a`.
static Object makeRecord(Evaluator &v, Arguments arguments) {
  Variables fields;
  for (const Object &other : arguments.positional) {
    const auto *tuple = other.as<Tuple>();
    if (!tuple || tuple->fields.size() != tuple->items.size())
      failExpected(v.e, other, "what a record extends", "a record");
    for (auto [name, value] : llvm::zip(tuple->fields, tuple->items))
      fields[name] = value;
  }
  for (auto &[name, value] : arguments.keywords) {
    v.e.name(value, name);
    fields[name] = std::move(value);
  }
  Tuple record;
  for (auto &[name, value] : fields) {
    record.fields.push_back(name);
    record.items.push_back(std::move(value));
  }
  return record;
}

static Object compileIn(Evaluator &v, Values x) {
  return mapNumbers(x[0], [&](const Number &number) {
    if (number.onDevice())
      v.e.fail(Error::Kind::Source,
               "const() needs a host scalar, but this varies inside the grid");
    return v.e.pin(number);
  });
}

// clang-format off
static constexpr BuiltinFunction Functions[] = {
    {"grid", "*extents", makeGrid},
    {"tiles", "start stop? size?", makeTiles},
    {"range", "start stop? step?", makeRange},
    {"ragged", "starts size", makeRagged},
    {"reversed", "items", reverse},
    {"span", "start size stop?", [](Evaluator &v, Values x) -> Object {
       Range range{asInteger(v.e, x[0], "the start"), 0, asTileSize(v.e, x[1])};
       range.stop = x[2].is<None>() ? apply(v.e, "+", range.start, range.size)
                                    : asInteger(v.e, x[2], "the stop");
       return range;
     }},
    {"const", "x", compileIn},
    {"processors", "", [](Evaluator &v, Values) -> Object { return v.e.processors(); }},
    {"for_gpu", "", [](Evaluator &v, Values) -> Object { return v.e.isForGpu(); }},

    {"empty", "shape dtype?", [](Evaluator &v, Values x) { return filled(v.e, x[0], x[1], {}); }},
    {"zeros", "shape dtype?", [](Evaluator &v, Values x) { return filled(v.e, x[0], x[1], 0.0); }},
    {"full", "shape fill_value dtype?", [](Evaluator &v, Values x) {
       return filled(v.e, x[0], x[2], asNumber(v.e, x[1], "fill_value"));
     }},
    {"arange", "start stop? step?", arange},
    {"concat", "tiles axis?", joinTiles<false>},
    {"stack", "tiles axis?", joinTiles<true>},
    {"broadcast_to", "x shape", broadcastTo},

    {"where", "condition x y", [](Evaluator &v, Values x) -> Object {
       Number condition = asNumber(v.e, x[0], "the condition");
       Number first = asNumber(v.e, x[1], "a choice");
       return where(v.e, condition, first, asNumber(v.e, x[2], "a choice"));
     }},
    {"min", "*values", extreme<false>},
    {"max", "*values", extreme<true>},
    {"int", "x", [](Evaluator &v, Values x) -> Object {
       return convertWeakly(v.e, asNumber(v.e, x[0], "what is converted"), Element::I64);
     }},
    {"float", "x", [](Evaluator &v, Values x) -> Object {
       if (double value = 0; x[0].is<Text>() && llvm::to_float(x[0].as<Text>()->literal, value))
         return Number(value);
       return convertWeakly(v.e, asNumber(v.e, x[0], "what is converted"), Element::F64);
     }},
    {"dot", "a b tf32?", [](Evaluator &v, Values x) -> Object {
       Number a = asTile(v.e, x[0], "a factor"), b = asTile(v.e, x[1], "a factor");
       return dot(v.e, a, b, asFlag(v.e, x[2], "tf32"));
     }},
    {"atomic_add", "tensor index tile", [](Evaluator &v, Values x) -> Object {
       TensorRef tensor = asTensor(v.e, x[0], "what is added to");
       write(v.e, *tensor, x[1], asNumber(v.e, x[2], "what is added"), /*add=*/true);
       return None();
     }},
    {"Softmax", "rows dtype?", [](Evaluator &v, Values x) -> Object {
       requireGrid(v.e, "Softmax");
       int64_t rows = asTileSize(v.e, x[0]);
       return v.makeSoftmax(rows, x[1].is<None>() ? Element::F32 : asElement(v.e, x[1], "dtype"));
     }},
    {"hidden", "keep", hidden},
    {"vjp", "f x *rest", [](Evaluator &v, Values x) {
       requireGrid(v.e, "vjp");
       return vjp(v, x[0], asNumber(v.e, x[1], "x"), x[2].as<Tuple>()->items);
     }},

    {"print", "*values", print},
    {"breakpoint", "", [](Evaluator &v, Values) -> Object {
       requireGrid(v.e, "breakpoint");
       v.e.create<tile::BreakpointOp>();
       return None();
     }},

    {"len", "items", length},
    {"tuple", "items", [](Evaluator &v, Values x) -> Object { return Tuple{v.unroll(x[0])}; }},
    {"zip", "*items", zip},
    {"arguments", "", [](Evaluator &v, Values) -> Object { return v.currentArguments(); }},
    {"is_tensor", "x", [](Evaluator &, Values x) -> Object { return Number(x[0].is<TensorRef>()); }},
    {"is_tuple", "x", [](Evaluator &, Values x) -> Object { return Number(x[0].is<Tuple>()); }},
};
// clang-format on

static constexpr std::pair<StringRef, double> Constants[] = {
    {"inf", HUGE_VAL}, {"nan", NAN}, {"pi", std::numbers::pi}};

/// Names that only imports, annotations and decorators use.
static constexpr StringRef Markers[] = {"Any",      "Const",  "InOut",
                                        "Tensor",   "kernel", "function",
                                        "language", "math"};

static bool isFunction(const Elementwise &op) {
  return llvm::isAlpha(op.name[0]);
}

std::optional<Object> Evaluator::findBuiltin(StringRef name) {
  if (std::optional<Element> type = findElement(name))
    return *type;
  for (const BuiltinFunction &function : Functions)
    if (function.name == name)
      return native(function.name, function.signature, function.body);
  for (const Elementwise &op : elementwiseOperations())
    if (op.name == name && isFunction(op))
      return native(op.name, op.arity == 1 ? "x" : "x y",
                    [&op](Evaluator &v, Values x) {
                      SmallVector<Number> operands;
                      for (const Object &item : x)
                        operands.push_back(
                            asNumber(v.e, item, "the argument of " + op.name));
                      return apply(v.e, op.name, operands);
                    });
  for (auto [constant, value] : Constants)
    if (constant == name)
      return Number(value);
  if (name == "record")
    return std::make_shared<const Callable>(Callable{.native = makeRecord});
  if (llvm::is_contained(Markers, name))
    return Namespace();
  Variables &written = frameOf(prelude()).variables;
  if (auto found = written.find(name);
      found != written.end() && !name.starts_with("_"))
    return found->second;
  return std::nullopt;
}

std::vector<StringRef> Evaluator::builtinNames() {
  std::vector<StringRef> names{"record"};
  for (int type : llvm::seq(static_cast<int>(Element::F64)))
    names.push_back(nameOf(static_cast<Element>(type)));
  for (const BuiltinFunction &function : Functions)
    names.push_back(function.name);
  for (const Elementwise &op : elementwiseOperations())
    if (isFunction(op))
      names.push_back(op.name);
  llvm::append_range(names, llvm::make_first_range(Constants));
  llvm::append_range(names, Markers);
  for (const auto &[name, value] : frameOf(prelude()).variables)
    if (!name.starts_with("_"))
      names.push_back(name);
  return names;
}

} // namespace attile::frontend
