// Gathers and scatters. Every index is checked against its tensor's extent.

#include "interpreter/Machine.h"
#include "interpreter/Stores.h"

#include <algorithm>

namespace attile::interpreter {

/// If the indices along `row` are evenly spaced, the space between them. They
/// may wrap, but then they leave their axis.
static std::optional<int64_t> spacingOf(const Matrix &indices, int row) {
  if (indices.columnStride == 0 || indices.columns == 1)
    return 0;
  int64_t first = indices.get<int32_t>(row, 0);
  int64_t spacing = indices.get<int32_t>(row, 1) - first;
  int column = 2;
  // A block with no exit is vectorised.
  constexpr int Block = 16;
  for (const auto *line =
           reinterpret_cast<const uint32_t *>(indices.at(row, 0));
       indices.columnStride == 1 && column + Block <= indices.columns;
       column += Block) {
    uint32_t uneven = 0;
    for (int at = 0; at < Block; ++at)
      uneven |= line[column + at] - line[column + at - 1] -
                static_cast<uint32_t>(spacing);
    if (uneven != 0)
      return std::nullopt;
  }
  for (; column < indices.columns; ++column)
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

namespace {
/// An index that is outside its axis.
struct Stray {
  int axis;
  int64_t index;
};

/// The memory that a tile of indices for each axis of a tensor leads to.
class IndexedMemory {
public:
  IndexedMemory(const TensorView &tensor, std::span<const Tile> indices,
                const Matrix &valid)
      : data(static_cast<std::byte *>(tensor.data)), dtype(tensor.dtype),
        size(sizeOf(dtype)), rank(tensor.rank), valid(valid) {
    for (int axis = 0; axis < rank; ++axis)
      room[axis] = {indices[axis], tensor.shape[axis], tensor.strides[axis]};
  }

  /// As Machine::forEachRun. It stops at the first stray.
  std::optional<Stray> forEachRun(auto visit) {
    constexpr int RowsAhead = 4;
    for (int row = 0, fetched = 1; row < valid.rows; ++row) {
      for (Axis &axis : axes())
        if (row == 0 ||
            (axis.indices.rowStride != 0 && axis.indices.columnStride != 0))
          axis.spacing = spacingOf(axis.indices, row);
      if (axes().back().spacing == 1)
        for (fetched = std::max(fetched, row + 1);
             fetched < std::min(row + RowsAhead + 1, valid.rows); ++fetched)
          fetch(fetched);
      if (isAllTrue(valid, row)
              ? visitWhole(row, visit)
              : valid.part(row, 0, 1, valid.columns).endsInZeros())
        continue;
      if (std::optional<Stray> stray = visitEach(row, visit))
        return stray;
    }
    return std::nullopt;
  }

private:
  struct Axis {
    Matrix indices;
    int64_t extent = 0;
    int64_t stride = 0;
    /// Of the indices in the present row.
    std::optional<int64_t> spacing;
  };

  std::span<Axis> axes() { return std::span(room).first(rank); }

  /// Starts to fetch the memory that a row leads to, which the processor cannot
  /// foresee. The indices have not been checked.
  void fetch(int row) {
    constexpr uint64_t MostBytes = 512;
    uint64_t offset = 0, bytes = size;
    for (const Axis &axis : axes())
      offset += static_cast<uint64_t>(axis.stride) *
                axis.indices.get<int32_t>(row, 0);
    uintptr_t first = reinterpret_cast<uintptr_t>(data) + offset * bytes;
    for (uint64_t at = 0; at < std::min(valid.columns * bytes, MostBytes);
         at += simd::Errands::LineBytes)
      __builtin_prefetch(reinterpret_cast<const void *>(first + at));
  }

  /// A row of evenly spaced indices, as in a paged cache, moves in one piece.
  /// Returns whether it is one, and is inside the tensor.
  bool visitWhole(int row, auto &visit) {
    int64_t offset = 0, stride = 0;
    for (const Axis &axis : axes()) {
      int64_t first = axis.indices.get<int32_t>(row, 0);
      int64_t last = first + (valid.columns - 1) * axis.spacing.value_or(0);
      if (!axis.spacing || std::min(first, last) < 0 ||
          std::max(first, last) >= axis.extent)
        return false;
      offset += first * axis.stride;
      stride += *axis.spacing * axis.stride;
    }
    visit(row, 0,
          Matrix{data + offset * size, dtype, 1, valid.columns, 0, stride});
    return true;
  }

  std::optional<Stray> visitEach(int row, auto &visit) {
    struct Varying {
      Line<int32_t> indices;
      int64_t extent, stride;
      int axis;
    };
    std::array<Varying, MaxRank> varying;
    size_t count = 0;
    int64_t common = 0;
    for (int number = 0; number < rank; ++number) {
      const Axis &axis = room[number];
      int64_t first = axis.indices.get<int32_t>(row, 0);
      if (axis.spacing == 0 && first >= 0 && first < axis.extent)
        common += first * axis.stride;
      else
        varying[count++] = {axis.indices.line<int32_t>(row), axis.extent,
                            axis.stride, number};
    }
    Line<uint8_t> validity = valid.line<uint8_t>(row);
    // By value: a visit might write anywhere, for all that the compiler knows.
    auto run = [=, data = data, dtype = dtype, size = size,
                columns = valid.columns](auto lines) -> std::optional<Stray> {
      for (int column = 0; column < columns; ++column) {
        if (validity[column] == 0)
          continue;
        int64_t offset = common;
        for (const Varying &line : lines) {
          int64_t index = line.indices[column];
          if (index < 0 || index >= line.extent)
            return Stray{line.axis, index};
          offset += index * line.stride;
        }
        visit(row, column, Matrix{data + offset * size, dtype, 1, 1});
      }
      return std::nullopt;
    };
    return count == 1 ? run(std::array{varying[0]})
                      : run(std::span(varying).first(count));
  }

  std::byte *data;
  DType dtype;
  int size, rank;
  Matrix valid;
  std::array<Axis, MaxRank> room;
};
} // namespace

Tile Machine::liveCorner(Reg valid) {
  Matrix mask = stored(valid);
  return corner(valid, mask.endsInZeros() ? mask.rows : typeOf(valid).rows,
                mask.transposed().endsInZeros() ? mask.columns
                                                : typeOf(valid).columns);
}

template <typename Visit>
bool Machine::forEachRun(const op::Positions &at, const Matrix &valid,
                         Visit visit) {
  std::array<Tile, MaxRank> indices;
  for (size_t axis = 0; axis < at.indices.size(); ++axis)
    indices[axis] = corner(at.indices[axis], valid.rows, valid.columns);
  std::optional<Stray> stray =
      IndexedMemory(view(at.view), indices, valid).forEachRun(std::move(visit));
  return !stray || failOutside(at.view, stray->axis, stray->index);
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

void Machine::forEachTouched(const op::Positions &at, const VisitRow &visit) {
  int64_t width = typeOf(at.valid).columns;
  forEachRun(at, liveCorner(at.valid),
             [&](int row, int column, const Matrix &run) {
               visit(row * width + column, run);
             });
}

} // namespace attile::interpreter
