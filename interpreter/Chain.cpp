// Runs fused elementwise operations. ChainBuilder.h makes them.

#include "interpreter/Machine.h"

#include <algorithm>

namespace attile::interpreter {

using simd::Group;

/// A chain runs all its steps on this many groups before it goes on, so that
/// its temporaries stay in the L1 cache.
static constexpr int StripGroups = 64;

/// How many rows of the outputs must be computed, given the stored inputs; or
/// how many columns, if `across`.
static int extentOf(const op::Chain &chain, std::span<const Tile> inputs,
                    bool across) {
  auto along = [&](const Matrix &input) {
    return across ? input.columns : input.rows;
  };
  int extent = along(*std::ranges::max_element(inputs, {}, along));
  for (const op::Chain::Gate &gate : chain.gates) {
    const Matrix &mask = inputs[gate.input];
    int gated = along(mask);
    for (int other : gate.others)
      gated = std::max(gated, along(inputs[other]));
    if (gated < extent && (across ? mask.transposed() : mask).endsInZeros())
      extent = gated;
  }
  return extent;
}

/// A range's validity is true, then false to the end. Storing it short is how a
/// mask comes to be short.
static void shortenBoolVector(Matrix &vector) {
  if (vector.dtype != DType::Bool || (vector.rows > 1 && vector.columns > 1))
    return;
  int &length = vector.rows > 1 ? vector.rows : vector.columns;
  while (length > 1 && vector.data[length - 2] == vector.data[length - 1])
    --length;
}

/// Whether `input` is the same everywhere, or is as the outputs will be.
static bool isFlat(const Matrix &input) {
  return input.isDense() || input.shortened().count() == 1;
}

void Machine::runInStrips(const op::Chain &chain, int rows, int columns) {
  size_t inputs = chain.inputs.size(), fixed = inputs + chain.outputs.size();
  slots.resize(std::max(slots.size(), fixed + chain.temporaries));
  bool flattens =
      rows == 1 || columns == 1 || std::ranges::all_of(chainInputs, isFlat);
  bool overruns = (flattens ? rows * columns : columns) % Group != 0;
  // A flat tile is taken as rows of one group.
  int groups = flattens ? 1 : simd::groupsIn(columns);
  int height = flattens ? simd::groupsIn(rows * columns) : rows;
  for (size_t i = 0; i < inputs; ++i) {
    Tile &input = chainInputs[i];
    Matrix line = input.shortened();
    if (flattens ? line.count() == 1 : line.columns == 1) {
      // Each element becomes a group, which repeats across its row.
      Pool::Buffer repeated = pool->take(line.bytes() * Group);
      int size = sizeOf(line.dtype);
      simd::fillRows({repeated.data(), ptrdiff_t{Group} * size}, line.asRows(),
                     line.rows, Group, size);
      slots[i] = {repeated.data(), line.rows > 1 ? Group : 0, 0};
      input.buffer = std::move(repeated);
      continue;
    }
    if (!(flattens ? line.isDense() : line.hasDenseRows()) ||
        (overruns && !input.buffer))
      line = input = copyOf(line, line.rows, line.columns);
    slots[i] = {line.data, flattens        ? Group
                           : line.rows > 1 ? line.rowStride
                                           : 0};
  }
  for (size_t i = inputs; i < fixed; ++i)
    slots[i] = {define(chain.outputs[i - inputs], rows, columns).data,
                flattens ? Group : columns};
  runOnSlots(chain, height, groups);
}

void Machine::runOnSlots(const op::Chain &chain, int rows, int groups) {
  size_t inputs = chain.inputs.size(), fixed = inputs + chain.outputs.size();
  auto sizeIn = [&](size_t slot) {
    return sizeOf(typeOf(slot < inputs ? chain.inputs[slot]
                                       : chain.outputs[slot - inputs])
                      .dtype);
  };
  int height = chain.steps.size() == 1 || rows * groups <= StripGroups
                   ? rows
                   : std::max(StripGroups / groups, 1);
  // Not a multiple of 4096, which would put every slot in the same cache sets.
  size_t slotBytes = sizeof(int64_t) * Group * groups * height + 320;
  Pool::Buffer scratch = pool->take(chain.temporaries * slotBytes);
  for (int i = 0; i < chain.temporaries; ++i)
    slots[fixed + i] = {scratch.data() + i * slotBytes,
                        ptrdiff_t{Group} * groups};
  // Short rows make short loops, so those go by columns: from right to left, to
  // overwrite what spills.
  bool byColumns = groups < 4;
  for (size_t i = 0; byColumns && i < fixed + chain.temporaries; ++i) {
    simd::Slot &slot = slots[i];
    if (i >= fixed) {
      slot.down = ptrdiff_t{Group} * height;
      continue;
    }
    slot.data += (groups - 1) * slot.across * sizeIn(i);
    slot.across = std::exchange(slot.down, -slot.across);
  }
  while (true) {
    int count = std::min(height, rows);
    for (const op::Chain::Step &step : chain.steps)
      strips[step.strip](slots[step.result], slots[step.a], slots[step.b],
                         slots[step.c], byColumns ? groups : count,
                         byColumns ? count : groups);
    rows -= height;
    if (rows <= 0)
      return;
    for (size_t i = 0; i < fixed; ++i)
      slots[i].data +=
          height * (byColumns ? slots[i].across : slots[i].down) * sizeIn(i);
  }
}

namespace {
/// Sorts the positions along one axis into kinds, whose inputs are all equal.
struct Repeats {
  /// Each of `lines` is one row.
  Repeats(std::span<const Matrix> lines, int length) : kinds(length) {
    size_t count = lines.size();
    std::vector<uint64_t> keys(length * count), digests(length);
    for (size_t i = 0; i < count; ++i)
      withUnsigned(lines[i].dtype, [&, line = lines[i]]<typename T>(T) {
        for (int at = 0; at < length; ++at)
          digests[at] += keys[at * count + i] = line.get<T>(0, at);
      });
    // Indices that repeat do so nearby.
    constexpr int Reach = 8;
    firsts.reserve(length);
    for (int at = 0; at < length; ++at) {
      auto last =
          firsts.rbegin() + std::min<ptrdiff_t>(Reach, std::ssize(firsts));
      auto found = std::find_if(firsts.rbegin(), last, [&](int other) {
        const uint64_t *key = keys.data() + at * count;
        return digests[at] == digests[other] &&
               std::equal(key, key + count, keys.data() + other * count);
      });
      kinds[at] =
          found == last ? static_cast<int>(firsts.size()) : kinds[*found];
      if (found == last)
        firsts.push_back(at);
    }
  }

