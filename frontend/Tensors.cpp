#include "frontend/Tensors.h"

#include "dialect/Host.h"
#include "frontend/Coercions.h"
#include "frontend/Numbers.h"

using namespace mlir;

namespace attile::frontend {

static tile::ViewType viewType(Emitter &e, size_t rank, Element type) {
  if (rank > MaxRank)
    e.fail(Error::Kind::Value, "a tensor has at most {} axes, not {}", MaxRank,
           rank);
  return tile::ViewType::get(e.host().getContext(), rank, e.type(type));
}

static Tuple tupleOf(ArrayRef<Number> numbers) {
  return {{numbers.begin(), numbers.end()}};
}

/// Refuses extents that an i32 cannot index, and records that it has.
static void requireExtents(Emitter &e, MutableArrayRef<Number> extents,
                           const std::string &name) {
  Number allowed = true;
  for (const Number &extent : extents)
    allowed = apply(e, "&", allowed, isWithin(e, extent, {0, MaxIndex}));
  e.require(allowed,
            (Text{name + " has shape "} += show(tupleOf(extents))) +=
            ", but extents must be from 0 to " + std::to_string(MaxIndex));
  for (Number &extent : extents)
    extent.bounds = {std::max<int64_t>(extent.bounds.low, 0),
                     std::min(extent.bounds.high, MaxIndex)};
}

static SmallVector<Number> hostExtents(Emitter &e, const Object &shape) {
  SmallVector<Number> extents;
  for (const Object &item : itemsOf(shape)) {
    extents.push_back(asInteger(e, item, "an extent"));
    if (extents.back().onDevice())
      e.fail(Error::Kind::Source, "this extent must be known on the host");
  }
  return extents;
}

static TensorRef wholeTensor(Value base, Element type, ArrayRef<Number> extents,
                             bool writable) {
  Tensor tensor{type, writable, base, base};
  for (auto [axis, extent] : llvm::enumerate(extents)) {
    tensor.origin.emplace_back(0);
    tensor.axes.push_back({static_cast<int>(axis), extent});
    tensor.order.push_back(axis);
  }
  return std::make_shared<Tensor>(std::move(tensor));
}

TensorRef inputTensor(Emitter &e, unsigned position, StringRef name,
                      Element type, ArrayRef<int64_t> shape, bool writable) {
  Value input = host::InputOp::create(
      e.host(), e.location(), viewType(e, shape.size(), type), position, name);
  SmallVector<Number> extents;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    extents.push_back(Emitter::hostScalar(
        host::ExtentOp::create(e.host(), e.location(), e.type(Element::I64),
                               input, axis),
        size));
    extents.back().bounds.low = 0;
  }
  requireExtents(e, extents, name.str());
  return wholeTensor(input, type, extents, writable);
}

TensorRef allocate(Emitter &e, const Object &shape, Element type,
                   const std::optional<Number> &fill) {
  SmallVector<Number> extents = hostExtents(e, shape);
  tile::ViewType view = viewType(e, extents.size(), type);
  requireExtents(e, extents, "this tensor");
  // Counted in floats, which do not wrap.
  Number elements = 1.0;
  SmallVector<Value> values;
  for (const Number &extent : extents) {
    elements = apply(e, "*", elements, apply(e, "maximum", extent, 1));
    values.push_back(e.hostValue(extent));
  }
  if (extents.size() > 1)
    e.require(apply(e, "<", elements, 0x1p56),
              (Text{"a tensor of shape "} += show(tupleOf(extents))) +=
              " is too large");
  Value filler = fill ? e.hostValue(convert(e, *fill, type)) : Value();
  return wholeTensor(
      host::AllocOp::create(e.host(), e.location(), view, "", values, filler),
      type, extents, /*writable=*/true);
}

Tuple shapeOf(const Tensor &tensor) {
  Tuple shape;
  for (size_t axis : llvm::seq(tensor.rank()))
    shape.items.emplace_back(tensor.extent(axis));
  return shape;
}

