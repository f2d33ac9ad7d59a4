#include "interpreter/checks/Shadow.h"

#include "runtime/Buffers.h"

#include <algorithm>
#include <cstdlib>

namespace attile::interpreter {

// A cell's low bits are the Access::Modes and these. Its stamp is above them.
static constexpr uint32_t Modes = 7, Many = 8, Written = 16;
static constexpr int StampShift = 5;
/// All later points share this stamp, so their races go unseen.
static constexpr int64_t MaxStamp = UINT32_MAX >> StampShift;
static constexpr int64_t CellsPerLock = 1024;

Words::Words(size_t count, bool isDense)
    : unique_ptr(static_cast<uint32_t *>(std::calloc(count + 1, 4)),
                 std::free) {
  if (!*this)
    throw std::bad_alloc();
  if (isDense)
    preferHugePages({get(), DType::I32, 1, {static_cast<int64_t>(count)}, {1}});
}

static bool areAllWritten(const uint32_t *cells, int64_t count, int64_t step) {
  uint32_t all = Written;
#pragma omp simd reduction(& : all)
  for (int64_t i = 0; i < count; ++i)
    all &= cells[i * step];
  return all != 0;
}

static bool areAllEqual(const uint32_t *cells, int64_t count) {
  return std::memcmp(cells, cells + 1, (count - 1) * sizeof *cells) == 0;
}

Shadow::Shadow(std::span<const Extent> extents) {
  for (const Extent &extent : extents)
    blocks.push_back({extent});
}

Shadow::Block *Shadow::find(const TensorView &tensor) {
  auto found = std::ranges::find_if(blocks, [&](const Block &block) {
    return block.begin <= tensor.data && tensor.data < block.end;
  });
  if (found == blocks.end())
    return nullptr;
  if (!found->isFilled && !found->cells)
    found->cells.emplace(found->count(), /*isDense=*/true);
  return &*found;
}

void Shadow::beginLaunch(const Program &program,
                         std::span<const Operand> operands) {
  firstStamp = std::min<int64_t>(lastStamp + 1, MaxStamp);
  for (Block &block : blocks)
    block.isWrittenNow = false;
  ofOperand.clear();
  for (const Operand &operand : operands) {
    const auto *tensor = std::get_if<TensorView>(&operand);
    Block *block = tensor ? find(*tensor) : nullptr;
    if (block && program.parameters[ofOperand.size()].isWritten) {
      block->isWrittenNow = true;
      if (!block->cells)
        block->cells.emplace(block->count());
    }
    ofOperand.push_back(block);
  }
}

void Shadow::keepOriginal(const Matrix &run) {
  std::vector bytes(run.data, run.data + run.bytes());
  std::lock_guard guard(originalsLock);
  originals.emplace_back(run.data, std::move(bytes));
}

void Shadow::swapOriginals() {
  // Tensors of different types may share bytes, so the latest goes first.
  std::ranges::reverse(originals);
  for (auto &[memory, bytes] : originals)
    std::swap_ranges(bytes.begin(), bytes.end(), memory);
}

std::optional<Shadow::Hazard> Shadow::update(Block &block, Access::Mode mode,
                                             const Matrix &run,
                                             uint32_t stamp) {
  std::optional<Hazard> hazard;
  auto change = [&](uint32_t cell, int column) {
    uint32_t owner = cell >> StampShift, modes = cell & Modes;
    bool isShared = owner >= firstStamp && (owner != stamp || (cell & Many));
    if (!hazard && isShared && (modes != mode || mode == Access::Store))
      hazard = {run.at(0, column), true,
                owner == stamp ? std::nullopt
                               : std::optional<int64_t>(owner - firstStamp),
                modes};
    if (!hazard && mode != Access::Store && !block.isFilled &&
        !(cell & Written))
      hazard = {run.at(0, column)};
    if (owner < firstStamp)
      cell = (cell & Written) | stamp << StampShift;
    return cell | mode | (isShared ? Many : 0) |
           (mode == Access::Read ? 0 : Written);
  };

  int64_t step = run.columnStride * sizeOf(run.dtype) / block.granule;
  int64_t first = block.indexOf(run.data);
  if (!block.isWrittenNow &&
      areAllWritten(&(*block.cells)[first], run.columns, step))
    return std::nullopt;
  for (int column = 0; column < run.columns;) {
    int64_t index = first + column * step;
    uint32_t *cells = &(*block.cells)[index];
    int64_t room = CellsPerLock - index % CellsPerLock;
    int count =
        static_cast<int>(step < 1 ? 1
                                  : std::min<int64_t>((room + step - 1) / step,
                                                      run.columns - column));
    std::lock_guard guard(locks[index / CellsPerLock % locks.size()]);
    bool isUniform = step == 1 && areAllEqual(cells, count);
    for (int i = 0; i < count && block.isArgument && mode != Access::Read;
         i += isUniform ? count : 1)
      if (!(cells[i * step] & Written))
        keepOriginal(run.part(0, column + i, 1, isUniform ? count : 1));
    if (isUniform) {
      uint32_t cell = change(*cells, column);
#pragma omp simd
      for (int i = 0; i < count; ++i)
        cells[i] = cell;
    } else {
      for (int i = 0; i < count; ++i)
        cells[i * step] = change(cells[i * step], column + i);
    }
    column += count;
  }
  return hazard;
}

std::optional<Shadow::Hazard>
Shadow::note(Machine &machine, const Access &access, int64_t point) {
  Block *block = ofOperand[access.operand];
  if (!block || (block->isFilled && !block->isWrittenNow))
    return std::nullopt;
  auto stamp = static_cast<uint32_t>(std::min(firstStamp + point, MaxStamp));
  for (uint32_t last = lastStamp;
       last < stamp && !lastStamp.compare_exchange_weak(last, stamp);) {
  }
  std::optional<Hazard> hazard;
  machine.forEachTouched([&](int64_t, const Matrix &run) {
    if (std::optional<Hazard> found = update(*block, access.mode, run, stamp);
        !hazard)
      hazard = found;
  });
  return hazard;
}

void Shadow::forEachUnwritten(
    const TensorView &tensor,
    const std::function<void(const std::byte *)> &visit) {
  Block *block = find(tensor);
  if (!block || block->isFilled ||
      std::ranges::contains(std::span(tensor.shape).first(tensor.rank), 0) ||
      areAllWritten(block->cells->get(), static_cast<int64_t>(block->count()),
                    1))
    return;
  zipMatrices(tensor, tensor, [&](const Matrix &part, const Matrix &) {
    for (int row = 0; row < part.rows; ++row)
      for (int column = 0; column < part.columns; ++column)
        if (!((*block->cells)[block->indexOf(part.at(row, column))] & Written))
          visit(part.at(row, column));
  });
}

} // namespace attile::interpreter
