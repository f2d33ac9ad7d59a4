// Loads, stores, atomics, asynchronous copies, and the barriers that they end.

#include "tests/simulator/Machine.h"

#include <cstring>

using namespace attile;
using namespace attile::simulator;

std::byte *Block::shared(Word address, std::size_t bytes) {
  Word offset = static_cast<std::uint32_t>(address - SharedBase);
  require(offset + bytes <= memory.size(),
          "an access is outside shared memory");
  require(offset % bytes == 0, "an access to shared memory is misaligned");
  return &memory[offset];
}

std::byte *Block::global(Word address, std::size_t bytes,
                         std::size_t spare) const {
  require(launch.isAllocated(address, bytes - spare),
          "an access is outside every allocation");
  require(address % bytes == 0, "an access to global memory is misaligned");
  return reinterpret_cast<std::byte *>(address);
}

static Word sum(Type type, Word a, Word b) {
  return type.kind == 'f' ? type.encode(type.decode(a) + type.decode(b))
                          : a + b;
}

/// `ld`, `st`, `red` and `atom`.
static Action plainAccess(const Instruction &op) {
  bool gives = op.name() == "ld" || op.name() == "atom",
       writes = op.name() != "ld";
  bool isParameter = op.has("param"), isShared = op.has("shared");
  bool adds = op.has("add"), swaps = op.has("cas"), counts = op.has("inc");
  require(!writes || op.name() == "st" || adds || swaps || counts,
          "the simulator does not know this atomic");
  return [=, &op, type = op.types[0]](Warp &warp) {
    const Operand &values = writes ? op.operands.back() : op.operands.front();
    std::size_t size = type.bits / 8, bytes = size * values.size();
    // The back end's own accesses have guards. LLVM adds to a 16-bit float
    // through the word that holds it, whose other half may be no one's.
    std::size_t spare = !op.guard && bytes == 4 ? 2 : 0;
    warp.forEachLane([&](int lane) {
      Word address = warp.address(op, gives, lane);
      std::byte *at = isParameter ? reinterpret_cast<std::byte *>(address)
                      : isShared  ? warp.block->shared(address, bytes)
                                  : warp.block->global(address, bytes, spare);
      for (std::size_t i = 0; i < values.size(); ++i, at += size) {
        Word old = 0, given = warp[values[i]][lane];
        std::memcpy(&old, at, size);
        if (counts)
          given = old >= type.truncate(given) ? 0 : old + 1;
        given = adds ? sum(type, old, given) : given;
        if (writes &&
            (!swaps || old == type.truncate(warp[op.operands[2]][lane])))
          std::memcpy(at, &given, size);
        if (gives)
          warp[op.operands[0][i]][lane] = type.extend(old);
      }
    });
    return true;
  };
}

static Block::Barrier &barrierAt(Block &block, Word address) {
  auto found = block.barriers.find(static_cast<std::uint32_t>(address));
  require(found != block.barriers.end(), "the barrier was not initialised");
  return found->second;
}

static void signal(Block::Barrier &barrier, int arrivals, std::int64_t bytes) {
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  require(barrier.pending >= 0, "a barrier has too many arrivals");
  if (barrier.pending == 0 && barrier.bytes == 0)
    barrier = {barrier.count, barrier.count, 0, barrier.phase ^ 1};
}

static bool barrierOperation(const Instruction &op, Warp &warp) {
  bool ended = true;
  warp.forEachLane([&](int lane) {
    std::int64_t last = Type{'u', 32}.extend(warp[op.operands.back()][lane]);
    Word address =
        warp.address(op, op.name() == "mbarrier" && !op.has("init"), lane);
    if (op.has("init")) {
      warp.block->shared(address, 8);
      warp.block->barriers[static_cast<std::uint32_t>(address)] = {last, last};
      return;
    }
    Block::Barrier &barrier = barrierAt(*warp.block, address);
    if (op.has("arrive")) {
      // A copy's arrival without `noinc` first adds itself to those pending.
      signal(barrier, op.name() == "mbarrier" || op.has("noinc"),
             op.has("expect_tx") ? last : 0);
    } else {
      ended &= barrier.phase != static_cast<Word>(last);
      warp[op.operands[0]][lane] = 1;
    }
  });
  return ended;
}

