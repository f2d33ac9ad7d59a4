// Loads and stores.
//
// An index is first sorted into one entry for each axis of the launch's view.
// If each entry is a scalar or a range, the access is a box. A tile of indices
// counts as a range if it is one's `.index`, so `bias[i[:, None], j[None, :]]`
// is a box too. Anything else gathers or scatters.

#include "frontend/Coercions.h"
#include "frontend/Numbers.h"
#include "frontend/Ranges.h"
#include "frontend/Tensors.h"
#include "frontend/Tiles.h"

using namespace mlir;

namespace attile::frontend {
namespace {
class Access {
public:
  Access(Emitter &e, const Tensor &tensor, ArrayRef<Object> items);
  Number load();
  void store(const Number &value, bool add);

private:
  /// The index of one axis of the view: a range, or else `index`.
  struct Entry {
    std::optional<Range> range;
    Number index;
    /// Where its axes lie among the tile's; for a tile, its last one.
    size_t position = 0;
  };
  struct Box {
    SmallVector<Value> indices, stops;
    SmallVector<int32_t> axes;
    Shape shape;
    /// The box's axes, in the order in which the tile has them.
    SmallVector<int32_t> order;
  };

  Range rangeOf(const Slice &slice, const Tensor::Axis &axis);
  void recogniseRanges();
  bool isBox() const;
  Box box();
  /// An entry's indices, with the tile's rank.
  Number placed(const Entry &entry);
  Number validity();
  SmallVector<Value> indexTiles(ArrayRef<int64_t> spread);

