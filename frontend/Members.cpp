// Attributes and methods: a table for each kind of object.

#include "frontend/Coercions.h"
#include "frontend/Evaluator.h"
#include "frontend/Numbers.h"
#include "frontend/Ranges.h"
#include "frontend/Tensors.h"
#include "frontend/Tiles.h"

namespace attile::frontend {
using Values = ArrayRef<Object>;
using tile::Reduction;

namespace {
template <typename Self>
struct Member {
  StringRef name;
  /// Null for an attribute.
  const char *signature;
  Object (*body)(Evaluator &, const Self &, Values);
};
} // namespace

/// The items of `f(a, b)`, or of `f((a, b))`.
static Tuple spread(const Object &variadic) {
  const Tuple &items = *variadic.as<Tuple>();
  return items.items.size() == 1 ? Tuple{itemsOf(items.items[0])} : items;
}

static SmallVector<int32_t> asOrder(Emitter &e, const Object &axes,
                                    size_t rank) {
  SmallVector<int32_t> order;
  for (const Object &axis : spread(axes).items)
    order.push_back(asAxis(e, axis, rank));
  if (!std::ranges::is_permutation(order,
                                   llvm::to_vector(llvm::seq<int32_t>(rank))))
    e.fail(Error::Kind::Value, "{} does not name each of {} once",
           show(spread(axes)).render(), counted(rank, "axis", "axes"));
  return order;
}

static SmallVector<int32_t> reversedAxes(size_t rank) {
  return llvm::to_vector(llvm::reverse(llvm::seq<int32_t>(rank)));
}

static Object count(size_t value) {
  return Number(static_cast<int64_t>(value));
}

template <Reduction Kind, bool OfTruth = false>
static Object reduction(Evaluator &v, const Number &self, Values x) {
  Emitter &e = v.e;
  Shape kept(self.shape().size(), 1);
  std::optional<size_t> axis;
  if (!x[0].is<None>()) {
    axis = asAxis(e, x[0], kept.size());
    kept.assign(self.shape());
    kept[*axis] = 1;
  }
  Number result = reduce(e, OfTruth ? truth(e, self) : self, Kind, axis);
  return asFlag(e, x[1], "keepdims") ? reshape(e, result, kept) : result;
}

static Number asIndex(Emitter &e, const Number &self) {
  if (!isInteger(self.type))
    failExpected(e, self, "an index", "made of integers");
  return self;
}

static Object step(Evaluator &v, const Softmax &self, Values x) {
  Emitter &e = v.e;
  auto optional = [&](const Object &given, StringRef what) {
    return given.is<None>() ? std::nullopt
                            : std::optional(asNumber(e, given, what));
  };
  std::vector<Object> state = itemsOf(v.stateOf(self));
  Number scores = asTile(e, x[0], "scores");
  SoftmaxStep result = softmaxStep(
      e, self.type, scores, *state[0].as<Number>(), *state[1].as<Number>(),
      optional(x[1], "acc"), optional(x[2], "keep"));
  v.stateOf(self) = Tuple{{result.shift, result.sum}};
  return result.acc ? Tuple{{result.weights, *result.acc}}
                    : Object(result.weights);
}

static Object find(Evaluator &v, const Object &self, Values x) {
  for (auto [position, item] : llvm::enumerate(v.unroll(self)))
    if (asFlag(v.e, v.equal(item, x[0]), "the position of an item"))
      return count(position);
  v.e.fail(Error::Kind::Value, "{} is not in {}", show(x[0]).render(),
           show(self).render());
}

// clang-format off
static constexpr Member<Number> NumberMembers[] = {
    {"shape", nullptr, [](Evaluator &, const Number &self, Values) -> Object {
       Tuple shape;
       for (int64_t size : self.shape())
         shape.items.emplace_back(Number(size));
       return shape;
     }},
    {"ndim", nullptr, [](Evaluator &, const Number &self, Values) { return count(self.shape().size()); }},
    {"dtype", nullptr, [](Evaluator &, const Number &self, Values) -> Object {
       return self.weak && isInteger(self.type) ? Element::I64 : std::min(self.type, Element::F32);
     }},
    {"to", "dtype", [](Evaluator &v, const Number &self, Values x) -> Object {
       return convert(v.e, self, asElement(v.e, x[0], "dtype"));
     }},
    {"T", nullptr, [](Evaluator &v, const Number &self, Values) -> Object {
       return transpose(v.e, self, reversedAxes(self.shape().size()));
     }},
    {"permute", "*axes", [](Evaluator &v, const Number &self, Values x) -> Object {
       return transpose(v.e, self, asOrder(v.e, x[0], self.shape().size()));
     }},
    {"reshape", "*shape", [](Evaluator &v, const Number &self, Values x) -> Object {
       return reshapeChecked(v.e, self, asShape(v.e, spread(x[0])));
     }},
    {"sum", "axis? keepdims?", reduction<Reduction::Sum>},
    {"max", "axis? keepdims?", reduction<Reduction::Max>},
    {"min", "axis? keepdims?", reduction<Reduction::Min>},
    {"any", "axis? keepdims?", reduction<Reduction::Max, true>},
    {"all", "axis? keepdims?", reduction<Reduction::Min, true>},
    {"cumsum", "axis", [](Evaluator &v, const Number &self, Values x) -> Object {
       return cumsum(v.e, self, asAxis(v.e, x[0], self.shape().size()));
     }},
    {"only", "condition", [](Evaluator &v, const Number &self, Values x) -> Object {
       return only(v.e, asIndex(v.e, self), truth(v.e, asNumber(v.e, x[0], "the condition")));
     }},
    {"valid", nullptr, [](Evaluator &v, const Number &self, Values) -> Object {
       return broadcast(v.e, validityOf(asIndex(v.e, self)), self.shape());
     }},
};

static constexpr Member<TensorRef> TensorMembers[] = {
    {"shape", nullptr, [](Evaluator &, const TensorRef &self, Values) -> Object { return shapeOf(*self); }},
    {"ndim", nullptr, [](Evaluator &, const TensorRef &self, Values) { return count(self->rank()); }},
    {"dtype", nullptr, [](Evaluator &, const TensorRef &self, Values) -> Object { return self->type; }},
    {"T", nullptr, [](Evaluator &v, const TensorRef &self, Values) -> Object {
       return permute(v.e, *self, reversedAxes(self->rank()));
     }},
    {"permute", "*axes", [](Evaluator &v, const TensorRef &self, Values x) -> Object {
       return permute(v.e, *self, asOrder(v.e, x[0], self->rank()));
     }},
    {"unflatten", "axis sizes", [](Evaluator &v, const TensorRef &self, Values x) -> Object {
       return unflatten(v.e, *self, asAxis(v.e, x[0], self->rank()), x[1]);
     }},
};

static constexpr Member<Range> RangeMembers[] = {
    {"start", nullptr, [](Evaluator &, const Range &self, Values) -> Object { return self.start; }},
    {"stop", nullptr, [](Evaluator &, const Range &self, Values) -> Object { return self.stop; }},
    {"size", nullptr, [](Evaluator &, const Range &self, Values) { return count(self.size); }},
    {"index", nullptr, [](Evaluator &v, const Range &self, Values) -> Object { return indexOf(v.e, self); }},
    {"valid", nullptr, [](Evaluator &v, const Range &self, Values) -> Object {
       return broadcast(v.e, validityOf(indexOf(v.e, self)), self.size);
     }},
};

static constexpr Member<Softmax> SoftmaxMembers[] = {
    {"shift", nullptr, [](Evaluator &v, const Softmax &self, Values) { return itemsOf(v.stateOf(self))[0]; }},
    {"sum", nullptr, [](Evaluator &v, const Softmax &self, Values) { return itemsOf(v.stateOf(self))[1]; }},
    {"step", "scores acc? keep?", step},
    {"normalize", "acc", [](Evaluator &v, const Softmax &self, Values x) {
       return v.callPrelude("_normalize", {self, asTile(v.e, x[0], "acc")});
     }},
    {"lse", nullptr, [](Evaluator &v, const Softmax &self, Values) { return v.callPrelude("_lse", {self}); }},
};

static constexpr Member<Element> ElementMembers[] = {
    {"is_float", nullptr, [](Evaluator &, const Element &self, Values) -> Object { return Number(isFloat(self)); }},
    {"itemsize", nullptr, [](Evaluator &, const Element &self, Values) { return count((bitsOf(self) + 7) / 8); }},
};

static constexpr Member<Object> SequenceMembers[] = {{"index", "item", find}};
// clang-format on

/// Looks `name` up in `members`, and adds their names to `names`.
template <typename Self, size_t Count>
static std::optional<Object>
findMember(Evaluator &v, const Member<Self> (&members)[Count], const Self *self,
           StringRef name, std::vector<StringRef> &names) {
  if (!self)
    return std::nullopt;
  for (const Member<Self> &member : members) {
    names.push_back(member.name);
    if (member.name != name)
      continue;
    if (!member.signature)
      return member.body(v, *self, {});
    return native(member.name, member.signature,
                  [&member, self = *self](Evaluator &caller, Values x) {
                    return member.body(caller, self, x);
                  });
  }
  return std::nullopt;
}

Object Evaluator::member(const Object &object, StringRef name) {
  std::vector<StringRef> names;
  if (const auto *space = object.as<Namespace>()) {
    if (!space->frame) {
      if (std::optional<Object> builtin = findBuiltin(name))
        return *builtin;
      names = builtinNames();
    } else {
      for (const auto &[defined, value] : space->frame->variables) {
        if (defined == name)
          return value;
        names.push_back(defined);
      }
    }
  }
  if (const auto *tuple = object.as<Tuple>()) {
    for (auto [field, item] : llvm::zip(tuple->fields, tuple->items))
      if (field == name)
        return item;
    names = tuple->fields;
  }
  std::optional<Object> found;
  auto search = [&](const auto &members, const auto *self) {
    if (!found)
      found = findMember(*this, members, self, name, names);
  };
  search(NumberMembers, object.as<Number>());
  search(TensorMembers, object.as<TensorRef>());
  search(RangeMembers, object.as<Range>());
  search(SoftmaxMembers, object.as<Softmax>());
  search(ElementMembers, object.as<Element>());
  search(SequenceMembers,
         object.is<Tuple>() || object.is<Text>() ? &object : nullptr);
  if (found)
    return *found;
  bool ofTiles =
      object.is<TensorRef>() &&
      std::ranges::contains(NumberMembers, name, &Member<Number>::name);
  e.fail(object.is<None>() ? Error::Kind::Type : Error::Kind::Source,
         "{} has no '{}'{}", describe(object), name,
         ofTiles ? "; index it in a grid to load a tile"
                 : suggest(name, names));
}

void Evaluator::setMember(const Object &object, StringRef name,
                          const Object &value) {
  if (!object.is<Softmax>() || (name != "shift" && name != "sum"))
    e.fail(Error::Kind::Source, "the '{}' of {} cannot be assigned to", name,
           describe(object));
  Object &slot =
      std::get<Tuple>(stateOf(*object.as<Softmax>())).items[name == "sum"];
  slot = broadcast(e, convert(e, asNumber(e, value, name), Element::F32),
                   slot.as<Number>()->shape());
}

Softmax Evaluator::makeSoftmax(int64_t rows, Element type) {
  if (!isFloat(type))
    e.fail(Error::Kind::Type, "a Softmax's weights are floats, not {}",
           nameOf(type));
  mlir::Type vector = e.type(Element::F32, rows);
  cells.emplace_back(Tuple{{Number(e.constant(-HUGE_VAL, vector)),
                            Number(e.constant(0.0, vector))}});
  return {cells.size() - 1, type};
}

} // namespace attile::frontend