/// Gives `tensor` the host view that its origin and `axes` describe.
static TensorRef hostView(Emitter &e, Tensor tensor,
                          std::vector<Tensor::Axis> axes) {
  tensor.axes = std::move(axes);
  tensor.order = llvm::to_vector(llvm::seq<unsigned>(tensor.axes.size()));
  SmallVector<Value> origin, extents, steps;
  SmallVector<int32_t> sources;
  for (const Number &index : tensor.origin)
    origin.push_back(e.hostValue(index));
  for (const Tensor::Axis &axis : tensor.axes) {
    sources.push_back(axis.source);
    extents.push_back(e.hostValue(axis.extent));
    steps.push_back(e.hostValue(axis.step));
  }
  tensor.host = host::ViewOp::create(
      e.host(), e.location(), viewType(e, tensor.rank(), tensor.type),
      tensor.base, origin, sources, extents, steps);
  return std::make_shared<Tensor>(std::move(tensor));
}

TensorRef permute(Emitter &e, const Tensor &tensor, ArrayRef<int32_t> order) {
  if (llvm::is_sorted(order))
    return std::make_shared<Tensor>(tensor);
  if (!e.inGrid()) {
    std::vector<Tensor::Axis> axes;
    for (int32_t axis : order)
      axes.push_back(tensor.axes[axis]);
    return hostView(e, tensor, axes);
  }
  auto view = std::make_shared<Tensor>(tensor);
  view->local = true;
  for (auto [axis, source] : llvm::enumerate(order))
    view->order[axis] = tensor.order[source];
  return view;
}

TensorRef broadcast(Emitter &e, const Tensor &tensor, const Object &shape) {
  SmallVector<Number> extents = hostExtents(e, shape);
  requireExtents(e, extents, "this view");
  if (e.inGrid())
    e.fail(Error::Kind::Source, "only the host part can broadcast a tensor");
  Text message{tensor.name() + " has shape "};
  (message += show(shapeOf(tensor))) += ", which does not broadcast to ";
  message += show(tupleOf(extents));
  e.require(tensor.rank() <= extents.size(), message);

  std::vector<Tensor::Axis> axes(extents.size() - tensor.rank());
  llvm::append_range(axes, tensor.axes);
  for (auto [index, axis, extent] : llvm::enumerate(axes, extents)) {
    if (index + tensor.rank() >= extents.size()) {
      Number same = apply(e, "==", axis.extent, extent);
      e.require(apply(e, "|", same, apply(e, "==", axis.extent, 1)), message);
      axis.step = where(e, same, axis.step, 0);
    }
    axis.extent = extent;
  }
  return hostView(e, tensor, axes);
}

TensorRef unflatten(Emitter &e, const Tensor &tensor, size_t axis,
                    const Object &sizes) {
  if (e.inGrid())
    e.fail(Error::Kind::Source, "only the host part can unflatten a tensor");
  SmallVector<Number> extents = hostExtents(e, sizes);
  requireExtents(e, extents, "this view");
  std::vector<Tensor::Axis> axes = tensor.axes;
  Tensor::Axis whole = axes[axis];
  axes.erase(axes.begin() + axis);
  Number product = 1;
  for (const Number &extent : llvm::reverse(extents)) {
    axes.insert(axes.begin() + axis,
                {whole.source, extent, apply(e, "*", whole.step, product)});
    product = apply(e, "minimum", apply(e, "*", product, extent), MaxIndex + 1);
  }
  Text message{llvm::formatv("axis {} of {} has extent ", axis, tensor.name())};
  (message += show(whole.extent)) += ", which does not split into ";
  e.require(apply(e, "==", product, whole.extent),
            message += show(tupleOf(extents)));
  return hostView(e, tensor, axes);
}

