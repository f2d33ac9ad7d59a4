#include "interpreter/schedule/SharedMemory.h"

#include "runtime/Format.h"

namespace attile::interpreter {

using Kind = op::Sched::Kind;

/// A matrix is stored as panels this wide, one after another. The swizzle only
/// permutes the bytes within a panel's row.
static constexpr size_t PanelBytes = 128;
/// A window's rows are dealt to the warps of a group in bands of this many.
static constexpr int BandRows = 64;

static size_t rowBytesOf(const Ring &ring) {
  return static_cast<size_t>(ring.columns) * sizeOf(ring.dtype);
}

/// The bytes of shadow that a ring can reach.
static size_t reachOf(const Ring &ring) {
  size_t panels = (rowBytesOf(ring) + PanelBytes - 1) / PanelBytes;
  return (ring.slots - 1) * ring.slotBytes + panels * PanelBytes * ring.rows;
}

static bool isAsynchronousWrite(Kind kind) {
  return kind == Kind::CopyIn || kind == Kind::GatherIn;
}

static bool isWrite(Kind kind) {
  return kind == Kind::Write || kind == Kind::Scatter ||
         isAsynchronousWrite(kind);
}

static bool isAsynchronousRead(Kind kind) {
  return kind == Kind::Dot || kind == Kind::CopyOut;
}

SharedMemory::SharedMemory(std::span<const Ring> rings) : rings(rings) {
  size_t size = 0;
  for (const Ring &ring : rings)
    if (ring.offset)
      size = std::max(size, *ring.offset + reachOf(ring));
  for (const Ring &ring : rings) {
    offsets.push_back(ring.offset ? *ring.offset : size);
    if (!ring.offset)
      size += reachOf(ring);
    // All ones is a NaN in every float type.
    data.emplace_back(rowBytesOf(ring) * ring.rows * ring.slots,
                      std::byte{0xFF});
  }
  shadow.resize(size);
}

Matrix SharedMemory::contents(const Window &window) {
  const Ring &ring = rings[window.ring];
  return Matrix::dense(data[window.ring].data(), ring.dtype,
                       ring.slots * ring.rows, ring.columns)
      .part(window.slot * ring.rows + window.row, window.column, window.rows,
            window.columns);
}

std::string SharedMemory::describe(int ring, int slot) const {
  return text::format("slot {} of ring \"{}\"", slot, rings[ring].name);
}

SharedMemory::AccessId SharedMemory::begin(const Agent &agent,
                                           const Instruction &instruction,
                                           const Window &window) {
  const auto &operation = std::get<op::Sched>(instruction.operation);
  Time time = isAsynchronousRead(operation.kind) ? Never : agent.now;
  auto id = static_cast<AccessId>(accesses.size());
  accesses.push_back(
      {{&agent, time, &instruction}, operation.kind, window, operation.count});
  if (operation.kind == Kind::Read || operation.kind == Kind::Write ||
      operation.kind == Kind::Scatter)
    unfenced.push_back(id);
  memo.reset();
  return id;
}

void SharedMemory::end(AccessId access) {
  accesses[access].time = accesses[access].agent->now;
}

void SharedMemory::fence(const Agent &agent) {
  std::erase_if(unfenced, [&](AccessId id) {
    if (accesses[id].agent == &agent)
      accesses[id].fencedAt = agent.now;
    return accesses[id].agent == &agent;
  });
}

size_t SharedMemory::startOf(const Window &window) const {
  return offsets[window.ring] + window.slot * rings[window.ring].slotBytes;
}

bool SharedMemory::isOrdered(const Access &earlier, const Access &later) const {
  if (later.agent->knows(earlier))
    return true;
  if (earlier.time == Never || earlier.agent != later.agent)
    return false;
  // Within a group, program order is enough where the same warp does both: it
  // rewrites what it read, and writes and copies out its own rows.
  const Window &a = earlier.window, &b = later.window;
  if (earlier.kind == Kind::Read)
    return later.kind == Kind::Write && a == b &&
           earlier.layout == later.layout;
  auto usesOwnRows = [](const Access &access) {
    return access.kind == Kind::Write || access.kind == Kind::CopyOut;
  };
  return usesOwnRows(earlier) && usesOwnRows(later) &&
         startOf(a) == startOf(b) && rings[a.ring].rows == rings[b.ring].rows &&
         (a.row - b.row) % BandRows == 0;
}

bool SharedMemory::isFenced(Access earlier, const Access &later) const {
  earlier.time = earlier.fencedAt;
  return isOrdered(earlier, later);
}

Finding SharedMemory::race(const Access &earlier, const Access &later) const {
  std::string other = interpreter::describe(earlier);
  if (earlier.window.ring != later.window.ring)
    other += text::format(", through the overlapping ring \"{}\",",
                          rings[earlier.window.ring].name);
  return text::format("race on {}: {} {} it while {} {}",
                      describe(later.window.ring, later.window.slot),
                      later.agent->name,
                      isWrite(later.kind) ? "writes" : "reads", other,
                      earlier.time == Never   ? "is in flight and reading it"
                      : isWrite(earlier.kind) ? "may still be writing it"
                                              : "may still be reading it");
}

Finding SharedMemory::checkRead(const Access &read, Cell cell) const {
  const Access &write = accesses[cell.write];
  auto reading = [&](const std::string &fault) {
    return text::format("{} reads {}, {}", read.agent->name,
                        describe(read.window.ring, read.window.slot), fault);
  };
  if (cell.write == 0)
    return read.window.isPadded ? Finding()
                                : reading("where nothing has been written");
  if (!isOrdered(write, read))
    return race(write, read);
  if (write.window.ring != read.window.ring && !read.window.isPadded)
    return reading(text::format("which holds what {} wrote to ring \"{}\"",
                                interpreter::describe(write),
                                rings[write.window.ring].name));
  if (!isAsynchronousRead(read.kind) || isAsynchronousWrite(write.kind) ||
      write.window.ring != read.window.ring)
    return std::nullopt;
  if (!isFenced(write, read))
    return reading(text::format("but no sched.fence has shown it what {} wrote",
                                interpreter::describe(write)));
  return std::nullopt;
}

Finding SharedMemory::checkWrite(const Access &write, Cell cell) const {
  for (uint32_t link = cell.reads; link != 0; link = reads[link].next) {
    const Access &read = accesses[reads[link].access];
    if (!isOrdered(read, write))
      return race(read, write);
    if (write.kind == Kind::CopyIn && read.kind == Kind::Read &&
        !isFenced(read, write))
      return text::format(
          "a copy overwrites {}, but no sched.fence has ended {}",
          describe(write.window.ring, write.window.slot),
          interpreter::describe(read));
  }
  // Several threads may hold one element, and all write it.
  const Access &earlier = accesses[cell.write];
  if (cell.write != 0 && &earlier != &write && !isOrdered(earlier, write))
    return race(earlier, write);
  return std::nullopt;
}

uint32_t SharedMemory::withRead(uint32_t list, AccessId access) {
  auto prepend = [&](AccessId id, uint32_t next) {
    reads.push_back({id, next});
    return static_cast<uint32_t>(reads.size() - 1);
  };
  // An instruction's later read ends no sooner than its earlier one, and so can
  // stand for both.
  uint32_t result = prepend(access, 0);
  for (; list != 0; list = reads[list].next) {
    const Access &earlier = accesses[reads[list].access];
    if (earlier.agent != accesses[access].agent ||
        earlier.instruction != accesses[access].instruction)
      result = prepend(reads[list].access, result);
  }
  return result;
}

Finding SharedMemory::touch(const Window &part) {
  auto id = static_cast<AccessId>(accesses.size() - 1);
  const Access &access = accesses[id];
  const Ring &ring = rings[part.ring];
  Cell *slot = &shadow[startOf(part)];
  size_t size = sizeOf(ring.dtype), stop = (part.column + part.columns) * size;
  for (size_t byte = part.column * size; byte < stop;) {
    size_t panel = byte / PanelBytes, first = byte % PanelBytes;
    size_t count = std::min(PanelBytes - first, stop - byte);
    byte += count;
    for (int row = part.row; row < part.row + part.rows; ++row)
      for (Cell &cell : std::span(
               slot + (panel * ring.rows + row) * PanelBytes + first, count)) {
        if (!memo || memo->first != cell) {
          bool writes = isWrite(access.kind);
          if (Finding finding =
                  writes ? checkWrite(access, cell) : checkRead(access, cell))
            return finding;
          memo = {cell, writes ? Cell{id, 0}
                               : Cell{cell.write, withRead(cell.reads, id)}};
        }
        cell = memo->second;
      }
  }
  return std::nullopt;
}

} // namespace attile::interpreter
