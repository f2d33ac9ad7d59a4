// A kernel specialised for some arguments, and the code made from it so far.
// This is the only part of the interface that drives MLIR.

#ifndef ATTILE_API_SPECIALIZATION_H
#define ATTILE_API_SPECIALIZATION_H

#include "api/Attile.h"
#include "api/Report.h"
#include "interpreter/Interpreter.h"
#include "runtime/Gpu.h"
#include "runtime/Plan.h"

#include <bitset>

namespace attile {

/// Which operands of a launch are aligned views. Later ones count as unaligned.
using Alignment = std::bitset<256>;
Alignment alignmentOf(std::span<const Operand> operands);

/// The best target that `gpu` runs.
Expected<std::string> archOf(const Gpu &gpu);

/// Any thread may call any method. Compiling takes one lock for the process,
/// which a call whose code is ready does not touch.
class Specialization {
public:
  static Expected<std::unique_ptr<Specialization>>
  create(const frontend::Function &kernel,
         std::vector<frontend::Argument> arguments, Processors processors,
         frontend::Tracing *tracing = nullptr);
  ~Specialization();

  const Plan &plan() const { return hostPlan; }
  bool hasBreakpoint() const { return breaks; }
  bool hasPrint() const { return prints; }

  /// With an empty `arch`, the program of the tile IR; else of the schedule.
  Expected<const interpreter::Program *>
  program(std::size_t launch, std::string_view arch, Alignment alignment,
          interpreter::Apart apart = interpreter::Apart::None);

  /// With an empty `arch`, the best that `gpu` runs.
  Expected<const GpuKernel *> kernel(std::size_t launch, std::string_view arch,
                                     Alignment alignment, Gpu &gpu);

  std::string text() const;
  Expected<CompiledLaunch> compile(std::size_t launch, std::string_view arch,
                                   Alignment alignment, Stage last,
                                   Sources sources) const;

private:
  struct Ir;
  struct Key {
    std::size_t launch;
    std::string arch;
    Alignment alignment;
    /// Null for the interpreter.
    const Gpu *gpu;
    interpreter::Apart apart = interpreter::Apart::None;

    bool operator==(const Key &) const = default;
  };
  struct Code {
    std::shared_ptr<const interpreter::Program> program;
    const GpuKernel *kernel = nullptr;
  };

  Specialization();
  template <typename Make>
  Expected<const Code *> findOrMake(Key key, Make make);

  /// Holds the functions among them, whose addresses are in a signature.
  std::vector<frontend::Argument> arguments;
  Plan hostPlan;
  bool breaks = false, prints = false;
  std::unique_ptr<Ir> ir;
  std::deque<std::pair<Key, Code>> made;
};

} // namespace attile

#endif // ATTILE_API_SPECIALIZATION_H
