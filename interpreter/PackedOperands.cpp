#include "interpreter/PackedOperands.h"

#include <sys/mman.h>

namespace attile::interpreter {

PackedOperands::PackedOperands() {
  madvise(memory.get(), Capacity, MADV_HUGEPAGE);
}

PackedOperands &PackedOperands::ofThisThread() {
  thread_local PackedOperands operands;
  return operands;
}

PackedOperands::Entry &PackedOperands::entryOf(const Tile &tile, Side side) {
  uint64_t key = reinterpret_cast<uintptr_t>(tile.data) + side +
                 (tile.hasDenseRows() ? 2 : 0);
  uint64_t hash = key * 0x9E3779B97F4A7C15;
  return entries[(hash ^ hash >> 29) * 0xBF58476D1CE4E5B9 >> (64 - Bits)];
}

std::byte *PackedOperands::peek(const Tile &tile, Side side) {
  const Entry &entry = entryOf(tile, side);
  bool isKept = entry.describes(tile, side) && entry.keptAt &&
                used - *entry.keptAt <= Reach;
  return isKept ? at(*entry.keptAt) : nullptr;
}

PackedOperands::Room PackedOperands::find(const Tile &tile, Side side,
                                          size_t bytes) {
  if (std::byte *packed = peek(tile, side); packed || bytes > Largest)
    return {packed, packed != nullptr};
  Entry &entry = entryOf(tile, side);
  bool isSoon = entry.describes(tile, side) && !entry.keptAt &&
                met - entry.metAt <= Reach;
  entry = {tile, tile.stamp, side, met, std::nullopt};
  if (!isSoon) {
    // A tile in a buffer is seldom seen again, and would not have been kept.
    met += tile.buffer ? 0 : bytes;
    return {};
  }
  if (used % Capacity + bytes > Capacity)
    used += Capacity - used % Capacity;
  entry.keptAt = std::exchange(used, used + (bytes + 63) / 64 * 64);
  return {at(*entry.keptAt), false};
}

} // namespace attile::interpreter
