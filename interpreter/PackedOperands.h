// One thread's packed operands, in a ring of memory that overwrites its oldest.
//
// An operand is kept only when it comes a second time, and soon enough that it
// would not have been overwritten. So data that streams through once never
// leaves the nearest caches, and costs no memory.

#ifndef ATTILE_INTERPRETER_PACKEDOPERANDS_H
#define ATTILE_INTERPRETER_PACKEDOPERANDS_H

#include "interpreter/Tiles.h"

#include <memory>
#include <vector>

namespace attile::interpreter {

/// Which operand of a product.
enum Side : uint8_t { Left, Right };

class PackedOperands {
public:
  static PackedOperands &ofThisThread();

  struct Room {
    /// Null if the operand is not to be kept.
    std::byte *data = nullptr;
    bool isPacked = false;
  };

  /// Where `tile` is packed, or should be. It stays there during the next call.
  Room find(const Tile &tile, Side side, size_t bytes);
  /// `tile` packed, or null. This does not count as meeting it.
  std::byte *peek(const Tile &tile, Side side);

  /// Forgets everything, so that the next run reuses the same pages.
  void restart() { used = (used / Capacity + 2) * Capacity; }

private:
  static constexpr int Bits = 12;
  static constexpr uint64_t HugePage = 2 << 20;
  static constexpr uint64_t Capacity = 8 * HugePage;
  static constexpr uint64_t Largest = 512 << 10;
  static constexpr uint64_t Reach = Capacity - 2 * Largest;

  struct Entry {
    Matrix matrix;
    uint64_t stamp;
    Side side;
    uint64_t metAt;
    std::optional<uint64_t> keptAt;

    bool describes(const Tile &tile, Side asked) const {
      return stamp == tile.stamp && side == asked && matrix == tile;
    }
  };

  struct alignas(HugePage) Memory : std::array<std::byte, Capacity> {};

  PackedOperands();
  Entry &entryOf(const Tile &tile, Side side);
  std::byte *at(uint64_t position) { return &(*memory)[position % Capacity]; }

  std::vector<Entry> entries{1 << Bits};
  /// Running totals of the bytes that were met and not kept, and of those kept.
  uint64_t met = 0;
  uint64_t used = 0;
  std::unique_ptr<Memory> memory = std::make_unique_for_overwrite<Memory>();
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_PACKEDOPERANDS_H
