// Loads and stores of boxes. Every one is checked against its tensor's extents.

#include "interpreter/Machine.h"
#include "interpreter/Stores.h"
#include "runtime/Format.h"

#include <algorithm>

namespace attile::interpreter {

static void advance(TensorView &tensor, int axis, int64_t steps) {
  tensor.data = static_cast<std::byte *>(tensor.data) +
                steps * tensor.strides[axis] * sizeOf(tensor.dtype);
}

TensorView Region::partOf(TensorView tile) const {
  for (int axis = 0; axis < tile.rank; ++axis)
    advance(tile, axis, skipped[axis]);
  tile.shape = memory.shape;
  return tile;
}

/// What messages call a view.
static std::string describe(const Program &program, Reg view) {
  const ViewInfo &info = program.views[program.types[view].view];
  return (info.isSlice ? "a slice of " : "") +
         program.parameters[info.operand].name;
}

bool Machine::failOutside(Reg tensor, int axis, int64_t index) {
  return fail(
      ErrorKind::Index,
      text::format("index {} is outside axis {} of {}, whose extent is {}",
                   index, axis, describe(*program, tensor),
                   view(tensor).shape[axis]));
}

const Region *Machine::locate(const Box &box, bool clip) {
  const TensorView &tensor = view(box.view);
  Region &region = located;
  region.memory.dtype = tensor.dtype;
  bool isEmpty = false, isWhole = true;
  std::optional<std::pair<int, int64_t>> outside;
  int64_t offset = 0;
  int rank = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    bool isRange = rank < std::ssize(box.axes) && box.axes[rank] == axis;
    int64_t start = scalar(box.indices[axis]), extent = tensor.shape[axis];
    int64_t stop = isRange ? std::min<int64_t>(start + box.shape[rank],
                                               scalar(box.stops[rank]))
                           : start + 1;
    int64_t first = clip ? std::max<int64_t>(start, 0) : start;
    if (clip)
      stop = std::min(stop, extent);
    isEmpty |= stop <= first;
    if (!outside && (first < 0 || stop > extent))
      outside = {axis, first < 0 ? first : std::max(first, extent)};
    offset += first * tensor.strides[axis];
    if (!isRange)
      continue;
    isWhole &= stop - first == box.shape[rank];
    region.skipped[rank] = first - start;
    region.memory.shape[rank] = stop - first;
    region.memory.strides[rank++] = tensor.strides[axis];
  }
  if (outside && !isEmpty) {
    failOutside(box.view, outside->first, outside->second);
    return nullptr;
  }
  region.isEmpty = isEmpty;
  region.isWhole = isWhole && !isEmpty;
  region.memory.rank = rank;
  region.memory.data = static_cast<std::byte *>(tensor.data) +
                       (isEmpty ? 0 : offset) * sizeOf(tensor.dtype);
  return &region;
}

bool Machine::execute(const op::Extent &extent) {
  setInteger(extent.result,
             static_cast<int32_t>(view(extent.view).shape[extent.axis]));
  return true;
}

bool Machine::execute(const op::Slice &slice) {
  TensorView part = view(slice.view);
  int64_t start = scalar(slice.start), stop = scalar(slice.stop);
  if (start < 0 || stop < start || stop > part.shape[slice.axis])
    return fail(ErrorKind::Index,
                text::format(
                    "{}:{} is not a slice of axis {} of {}, whose extent is {}",
                    start, stop, slice.axis, describe(*program, slice.view),
                    part.shape[slice.axis]));
  advance(part, slice.axis, start);
  part.shape[slice.axis] = stop - start;
  view(slice.result) = part;
  return true;
}