/// Refuses a host view unless `0 <= start <= stop <= extent`.
static void requireInside(Emitter &e, const Tensor &tensor,
                          const Tensor::Axis &axis, const Number &start,
                          const Number &stop, Text index) {
  Number inside = apply(e, ">=", start, 0);
  inside = apply(e, "&", inside, apply(e, "<=", start, stop));
  inside = apply(e, "&", inside, apply(e, "<=", stop, axis.extent));
  index += llvm::formatv(" is outside axis {} of {}, which has extent ",
                         &axis - tensor.axes.data(), tensor.name())
               .str();
  e.require(inside, index += show(axis.extent));
}

static TensorRef hostSubview(Emitter &e, const Tensor &tensor,
                             ArrayRef<Object> items) {
  Tensor view = tensor;
  std::vector<Tensor::Axis> axes;
  const Tensor::Axis *next = tensor.axes.data();
  for (const Object &item : items) {
    if (item.is<None>()) {
      axes.push_back({-1, 1});
      continue;
    }
    const Tensor::Axis &axis = *next++;
    Number start;
    if (const auto *slice = item.as<Slice>()) {
      start = slice->start.value_or(0);
      Number stop = slice->stop.value_or(axis.extent);
      Number step = slice->step.value_or(1);
      e.require(isWithin(e, step, {1, MaxIndex}),
                Text{"a view's step must be positive, not "} += show(step));
      if (slice->start || slice->stop)
        requireInside(e, tensor, axis, start, stop,
                      ((Text{"the slice "} += show(start)) += ":") +=
                      show(stop));
      Number length = apply(e, "-", stop, start);
      length =
          apply(e, "//", apply(e, "+", length, apply(e, "-", step, 1)), step);
      if (!length.isLiteral())
        length.bounds = {0, axis.extent.bounds.high};
      axes.push_back({axis.source, length, apply(e, "*", axis.step, step)});
    } else {
      if (item.is<Range>())
        e.fail(Error::Kind::Source, "tiles are loaded only inside a grid");
      start = asInteger(e, item, "an index");
      requireInside(e, tensor, axis, start, apply(e, "+", start, 1),
                    Text{"the index "} += show(start));
    }
    if (axis.source >= 0)
      view.origin[axis.source] = apply(e, "+", view.origin[axis.source],
                                       apply(e, "*", start, axis.step));
  }
  return hostView(e, view, axes);
}

TensorRef subview(Emitter &e, const Tensor &tensor, ArrayRef<Object> items) {
  if (!e.inGrid())
    return hostSubview(e, tensor, items);
  auto view = std::make_shared<Tensor>(tensor);
  view->local = true;
  view->order.clear();
  for (auto [item, index] : llvm::zip(items, tensor.order)) {
    const auto *slice = item.as<Slice>();
    if (items.size() > tensor.rank() || (slice && slice->step))
      e.fail(Error::Kind::Source,
             "only the host part can add axes to a view or give it steps");
    Tensor::Axis &axis = view->axes[index];
    if (!slice) {
      axis.fixed = asInteger(e, item, "an index");
      continue;
    }
    view->order.push_back(index);
    if (!slice->start && !slice->stop)
      continue;
    Number start = slice->start.value_or(0);
    Number stop = slice->stop.value_or(axis.extent);
    Value source = e.viewOf(*view);
    Value first = saturate(e, start, Element::I32).ir;
    view->sliced = e.create<tile::SliceOp>(source, index, first,
                                           saturate(e, stop, Element::I32).ir);
    if (start.onDevice() || stop.onDevice()) {
      int64_t longest = axis.extent.bounds.high;
      axis.extent = Number(
          e.create<tile::ExtentOp>(e.type(Element::I32), view->sliced, index)
              .getResult());
      axis.extent.weak = true;
      axis.extent.bounds = {0, longest};
    } else {
      axis.extent = apply(e, "maximum", apply(e, "-", stop, start), 0);
    }
  }
  return view;
}

} // namespace attile::frontend
