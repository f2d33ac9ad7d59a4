// One block's rings, and the check that no two accesses to them race.
//
// For each byte, a shadow holds the last write and the reads since. The shadow
// is laid out as the GPU's memory is, so rings that overlap there are aliases.

#ifndef ATTILE_INTERPRETER_SCHEDULE_SHAREDMEMORY_H
#define ATTILE_INTERPRETER_SCHEDULE_SHAREDMEMORY_H

#include "interpreter/Tiles.h"
#include "interpreter/schedule/Agent.h"

namespace attile::interpreter {

/// A rectangle of one slot, in the slot's own rows and columns.
struct Window {
  int ring = 0;
  int slot = 0;
  int row = 0;
  int column = 0;
  int rows = 0;
  int columns = 0;
  bool isPadded = false;

  bool operator==(const Window &) const = default;
};

class SharedMemory {
public:
  using AccessId = uint32_t;

  explicit SharedMemory(std::span<const Ring> rings);

  Matrix contents(const Window &window);
  /// Such as `slot 1 of ring "k"`.
  std::string describe(int ring, int slot) const;

  /// Starts an access by `agent`'s `instruction`, of the sched dialect.
  AccessId begin(const Agent &agent, const Instruction &instruction,
                 const Window &window);
  /// Checks and records the part of the latest access that covers `part`.
  Finding touch(const Window &part);

  /// A dot or a copy out reads from its issue until this.
  void end(AccessId access);
  /// Orders `agent`'s reads and writes so far before dots and copies.
  void fence(const Agent &agent);

private:
  struct Access : Moment {
    op::Sched::Kind kind;
    Window window;
    int layout = 0;
    Time fencedAt = Never;
  };

  /// A link in a list of reads. Lists share their tails, and 0 is empty.
  struct Read {
    AccessId access;
    uint32_t next;
  };

  struct Cell {
    AccessId write = 0;
    uint32_t reads = 0;

    bool operator==(const Cell &) const = default;
  };

  /// Where the window's slot starts in the shadow.
  size_t startOf(const Window &window) const;
  bool isOrdered(const Access &earlier, const Access &later) const;
  /// Whether `earlier` was fenced before `later`.
  bool isFenced(Access earlier, const Access &later) const;
  Finding checkRead(const Access &read, Cell cell) const;
  Finding checkWrite(const Access &write, Cell cell) const;
  Finding race(const Access &earlier, const Access &later) const;
  uint32_t withRead(uint32_t list, AccessId access);

  std::span<const Ring> rings;
  std::vector<std::vector<std::byte>> data;
  /// Where each ring starts in the shadow.
  std::vector<size_t> offsets;
  std::vector<Cell> shadow;
  std::vector<Access> accesses{1};
  std::vector<Read> reads{1};
  std::vector<AccessId> unfenced;
  /// What the latest access last found in a cell, and left there.
  std::optional<std::pair<Cell, Cell>> memo;
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_SCHEDULE_SHAREDMEMORY_H
