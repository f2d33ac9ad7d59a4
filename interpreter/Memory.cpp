// Loads and stores. Every one is checked against its tensor's extents.

#include "interpreter/Machine.h"
#include "runtime/Format.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <thread>

namespace attile::interpreter {

static void advance(TensorView &tensor, int axis, int64_t steps) {
  tensor.data = static_cast<std::byte *>(tensor.data) +
                steps * tensor.strides[axis] * sizeOf(tensor.dtype);
}

//===----------------------------------------------------------------------===//
// Atomic adds
//===----------------------------------------------------------------------===//

namespace {
/// Guards the additions to some pages of memory. One lock for a run of elements
/// costs far less than a compare-and-swap for each.
class alignas(64) PageLock {
public:
  static constexpr uintptr_t PageBytes = 4096;

  static PageLock &of(const std::byte *address) {
    static std::array<PageLock, 509> locks;
    return locks[reinterpret_cast<uintptr_t>(address) / PageBytes %
                 locks.size()];
  }

  void lock() {
    for (int tries = 0; held.exchange(true, std::memory_order_acquire);)
      while (held.load(std::memory_order_relaxed))
        if (++tries > 1000)
          std::this_thread::yield();
  }
  void unlock() { held.store(false, std::memory_order_release); }

private:
  std::atomic<bool> held = false;
};
} // namespace

/// `sums += terms`, for at most a page of adjacent elements.
static void addRun(DType dtype, std::byte *sums, std::byte *terms, int count) {
  std::lock_guard guard(PageLock::of(sums));
  if (dtype == DType::F32)
    return simd::addFloats(reinterpret_cast<float *>(sums),
                           reinterpret_cast<float *>(terms), count);
  simd::Strip add = isFloat(dtype) ? simd::strip(simd::Op::AddF)
                    : dtype == DType::Bool
                        ? simd::strip(simd::Op::Or)
                        : simd::strip(simd::Op::AddI, dtype == DType::I64);
  alignas(64) std::array<std::byte, PageLock::PageBytes * 4> a, b;
  simd::widen(dtype, {a.data()}, {sums}, 1, count);
  simd::widen(dtype, {b.data()}, {terms}, 1, count);
  simd::Slot left{a.data()}, right{b.data()};
  add(left, left, right, right, 1, simd::groupsIn(count));
  simd::narrow(dtype, {sums}, {a.data()}, 1, count);
}

static void addAtomically(const Matrix &to, const Matrix &from) {
  bool adjacent = to.columnStride == 1 && from.columnStride == 1;
  size_t size = sizeOf(to.dtype);
  for (int row = 0; row < to.rows; ++row)
    for (int column = 0; column < to.columns;) {
      std::byte *sums = to.at(row, column);
      size_t room = PageLock::PageBytes -
                    reinterpret_cast<uintptr_t>(sums) % PageLock::PageBytes;
      int count =
          adjacent
              ? std::clamp(static_cast<int>(room >> std::countr_zero(size)), 1,
                           to.columns - column)
              : 1;
      addRun(to.dtype, sums, from.at(row, column), count);
      column += count;
    }
}

static void store(const Matrix &to, const Matrix &from, bool add) {
  if (add)
    addAtomically(to, from);
  else
    copy(to, from);
}

void store(const TensorView &to, const TensorView &from, bool add) {
  zipMatrices(to, from,
              [&](const Matrix &a, const Matrix &b) { store(a, b, add); });
}

//===----------------------------------------------------------------------===//
// Boxes
//===----------------------------------------------------------------------===//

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

//===----------------------------------------------------------------------===//
// Gathers and scatters
//===----------------------------------------------------------------------===//

/// If the indices along `row` are evenly spaced, the space between them.
static std::optional<int64_t> spacingOf(const Matrix &indices, int row) {
  if (indices.columnStride == 0 || indices.columns == 1)
    return 0;
  int64_t first = indices.get<int32_t>(row, 0);
  int64_t spacing = indices.get<int32_t>(row, 1) - first;
  for (int column = 2; column < indices.columns; ++column)
    if (indices.get<int32_t>(row, column) != first + column * spacing)
      return std::nullopt;
  return spacing;
}

static bool isAllTrue(const Matrix &valid, int row) {
  if (valid.columnStride == 0)
    return valid.get<uint8_t>(row, 0) != 0;
  return valid.columnStride == 1 &&
         !std::memchr(valid.at(row, 0), 0, valid.columns);
}

Tile Machine::liveCorner(Reg valid) {
  Matrix mask = stored(valid);
  return corner(valid, mask.endsInZeros() ? mask.rows : typeOf(valid).rows,
                mask.transposed().endsInZeros() ? mask.columns
                                                : typeOf(valid).columns);
}

namespace {
/// One axis of a tensor, and a tile's indices along it.
struct IndexedAxis {
  Matrix indices;
  int64_t extent = 0;
  int64_t stride = 0;
  /// Of the indices in the present row.
  std::optional<int64_t> spacing;
};
} // namespace

/// Starts to fetch the memory that a row of indices leads to, which the
/// processor cannot foresee. The indices have not been checked.
static void fetchRow(const TensorView &tensor,
                     std::span<const IndexedAxis> axes, int row, int columns) {
  constexpr uint64_t MostBytes = 512;
  uint64_t offset = 0, size = sizeOf(tensor.dtype);
  for (const IndexedAxis &axis : axes)
    offset +=
        static_cast<uint64_t>(axis.stride) * axis.indices.get<int32_t>(row, 0);
  uintptr_t first = reinterpret_cast<uintptr_t>(tensor.data) + offset * size;
  for (uint64_t at = 0; at < std::min(columns * size, MostBytes);
       at += simd::Errands::LineBytes)
    __builtin_prefetch(reinterpret_cast<const void *>(first + at));
}

template <typename Visit>
bool Machine::forEachRun(const op::Positions &at, const Matrix &valid,
                         Visit visit) {
  const TensorView &tensor = view(at.view);
  std::array<Tile, MaxRank> held;
  std::array<IndexedAxis, MaxRank> room;
  std::span axes(room.data(), tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    held[axis] = corner(at.indices[axis], valid.rows, valid.columns);
    axes[axis] = {held[axis], tensor.shape[axis], tensor.strides[axis]};
  }
  auto *const data = static_cast<std::byte *>(tensor.data);
  const DType dtype = tensor.dtype;
  const int size = sizeOf(dtype), columns = valid.columns;

  // A row of evenly spaced indices, as in a paged cache, moves in one piece.
  auto visitWhole = [&](int row) {
    int64_t offset = 0, stride = 0;
    for (IndexedAxis &axis : axes) {
      int64_t first = axis.indices.get<int32_t>(row, 0);
      int64_t last = first + (columns - 1) * axis.spacing.value_or(0);
      if (!axis.spacing || std::min(first, last) < 0 ||
          std::max(first, last) >= axis.extent)
        return false;
      offset += first * axis.stride;
      stride += *axis.spacing * axis.stride;
    }
    visit(row, 0, Matrix{data + offset * size, dtype, 1, columns, 0, stride});
    return true;
  };
  auto visitEach = [&](int row) {
    struct Varying {
      Line<int32_t> indices;
      int64_t extent, stride;
      int axis;
    };
    std::array<Varying, MaxRank> varying;
    size_t count = 0;
    int64_t common = 0;
    for (int number = 0; number < std::ssize(axes); ++number) {
      const IndexedAxis &axis = axes[number];
      int64_t first = axis.indices.get<int32_t>(row, 0);
      if (axis.spacing == 0 && first >= 0 && first < axis.extent)
        common += first * axis.stride;
      else
        varying[count++] = {axis.indices.line<int32_t>(row), axis.extent,
                            axis.stride, number};
    }
    Line<uint8_t> validity = valid.line<uint8_t>(row);
    for (int column = 0; column < columns; ++column) {
      if (validity[column] == 0)
        continue;
      int64_t offset = common;
      for (const Varying &line : std::span(varying).first(count)) {
        int64_t index = line.indices[column];
        if (index < 0 || index >= line.extent)
          return failOutside(at.view, line.axis, index);
        offset += index * line.stride;
      }
      visit(row, column, Matrix{data + offset * size, dtype, 1, 1});
    }
    return true;
  };

  constexpr int RowsAhead = 4;
  for (int row = 0, fetched = 1; row < valid.rows; ++row) {
    for (IndexedAxis &axis : axes)
      if (row == 0 ||
          (axis.indices.rowStride != 0 && axis.indices.columnStride != 0))
        axis.spacing = spacingOf(axis.indices, row);
    if (axes.back().spacing == 1)
      for (fetched = std::max(fetched, row + 1);
           fetched < std::min(row + RowsAhead + 1, valid.rows); ++fetched)
        fetchRow(tensor, axes, fetched, columns);
    if (isAllTrue(valid, row) ? visitWhole(row)
                              : valid.part(row, 0, 1, columns).endsInZeros())
      continue;
    if (!visitEach(row))
      return false;
  }
  return true;
}

bool Machine::execute(const op::Gather &gather) {
  Tile valid = liveCorner(gather.at.valid);
  Matrix result = define(gather.result, valid.rows, valid.columns);
  for (int row = 0; row < valid.rows; ++row)
    if (!isAllTrue(valid, row))
      std::memset(result.at(row, 0), 0,
                  result.part(0, 0, 1, result.columns).bytes());
  return withUnsigned(result.dtype, [&]<typename T>(T) {
    return forEachRun(gather.at, valid,
                      [result](int row, int column, const Matrix &run) {
                        if (run.columns == 1)
                          std::memcpy(&result.template get<T>(row, column),
                                      run.data, sizeof(T));
                        else
                          copy(result.part(row, column, 1, run.columns), run);
                      });
  });
}

bool Machine::execute(const op::Scatter &scatter) {
  Tile valid = liveCorner(scatter.at.valid);
  Tile value = corner(scatter.value, valid.rows, valid.columns);
  return forEachRun(
      scatter.at, valid, [&](int row, int column, const Matrix &run) {
        store(run, value.part(row, column, 1, run.columns), scatter.add);
      });
}

void Machine::forEachTouched(
    const std::function<void(int64_t, const Matrix &)> &visit) {
  auto touch = [&](const auto &access) {
    if constexpr (requires { access.at.valid; }) {
      int64_t width = typeOf(access.at.valid).columns;
      forEachRun(access.at, liveCorner(access.at.valid),
                 [&](int row, int column, const Matrix &run) {
                   visit(row * width + column, run);
                 });
    } else if constexpr (requires { access.box.view; }) {
      const Region *region = locate(access.box, false);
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
          position += index * (stride *= access.box.shape[axis + 1]);
        }
        visit(position, *fold(row));
      }
    }
  };
  std::visit(touch, next().operation);
}

} // namespace attile::interpreter