  Emitter &e;
  const Tensor &tensor;
  std::vector<Entry> entries;
  /// Of the tile.
  Shape shape;
};
} // namespace

Range Access::rangeOf(const Slice &slice, const Tensor::Axis &axis) {
  if (slice.step)
    e.fail(Error::Kind::Source, "a load or a store takes no step; slice the "
                                "tile, or make the view in the host part");
  Number start = slice.start.value_or(0);
  Number stop = slice.stop.value_or(axis.extent);
  if (start.onDevice() || stop.onDevice())
    e.fail(Error::Kind::Source,
           "a tile's size is compiled in, but this slice of {} varies inside "
           "the grid; index it with tiles(...) or span(...)",
           tensor.name());
  int64_t size = e.pin(apply(e, "-", stop, start)).integer;
  return {start, apply(e, "+", start, size), size};
}

Access::Access(Emitter &e, const Tensor &tensor, ArrayRef<Object> items)
    : e(e), tensor(tensor) {
  for (const Tensor::Axis &axis : tensor.axes)
    entries.push_back({std::nullopt, axis.fixed.value_or(0)});

  // As in NumPy, index tiles broadcast together. Their axes take their place if
  // they are adjacent, and otherwise come first.
  SmallVector<Number> tiles;
  size_t tilesAt = 0;
  const unsigned *axis = tensor.order.begin();
  for (const Object &item : items) {
    if (item.is<None>()) {
      shape.push_back(1);
      continue;
    }
    Entry &entry = entries[*axis];
    const auto *number = item.as<Number>();
    if (const auto *slice = item.as<Slice>())
      entry.range = rangeOf(*slice, tensor.axes[*axis]);
    else if (item.is<Range>())
      entry.range = *item.as<Range>();
    else if (number && isInteger(number->type))
      entry.index = *number;
    else
      failExpected(e, item, "an index", "an integer, a range or a slice");
    ++axis;
    if (entry.range) {
      entry.position = shape.size();
      shape.push_back(entry.range->size);
    } else if (entry.index.isTile()) {
      tilesAt = tiles.empty() || tilesAt == shape.size() ? shape.size() : 0;
      tiles.push_back(entry.index);
    }
  }
  Shape spread = broadcastShape(e, tiles);
  shape.insert(shape.begin() + tilesAt, spread.begin(), spread.end());
  for (Entry &entry : entries) {
    if (entry.index.isTile())
      entry.position = tilesAt + spread.size() - 1;
    else if (entry.position >= tilesAt)
      entry.position += spread.size();
  }
  e.type(tensor.type, shape);
  recogniseRanges();
}

void Access::recogniseRanges() {
  llvm::SmallDenseSet<size_t> taken;
  for (Entry &entry : entries) {
    if (!entry.index.range)
      continue;
    auto sizes = llvm::reverse(entry.index.shape());
    size_t position =
        entry.position -
        (llvm::find(sizes, entry.index.range->size) - sizes.begin());
    if (taken.insert(position).second)
      entry = {*entry.index.range, 0, position};
  }
}

bool Access::isBox() const {
  return llvm::none_of(entries, [&](const Entry &entry) {
    return entry.index.isTile() ||
           (entry.index.valid && !llvm::any_of(entries, [](const Entry &other) {
              return other.range.has_value();
            }));
  });
}

Access::Box Access::box() {
  Box box;
  Number valid = true;
  for (const Entry &entry : entries)
    valid = apply(e, "&", valid, validityOf(entry.index));
  for (auto [axis, entry] : llvm::enumerate(entries)) {
    if (!entry.range) {
      box.indices.push_back(saturate(e, entry.index, Element::I32).ir);
      continue;
    }
    // A scalar that is not valid empties the first range, and so the box.
    Number start = boundOf(e, entry.range->start);
    box.indices.push_back(start.ir);
    box.stops.push_back(where(e, std::exchange(valid, true),
                              boundOf(e, entry.range->stop), start)
                            .ir);
    box.order.push_back(box.axes.size());
    box.axes.push_back(axis);
    box.shape.push_back(entry.range->size);
  }
  llvm::sort(box.order, [&](int32_t a, int32_t b) {
    return entries[box.axes[a]].position < entries[box.axes[b]].position;
  });
  return box;
}

Number Access::placed(const Entry &entry) {
  Number index = entry.range ? indexOf(e, *entry.range) : entry.index;
  if (!index.isTile())
    return index;
  Shape sizes(shape.size(), 1);
  llvm::copy(index.shape(),
             sizes.begin() + entry.position + 1 - index.shape().size());
  return reshape(e, index, sizes);
}

Number Access::validity() {
  Number valid = true;
  for (const Entry &entry : entries)
    valid = apply(e, "&", valid, validityOf(placed(entry)));
  return valid;
}

SmallVector<Value> Access::indexTiles(ArrayRef<int64_t> spread) {
  SmallVector<Value> indices;
  for (const Entry &entry : entries)
    indices.push_back(
        broadcast(e, saturate(e, placed(entry), Element::I32), spread).ir);
  return indices;
}

Number Access::load() {
  Value view = e.viewOf(tensor);
  Number result;
  if (isBox()) {
    Box b = box();
    result = Number(e.create<tile::LoadOp>(e.type(tensor.type, b.shape), view,
                                           b.indices, b.stops, b.axes)
                        .getResult());
    result = transpose(e, result, b.order);
  } else {
    Shape spread = shape.empty() ? Shape{1} : shape;
    SmallVector<Value> indices = indexTiles(spread);
    result = Number(
        e.create<tile::GatherOp>(e.type(tensor.type, spread), view,
                                 broadcast(e, validity(), spread).ir, indices)
            .getResult());
  }
  result = reshape(e, result, shape);
  return isInteger(result.type) ? only(e, result, validity()) : result;
}

void Access::store(const Number &given, bool add) {
  Value view = e.viewOf(tensor);
  bool fits = given.shape().size() <= shape.size();
  for (auto [size, room] :
       llvm::zip(llvm::reverse(given.shape()), llvm::reverse(shape)))
    fits &= size == room || size == 1;
  if (!fits)
    e.fail(Error::Kind::Value, "cannot store {} in {} of {}", describe(given),
           shape.empty() ? "one element" : "a " + describe(shape) + " box",
           tensor.name());
  Number value = broadcast(e, convert(e, given, tensor.type), shape);
  if (!isBox()) {
    Shape spread = shape.empty() ? Shape{1} : shape;
    SmallVector<Value> indices = indexTiles(spread);
    Value valid = broadcast(e, validity(), spread).ir;
    e.create<tile::ScatterOp>(reshape(e, value, spread).ir, view, valid,
                              indices, add);
    return;
  }
  Box b = box();
  Shape sizes;
  for (int32_t axis : b.order)
    sizes.push_back(b.shape[axis]);
  e.create<tile::StoreOp>(
      transpose(e, reshape(e, value, sizes), inverseOf(b.order)).ir, view,
      b.indices, b.stops, b.axes, add);
}

/// In a grid, a slice with bounds selects a view, unless ranges or index tiles
/// show that a tile is meant.
static bool selectsView(ArrayRef<Object> items) {
  bool bounded = false;
  for (const Object &item : items) {
    if (item.is<Range>() || (item.is<Number>() && item.as<Number>()->isTile()))
      return false;
    if (const auto *slice = item.as<Slice>())
      bounded |= slice->start || slice->stop;
  }
  return bounded;
}

Object read(Emitter &e, const Tensor &tensor, const Object &index) {
  std::vector<Object> items =
      expandIndex(e, index, tensor.rank(), tensor.name());
  if (!e.inGrid() || selectsView(items))
    return subview(e, tensor, items);
  return Access(e, tensor, items).load();
}

void requireWritable(Emitter &e, const Tensor &tensor) {
  if (!tensor.writable)
    e.fail(Error::Kind::Source,
           "{} is read-only; annotate the parameter with InOut to store to it",
           tensor.name());
}

void write(Emitter &e, const Tensor &tensor, const Object &index,
           const Number &value, bool add) {
  if (!e.inGrid())
    e.fail(Error::Kind::Source, "tensors are stored to only inside a grid");
  requireWritable(e, tensor);
  if (add && bitsOf(tensor.type) <= 8)
    e.fail(Error::Kind::Type, "atomic_add cannot add to {}, a tensor of {}",
           tensor.name(), nameOf(tensor.type));
  Access(e, tensor, expandIndex(e, index, tensor.rank(), tensor.name()))
      .store(value, add);
}

} // namespace attile::frontend