  /// The first position of each kind, and the kind of each position.
  std::vector<int> firsts, kinds;
};
} // namespace

/// Fills `to` from the listed rows and columns of `from`.
static void pick(Matrix to, const Tile &from, std::span<const int> rows,
                 std::span<const int> columns) {
  if (sizeOf(to.dtype) == 4 && to.isDense() && from.buffer && from.isDense() &&
      from.columns > 1)
    return simd::pickWords(to.asRows(), from.asRows(), rows, columns);
  withUnsigned(to.dtype, [&]<typename T>(T) {
    for (int row = 0; row < to.rows; ++row) {
      Line<T> out = to.line<T>(row), in = from.line<T>(rows[row]);
      for (int column = 0, stop = to.columns; column < stop; ++column)
        out[column] = in[columns[column]];
    }
  });
}

void Machine::runWithoutRepeats(const op::Chain &chain, int rows, int columns) {
  // The inputs that vary down a column, and those that vary across a row.
  std::vector<Matrix> down, across;
  for (const Tile &input : chainInputs) {
    Matrix line = input.shortened();
    if (line.rows > 1 && line.columns > 1)
      return runInStrips(chain, rows, columns);
    if (line.rows > 1)
      down.push_back(line.transposed());
    if (line.columns > 1)
      across.push_back(line);
  }
  Repeats byRow(down, rows), byColumn(across, columns);
  int height = static_cast<int>(byRow.firsts.size());
  int width = static_cast<int>(byColumn.firsts.size());
  for (Tile &input : chainInputs) {
    Matrix line = input.shortened();
    bool isDown = line.rows > 1, isAcross = line.columns > 1;
    Tile fewer =
        allocate(line.dtype, isDown ? height : 1, isAcross ? width : 1);
    pick(fewer, input, std::span(byRow.firsts).first(fewer.rows),
         std::span(byColumn.firsts).first(fewer.columns));
    input = fewer.viewedAs({fewer.data, line.dtype, height, width,
                            isDown ? 1 : 0, isAcross ? 1 : 0});
  }
  runInStrips(chain, height, width);
  for (Reg output : chain.outputs) {
    Tile distinct = tiles[output];
    pick(define(output, rows, columns), distinct, byRow.kinds, byColumn.kinds);
  }
}

bool Machine::execute(const op::Chain &chain) {
  if (chain.isOnScalars) {
    simd::runOnScalars(chain.steps, scalars.data());
    return true;
  }
  Trail *trail = trails[position].begin();
  for (Reg reg : chain.inputs) {
    const Tile &input =
        chainInputs.emplace_back(tiles[reg].viewedAs(stored(reg)));
    if (!input.buffer && !input.isFetched && input.rows > 1 &&
        input.columns > 1 && trail != trails[position].end())
      expectNext(input, *trail++, errands);
  }
  int rows = extentOf(chain, chainInputs, false);
  int columns = extentOf(chain, chainInputs, true);
  for (Tile &input : chainInputs)
    resize(input, rows, columns);
  if (chain.seeksRepeats)
    runWithoutRepeats(chain, rows, columns);
  else
    runInStrips(chain, rows, columns);
  chainInputs.clear();
  for (Reg output : chain.outputs)
    shortenBoolVector(tiles[output]);
  return true;
}

} // namespace attile::interpreter