bool Machine::expectNextMatrix(const Box &box) {
  // A few of these fit in the L2 cache, beside the ones in use.
  constexpr size_t Small = 128 << 10;
  if (box.axes.size() != 2)
    return false;
  const TensorView &tensor = view(box.view);
  int down = box.axes[0], across = box.axes[1];
  Matrix whole{static_cast<std::byte *>(tensor.data),
               tensor.dtype,
               static_cast<int>(tensor.shape[down]),
               static_cast<int>(tensor.shape[across]),
               tensor.strides[down],
               tensor.strides[across]};
  if (whole.bytes() > Small)
    return false;
  int64_t offset = 0;
  for (int axis = 0; axis < tensor.rank; ++axis)
    if (axis != down && axis != across)
      offset += scalar(box.indices[axis]) * tensor.strides[axis];
  whole.data += offset * sizeOf(tensor.dtype);
  Trail &trail = trails[position][1];
  if (ptrdiff_t distance = trail.matrixAfter(whole.data))
    addErrand(errands, movedBy(distance, whole));
  return trail.hasGuess();
}

bool Machine::execute(const op::Load &load) {
  const Region *region = locate(load.box, false);
  if (!region)
    return false;
  bool isFetched = !region->isEmpty && expectNextMatrix(load.box);
  int operand = program->views[typeOf(load.box.view).view].operand;
  if (region->isWhole && operandStamps[operand] != 0) {
    defineAsPart(load.result, {{}, {}, operandStamps[operand], isFetched},
                 region->memory);
    return true;
  }
  const RegisterType &type = typeOf(load.result);
  if (region->isEmpty) {
    std::memset(define(load.result, 1, 1).data, 0, sizeOf(type.dtype));
  } else if (region->isWhole) {
    defineAs(load.result, region->memory);
  } else if (type.shape.size() <= 2) {
    Matrix valid = *fold(region->memory);
    if (!isFetched)
      expectNext(valid, trails[position][0], errands);
    Matrix result = define(load.result, std::min(valid.rows + 1, type.rows),
                           std::min(valid.columns + 1, type.columns));
    int zeroFrom = valid.columns < result.columns ? 0 : valid.rows;
    std::memset(
        result.at(zeroFrom, 0), 0,
        result.part(0, 0, result.rows - zeroFrom, result.columns).bytes());
    copy(result.part(0, 0, valid.rows, valid.columns), valid);
  } else {
    Matrix result = define(load.result);
    std::memset(result.data, 0, result.bytes());
    copy(region->partOf(unfold(result, type.shape)), region->memory);
  }
  return true;
}

bool Machine::execute(const op::Store &store) {
  const Region *region = locate(store.box, false);
  if (!region || region->isEmpty)
    return region != nullptr;
  if (region->memory.rank > 2) {
    interpreter::store(region->memory, region->partOf(unfolded(store.value)),
                       store.add);
    return true;
  }
  Matrix valid = *fold(region->memory);
  if (!expectNextMatrix(store.box))
    expectNext(valid, trails[position][0], errands);
  interpreter::store(valid, corner(store.value, valid.rows, valid.columns),
                     store.add);
  return true;
}

void Machine::forEachTouched(const Box &box, const VisitRow &visit) {
  const Region *region = locate(box, false);
  if (!region || region->isEmpty)
    return;
  TensorView row = region->memory;
  int last = std::max(row.rank - 1, 0);
  int64_t rows = 1;
  for (int axis = 0; axis < last; ++axis)
    rows *= std::exchange(row.shape[axis], 1);
  for (int64_t number = 0; number < rows; ++number) {
    row.data = region->memory.data;
    int64_t position = 0, rest = number, stride = 1;
    for (int axis = last; axis-- > 0; rest /= region->memory.shape[axis]) {
      int64_t index = rest % region->memory.shape[axis];
      advance(row, axis, index);
      position += index * (stride *= box.shape[axis + 1]);
    }
    visit(position, *fold(row));
  }
}

void Machine::forEachTouched(const VisitRow &visit) {
  auto touch = [&](const auto &access) {
    if constexpr (requires { access.at.valid; })
      forEachTouched(access.at, visit);
    else if constexpr (requires { access.box.view; })
      forEachTouched(access.box, visit);
  };
  std::visit(touch, next().operation);
}

} // namespace attile::interpreter
