#include "frontend/Tiles.h"

#include "frontend/Coercions.h"
#include "frontend/Numbers.h"

using namespace mlir;

namespace attile::frontend {

Number transpose(Emitter &e, const Number &tile, ArrayRef<int32_t> order) {
  if (llvm::is_sorted(order))
    return tile;
  Shape shape;
  for (int32_t axis : order)
    shape.push_back(tile.shape()[axis]);
  Number result = moveElements(e, tile, shape, [&](Value value, Type type) {
    return e.builder.createOrFold<tile::TransposeOp>(e.location(), type, value,
                                                     order);
  });
  result.range = tile.range;
  return result;
}

SmallVector<int32_t> inverseOf(ArrayRef<int32_t> order) {
  SmallVector<int32_t> inverse(order.size());
  for (auto [position, axis] : llvm::enumerate(order))
    inverse[axis] = position;
  return inverse;
}

Number reshapeChecked(Emitter &e, const Number &tile, Shape shape) {
  int64_t elements = ShapedType::getNumElements(tile.shape());
  std::string wanted = describe(shape);
  if (int64_t *open = llvm::find(shape, -1); open != shape.end()) {
    *open = 1;
    e.type(tile.type, shape);
    *open = std::max<int64_t>(elements / ShapedType::getNumElements(shape), 1);
  }
  e.type(tile.type, shape);
  if (ShapedType::getNumElements(shape) != elements)
    e.fail(Error::Kind::Value, "cannot reshape {} to {}", describe(tile),
           wanted);
  return reshape(e, tile, shape);
}

Number subscript(Emitter &e, const Number &tile, const Object &index) {
  Shape offsets, steps, sizes, shape;
  bool whole = true;
  for (const Object &item :
       expandIndex(e, index, tile.shape().size(), describe(tile))) {
    if (item.is<None>()) {
      shape.push_back(1);
      continue;
    }
    int64_t length = tile.shape()[sizes.size()];
    Selection selected{0, 1, 1};
    if (const auto *slice = item.as<Slice>()) {
      selected = select(e, *slice, length);
      shape.push_back(selected.count);
    } else {
      selected.first = asPosition(e, item, length, describe(tile));
    }
    offsets.push_back(selected.first);
    steps.push_back(selected.step);
    sizes.push_back(selected.count);
    whole &= selected.count == length && selected.step == 1;
  }
  if (whole)
    return reshape(e, tile, shape);
  Number part = moveElements(
      e, tile, shape.empty() ? shape : sizes, [&](Value value, Type type) {
        return e.create<tile::ExtractOp>(type, value, offsets, steps)
            .getResult();
      });
  return reshape(e, part, shape);
}

Number concat(Emitter &e, ArrayRef<Number> parts, size_t axis) {
  Element type = promote(e, parts).type;
  Shape shape(parts[0].shape());
  int64_t total = 0;
  SmallVector<Value> values;
  for (const Number &part : parts) {
    if (part.shape().size() == shape.size())
      total += shape[axis] = part.shape()[axis];
    if (part.shape() != ArrayRef(shape))
      e.fail(Error::Kind::Value,
             "cannot join the shapes {} and {} along axis {}",
             describe(parts[0].shape()), describe(part.shape()), axis);
    values.push_back(convert(e, part, type).ir);
  }
  shape[axis] = total;
  Number result(
      e.create<tile::ConcatOp>(e.type(type, shape), values, axis).getResult());
  if (isInteger(type) && llvm::any_of(parts, [](const Number &part) {
        return static_cast<bool>(part.valid);
      })) {
    SmallVector<Number> masks;
    for (const Number &part : parts)
      masks.push_back(broadcast(e, validityOf(part), part.shape()));
    result.valid = concat(e, masks, axis).ir;
  }
  return result;
}

/// Narrow types are combined in 32 bits.
static Element accumulatorOf(Element type) {
  return isFloat(type) ? Element::F32 : std::max(type, Element::I32);
}

/// A sum keeps a 16-bit float's type, as in PyTorch, and nothing narrower.
static Element sumTypeOf(Element type) {
  return bitsOf(type) <= 8 ? accumulatorOf(type) : type;
}

Number reduce(Emitter &e, const Number &tile, tile::Reduction kind,
              std::optional<size_t> axis) {
  if (!tile.isTile())
    return tile;
  bool sums = kind == tile::Reduction::Sum;
  Element type = tile.type == Element::Bool && !sums ? Element::Bool
                                                     : accumulatorOf(tile.type);
  Value value = convert(e, tile, type).ir;
  Shape shape(tile.shape());
  while (!shape.empty()) {
    size_t removed = axis.value_or(shape.size() - 1);
    shape.erase(shape.begin() + removed);
    value = e.create<tile::ReduceOp>(e.type(type, shape), kind, value, removed);
    if (axis)
      break;
  }
  return convert(e, Number(value), sums ? sumTypeOf(tile.type) : tile.type);
}

Number cumsum(Emitter &e, const Number &tile, size_t axis) {
  Value source = convert(e, tile, accumulatorOf(tile.type)).ir;
  Value sums = e.create<tile::CumsumOp>(source.getType(), source, axis);
  return convert(e, Number(sums), sumTypeOf(tile.type));
}

Number dot(Emitter &e, const Number &a, const Number &b, bool tf32) {
  if (a.shape().size() != 2 || b.shape().size() != 2)
    e.fail(Error::Kind::Value, "a product needs two matrices, not {} and {}",
           describe(a), describe(b));
  if (a.shape()[1] != b.shape()[0])
    e.fail(Error::Kind::Value,
           "cannot multiply the shapes {} and {}: {} columns meet {} rows",
           describe(a.shape()), describe(b.shape()), a.shape()[1],
           b.shape()[0]);
  if (a.type != b.type || !isFloat(a.type))
    e.fail(
        Error::Kind::Type,
        "a product needs floats of one type, not {} and {}; convert with .to()",
        nameOf(a.type), nameOf(b.type));
  Type type = e.type(Element::F32, {a.shape()[0], b.shape()[1]});
  return Number(e.create<tile::DotOp>(type, a.ir, b.ir, Value(),
                                      tf32 && a.type == Element::F32)
                    .getResult());
}

/// The base-2 logarithm of the largest weight that `type` should hold.
static int limitOf(Element type) {
  if (type == Element::F8E4M3)
    return 8;
  return type == Element::F16 || type == Element::F8E5M2 ? 14 : 40;
}

SoftmaxStep softmaxStep(Emitter &e, Element type, const Number &scores,
                        const Number &shift, const Number &sum,
                        const std::optional<Number> &acc,
                        const std::optional<Number> &keep) {
  auto matrix = [&](const Number &tile, StringRef what) {
    if (tile.shape().size() != 2 || tile.shape()[0] != shift.shape()[0])
      e.fail(Error::Kind::Value, "{} must be a matrix of {} rows, not {}", what,
             shift.shape()[0], describe(tile));
    return convert(e, tile, Element::F32).ir;
  };
  if (keep && keep->type != Element::Bool)
    failExpected(e, *keep, "keep", "a tile of bool");
  Value logits = matrix(scores, "scores");
  Value carried = acc ? matrix(*acc, "acc") : Value();
  Value mask = keep && !keep->bounds.is(1)
                   ? broadcast(e, *keep, scores.shape()).ir
                   : Value();
  auto step = e.create<tile::SoftmaxStepOp>(
      logits.getType(), shift.ir.getType(), sum.ir.getType(),
      acc ? carried.getType() : Type(), logits, shift.ir, sum.ir, carried, mask,
      Value(), limitOf(type), /*rows=*/nullptr);
  SoftmaxStep result{Number(step.getWeights()), Number(step.getNewShift()),
                     Number(step.getNewSum())};
  if (acc)
    result.acc = Number(step.getNewAcc());
  return result;
}

} // namespace attile::frontend
