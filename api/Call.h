// One call of a specialised kernel: its memory, its launches and its results.

#ifndef ATTILE_API_CALL_H
#define ATTILE_API_CALL_H

#include "api/Binding.h"
#include "api/Specialization.h"
#include "runtime/Buffers.h"

namespace attile {

/// Where a call runs.
struct Placement {
  Gpu *gpu = nullptr;
  bool interpreted = true;
  Processors processors = {};
};

class Call {
public:
  /// `evaluation` is of the plan of `code`, on the inputs of `binding`, and has
  /// passed its guards.
  Call(Binding &binding, Specialization &code, Evaluation evaluation)
      : binding(binding), code(code), plan(code.plan()),
        evaluation(std::move(evaluation)) {}

  /// Checks the arguments and sizes the memory. Everything else needs it.
  Expected<> layOut();

  /// `gpu` has the tensors or runs the call, or is null. Nothing is written
  /// unless every launch compiles.
  Expected<> run(Gpu *gpu, bool interpret, const CallOptions &options);

  Expected<Compiled> compile(std::string_view arch, Stage last,
                             Sources sources) const;

  /// Before `run`, the tensors that the kernel makes have no data.
  Results results() const;
  /// The results, and how their shapes came about.
  Results shapes() const;

  struct Launch {
    std::size_t index;
    std::vector<Operand> operands;
    const interpreter::Program *program = nullptr;
  };
  std::vector<Launch> launches() const;
  const Binding &arguments() const { return binding; }
  Specialization &specialization() const { return code; }
  /// The allocations, as launches see them.
  std::span<const TensorView> memory() const { return buffers; }
  /// An allocation, where the caller has it.
  const Tensor &allocation(std::size_t index) const { return tensors[index]; }
  /// Whether a run on copies brings back the workspaces too.
  bool keepsWorkspaces = false;
  /// If set, this runs the launches in the interpreter's place, once the memory
  /// is ready on the CPU.
  std::function<Expected<>()> interpretWith;

private:
  Expected<Tensor> allocate(const Tensor &layout,
                            const CallOptions &options) const;
  Expected<> adopt(const Plan::Value &value, std::span<const Tensor> &given);
  Expected<> allocateResults(const CallOptions &options);
  Expected<> allocateWorkspace(const CallOptions &options);
  Expected<> interpret(const CallOptions &options);
  Expected<> runOnCopies(Gpu &gpu, Gpu::Queue &queue,
                         const CallOptions &options);
  Expected<> launch(Gpu &gpu, Gpu::Queue &queue, const CallOptions &options);
  Value collect(const Plan::Value &value, Results &results) const;

  Binding &binding;
  Specialization &code;
  const Plan &plan;
  Evaluation evaluation;

  /// One of each for each allocation: the tensor, and what launches see of it.
  std::vector<Tensor> tensors;
  std::vector<TensorView> buffers;
  Workspace workspace;
  std::int64_t workspaceBytes = 0;
  Tensor ownWorkspace;
};

} // namespace attile

#endif // ATTILE_API_CALL_H
