// Follows each NaN and each overflow, element by element, from the operation
// that made it to wherever it goes.
//
// Every element of a register or of memory has a *mark*: zero, or the number of
// its origin. An operation's result takes the earliest mark among the elements
// that it was computed from, unless its value shows that they did not matter:
//
//  1. A NaN, or an overflow of f32's range, ends where the result is finite.
//  2. An overflow of a narrower type goes on through finite results, but not as
//     a -inf, which is a mask; nor through a factor of zero or a clamp.
//  3. An integer that wrapped goes on through integer arithmetic.
//  4. `where` passes on only the side that it chooses.

#ifndef ATTILE_INTERPRETER_CHECKS_ORIGINS_H
#define ATTILE_INTERPRETER_CHECKS_ORIGINS_H

#include "interpreter/checks/Shadow.h"

#include <map>

namespace attile::interpreter {

struct Origin {
  enum class Kind : uint8_t { NaN, Argument, Infinite, Overflow, Wrap };
  Kind kind;
  uint8_t arity = 0;
  const Instruction *instruction;
  const RegisterType *type;
  /// When it was made, as the observer numbers moments.
  size_t moment;
  /// In the instruction's tile.
  int64_t position;
  std::array<double, 3> operands{};
  /// Of an Argument, or of a sum in memory.
  const std::byte *address = nullptr;

  /// As the source might spell it: "70000.to(f16)", "inf * 0".
  std::string expression() const;
};

/// Observes one machine at a time, whose operations are all apart.
class Origins {
public:
  /// With `blamesArguments`, a NaN that is loaded from one is an origin too.
  Origins(const Shadow &shadow, bool blamesArguments,
          std::function<size_t(const Instruction &)> when)
      : shadow(shadow), blamesArguments(blamesArguments),
        when(std::move(when)) {}

  void beginPoint(const Program &program);
  /// Call these around each step. `before` gives the origin of a wrapped index,
  /// if the step is about to use one.
  const Origin *before(Machine &machine);
  void after(Machine &machine);

  /// The earliest origin that has reached `extent`, and an element that it has.
  std::optional<std::pair<Origin, const std::byte *>>
  findIn(const Extent &extent);

private:
  using Mark = uint32_t;
  /// Empty if all are zero.
  using Marks = std::vector<Mark>;
  struct Source {
    double value;
    Mark mark;
  };
  /// The elements that one element is computed from, or the most telling.
  struct Sources : std::array<Source, 3> {
    uint8_t count = 0;
    void add(Source source) { (*this)[count++] = source; }
  };
  struct Memory {
    Words marks;
    bool isMarked = false;
  };

  Mark markOf(Reg reg, int64_t position) const {
    return marks[reg].empty() ? 0 : marks[reg][position];
  }
  Source source(Reg reg, int64_t position) const {
    return {given.at(reg)[position], markOf(reg, position)};
  }
  /// Whichever has the earlier mark, or failing that is further from finite.
  static Source telling(Source a, Source b);
  /// The most telling in each row of the matrix `reg`, or in each column.
  std::vector<Source> summarize(Reg reg, bool ofColumns, Reg keep = NoReg);
  bool isClean(Machine &machine, Reg result) const;
  Mark originate(Origin::Kind kind, Reg reg, int64_t position,
                 const Sources &sources, const std::byte *address = nullptr);
  Mark judge(Reg reg, int64_t position, double value, const Sources &sources,
             bool overflowed, const std::byte *address = nullptr);
  template <typename SourcesOf>
  void derive(Machine &machine, Reg result, SourcesOf sourcesOf);
  template <typename From>
  void rearrange(Reg result, Reg source, From from);

  void follow(Machine &machine, const op::Move &move);
  void follow(Machine &machine, const op::Splat &splat);
  void follow(Machine &machine, const op::Transpose &transpose);
  void follow(Machine &machine, const op::Restride &restride);
  void follow(Machine &machine, const op::Reshape &reshape);
  void follow(Machine &machine, const op::Concat &concat);
  void follow(Machine &machine, const op::Chain &chain);
  void follow(Machine &machine, const op::Dot &dot);
  void follow(Machine &machine, const op::Reduce &reduce);
  void follow(Machine &machine, const op::Cumsum &cumsum);
  void follow(Machine &machine, const op::SoftmaxStep &step);
  void follow(Machine &machine, const Access &access);

  const Shadow &shadow;
  bool blamesArguments;
  std::function<size_t(const Instruction &)> when;
  std::vector<Origin> origins;
  /// How many of them memory may refer to.
  size_t stored = 0;
  std::map<const Extent *, Memory> memory;
  const Program *program = nullptr;
  std::vector<Marks> marks;

  // Of the step that is under way.
  const Instruction *instruction = nullptr;
  std::optional<size_t> moment;
  std::map<Reg, Elements> given;
  std::vector<std::pair<int64_t, Matrix>> touched;
  /// What an atomic add found in memory.
  std::vector<double> sums;
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_CHECKS_ORIGINS_H
