// A parsed kernel, and the state of the block that runs it.

#ifndef ATTILE_TESTS_SIMULATOR_MACHINE_H
#define ATTILE_TESTS_SIMULATOR_MACHINE_H

#include "tests/simulator/Simulator.h"

#include <bit>
#include <map>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace attile::simulator {

using Word = std::uint64_t;
constexpr int WarpSize = 32;
using Lanes = std::array<Word, WarpSize>;
/// As on an H100, the start of shared memory is the system's.
constexpr Word SharedBase = 1024;

inline void require(bool holds, const char *otherwise) {
  if (!holds)
    throw std::runtime_error(otherwise);
}

struct Type {
  /// `b`, `u`, `s` or `f`.
  char kind = 'b';
  int bits = 0;
  int exponentBits = 0;
  /// How many of them a register holds.
  int count = 1;

  static std::optional<Type> named(std::string_view name);
  Word truncate(Word word) const { return word & ~Word{0} >> (64 - bits); }
  std::int64_t extend(Word word) const {
    return kind == 's'
               ? static_cast<std::int64_t>(word << (64 - bits)) >> (64 - bits)
               : truncate(word);
  }
  double decode(Word word) const;
  Word encode(double value) const;
};

/// Numbers and symbols have registers too. A vector, `a|b` and an address are
/// each a list of them.
using Operand = std::vector<int>;

struct Warp;
/// Returns false if it must wait, and be tried again.
using Action = std::function<bool(Warp &)>;

struct Instruction {
  std::string_view text;
  /// Its name, cut at the dots.
  std::vector<std::string_view> parts;
  std::vector<Type> types;
  std::vector<Operand> operands;
  /// What its addresses add to their registers.
  std::vector<std::int64_t> offsets;
  std::optional<int> guard;
  bool guardIsNegated = false;
  std::size_t target = 0;
  Action action;

  std::string_view name() const { return parts.front(); }
  bool has(std::string_view part) const;
};

struct Program {
  explicit Program(std::string_view ptx);

  std::vector<Instruction> instructions;
  std::map<std::string_view, int> registers;
  std::vector<std::string_view> parameters;
};

struct Block {
  struct Meeting {
    Word arrived = 0, number = 0;
  };
  struct Barrier {
    std::int64_t count, pending, bytes = 0;
    Word phase = 0;
  };

  /// Check the bounds and the alignment. The last `spare` bytes may be outside.
  std::byte *shared(Word address, std::size_t bytes);
  std::byte *global(Word address, std::size_t bytes,
                    std::size_t spare = 0) const;

  const Launch &launch;
  std::vector<std::byte> memory;
  std::array<Meeting, 16> meetings{};
  std::map<Word, Barrier> barriers;
};

struct Warp {
  template <typename F>
  void forEachLane(F act) const {
    for (std::uint32_t rest = active; rest; rest &= rest - 1)
      act(std::countr_zero(rest));
  }
  Lanes &operator[](int number) { return registers[number]; }
  Lanes &operator[](const Operand &operand) { return registers[operand[0]]; }
  Word address(const Instruction &op, std::size_t operand, int lane) {
    return (*this)[op.operands[operand]][lane] + op.offsets[operand];
  }

  Block *block = nullptr;
  int number = 0;
  std::vector<Lanes> registers;
  /// The lanes that are at each instruction.
  std::map<std::size_t, std::uint32_t> places;
  /// Those that run the present one.
  std::uint32_t active = 0;
  std::optional<Word> awaitedMeeting;
};

/// The 128-byte swizzle.
inline Word swizzle(Word address) { return address ^ (address >> 7 & 7) << 4; }

/// Each gives nothing for an instruction of another family.
Action arithmetic(const Instruction &op);
Action memoryAccess(const Instruction &op);
Action matrixOperation(const Instruction &op);

} // namespace attile::simulator

#endif // ATTILE_TESTS_SIMULATOR_MACHINE_H
