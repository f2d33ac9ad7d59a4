// Finds reads of memory that nothing wrote, and races between grid points.
//
// Each element that a call may write has a word beside it: whether it was ever
// written, the first grid point to touch it in the latest launch that did, how
// it was touched there, and whether others did too. Many points may read an
// element, or many may add to it. Anything else needs it to be one point's.

#ifndef ATTILE_INTERPRETER_CHECKS_SHADOW_H
#define ATTILE_INTERPRETER_CHECKS_SHADOW_H

#include "interpreter/checks/Elements.h"

#include <atomic>
#include <deque>
#include <mutex>

namespace attile::interpreter {

/// Zeroed words, whose pages cost nothing until they are touched.
struct Words : std::unique_ptr<uint32_t[], void (*)(void *)> {
  /// If it `isDense`, most will be touched.
  explicit Words(size_t count, bool isDense = false);
};

/// The memory of some tensors that overlap.
struct Extent {
  const std::byte *begin, *end;
  /// The smallest of their elements' sizes.
  int granule;
  /// Whether it holds an argument; a result or an `InOut`; something to begin
  /// with.
  bool isArgument, isOutput, isFilled;

  size_t count() const { return (end - begin) / granule; }
  int64_t indexOf(const std::byte *address) const {
    return (address - begin) / granule;
  }
};

class Shadow {
public:
  struct Hazard {
    const std::byte *address;
    /// For a race: the other point, unless this one was first among several;
    /// and the Access::Modes of what it did.
    bool isRace = false;
    std::optional<int64_t> other;
    unsigned modes = 0;
  };

  /// They cover every tensor of a call.
  explicit Shadow(std::span<const Extent> extents);

  void beginLaunch(const Program &program, std::span<const Operand> operands);
  /// Null if the operand has no elements.
  const Extent *extentOf(int operand) const { return ofOperand[operand]; }
  const Extent *extentOf(const TensorView &tensor) { return find(tensor); }

  /// Notes the access at `machine.next()`. Any thread may call this.
  std::optional<Hazard> note(Machine &machine, const Access &access,
                             int64_t point);

  /// Calls `visit(address)` on the elements of `tensor` that nothing has
  /// written, in row-major order.
  void forEachUnwritten(const TensorView &tensor,
                        const std::function<void(const std::byte *)> &visit);

  /// Swaps what the launches have stored in arguments with what was there
  /// before. That saves a copy of a large cache, of which a call writes little.
  void swapOriginals();

private:
  struct Block : Extent {
    /// Made when a launch may first write to it, or read what is not filled.
    std::optional<Words> cells;
    bool isWrittenNow = false;
  };

  void keepOriginal(const Matrix &run);
  Block *find(const TensorView &tensor);
  std::optional<Hazard> update(Block &block, Access::Mode mode,
                               const Matrix &run, uint32_t stamp);

  std::deque<Block> blocks;
  std::vector<Block *> ofOperand;
  /// Grid points are stamped in order through the whole call, from 1.
  uint32_t firstStamp = 1;
  std::atomic<uint32_t> lastStamp = 0;
  std::array<std::mutex, 251> locks;
  /// Runs of arguments, as they were before their first store.
  std::vector<std::pair<std::byte *, std::vector<std::byte>>> originals;
  std::mutex originalsLock;
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_CHECKS_SHADOW_H