static void copyBox(const Instruction &op, Warp &warp, int lane) {
  bool isLoad = op.operands.size() == 3, adds = op.has("add");
  const Operand &tensor = op.operands[isLoad];
  TensorMap map{};
  std::memcpy(&map, reinterpret_cast<void *>(warp[tensor][lane]), sizeof(map));
  require(std::ssize(tensor) == map.rank + 1,
          "the coordinates do not match the map");
  Word shared = warp.address(op, !isLoad, lane), size = map.elementBytes(),
       count = 1;
  std::array<std::int64_t, 5> corner{};
  for (int axis = 0; axis < map.rank; ++axis) {
    corner[axis] = static_cast<std::int32_t>(warp[tensor[axis + 1]][lane]);
    require(isLoad || corner[axis] >= 0, "a store starts before its tensor");
    count *= map.box[axis];
  }
  // The engine stores 16 bytes at a time, even past the end of a row.
  if (!isLoad)
    map.extents[0] += -map.extents[0] % (16 / size);
  require(warp.block->launch.isAllocated(map.address, 1),
          "the map starts outside every allocation");
  require(shared % 128 == 0 && corner[0] * size % 16 == 0,
          "a box is misaligned");
  for (Word number = 0; number < count; ++number, shared += size) {
    Word address = map.address;
    bool isInside = true;
    for (Word axis = 0, rest = number; axis < static_cast<Word>(map.rank);
         rest /= map.box[axis++]) {
      Word position = corner[axis] + rest % map.box[axis];
      isInside &= position < map.extents[axis];
      address += position * (axis ? map.strides[axis - 1] : size);
    }
    std::byte *near =
        warp.block->shared(map.swizzle ? swizzle(shared) : shared, size);
    std::byte *far = isInside ? warp.block->global(address, size) : nullptr;
    if (!far && isLoad)
      std::memset(near, 0, size);
    else if (far && adds)
      *reinterpret_cast<float *>(far) += *reinterpret_cast<float *>(near);
    else if (far)
      std::memcpy(isLoad ? near : far, isLoad ? far : near, size);
  }
  if (isLoad)
    signal(barrierAt(*warp.block, warp.address(op, 2, lane)), 0,
           -static_cast<std::int64_t>(count * size));
}

/// Ampere's copy: some bytes, and then zeros.
static void copyChunk(const Instruction &op, Warp &warp, int lane) {
  Word size = warp[op.operands[2]][lane], source = warp.address(op, 1, lane);
  auto valid = static_cast<std::uint32_t>(warp[op.operands.back()][lane]);
  require(valid <= size && (valid == 0 || source % size == 0),
          "a chunk is too long or misaligned");
  std::byte *to = warp.block->shared(warp.address(op, 0, lane), size);
  for (Word i = 0; i < size; ++i)
    to[i] = i < valid ? *warp.block->global(source + i, 1) : std::byte{0};
}

Action simulator::memoryAccess(const Instruction &op) {
  if (op.name() == "ld" || op.name() == "st" || op.name() == "red" ||
      op.name() == "atom")
    return plainAccess(op);
  if (op.has("mbarrier"))
    return [&op](Warp &warp) { return barrierOperation(op, warp); };
  if (op.name() != "cp" || op.has("bulk") != op.has("tensor"))
    return {};
  return [&op, copy = op.has("tensor") ? copyBox : copyChunk](Warp &warp) {
    warp.forEachLane([&](int lane) { copy(op, warp, lane); });
    return true;
  };
}
