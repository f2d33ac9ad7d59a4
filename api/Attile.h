// attile's C++ interface: load a kernel, then call it, interpret it or compile
// it.
//
//   attile::Kernel linear = attile::load("linear.tile").kernel("linear");
//   attile::Tensor y = linear({{x, weight}, {{"M", 64}}}).tensor();
//
// Every function may throw attile::Error, and any thread may call any of them.

#ifndef ATTILE_API_ATTILE_H
#define ATTILE_API_ATTILE_H

#include "api/Error.h"
#include "api/Tensor.h"
#include "runtime/Processors.h"

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace attile {

namespace frontend {
struct Function;
struct Module;
} // namespace frontend

struct KernelImage;
struct Plan;
struct Value;
using Tuple = std::vector<Value>;

/// The text of a module or of a function, and where errors should say it is.
struct SourceText {
  std::string file;
  std::string text;
  unsigned firstLine = 1;
};

/// A function in the kernel language: a kernel, or a `Const` argument of one.
class ATTILE_API Function {
public:
  /// Parses one `def` or `lambda`. It may use the names of `constants`, and it
  /// takes `parameters` after its own.
  static Function
  parse(SourceText source,
        const std::vector<std::pair<std::string, Value>> &constants,
        std::vector<std::string> parameters = {});

  explicit Function(frontend::Function function);

  const std::string &name() const;
  const std::string &documentation() const;
  /// The text that defines it, which may define other functions too; then the
  /// texts that it imports or captures.
  std::vector<SourceText> sources() const;
  const frontend::Function &parsed() const { return *function; }

private:
  std::shared_ptr<const frontend::Function> function;
};

/// A name of the language, such as "tanh", as a value.
struct Builtin {
  std::string name;
};

using None = std::monostate;

/// An argument or a result.
struct Value : std::variant<None, bool, std::int64_t, double, std::string,
                            DType, Builtin, Function, Tensor, Tuple> {
  using variant::variant;
  template <typename T>
  Value(const std::optional<T> &value)
      : Value(value ? Value(*value) : Value()) {}
};

struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;
};

struct ATTILE_API Results {
  /// What the kernel returns.
  Value value;
  /// The tensors in `value`, in order, and the variables that held them.
  std::vector<std::pair<std::string, Tensor>> tensors;
  /// What the call needs besides: see `CallOptions::workspace`.
  std::int64_t workspaceBytes = 0;
  /// With `shapesOnly`, for a framework that traces with symbolic sizes: the
  /// host part, which lives as long as the kernel, and its registers' values.
  const Plan *plan = nullptr;
  std::vector<std::int64_t> registers;

  /// The first tensor, or the one that the variable `name` held.
  const Tensor &tensor(std::string_view name = {}) const;
};

struct CallOptions {
  /// The CUstream that a GPU works on. The call does not wait for it.
  void *stream = nullptr;
  /// Where a call with no tensor among its arguments runs.
  Device device;

  /// Only checks the arguments, and tells what the call would return and need.
  /// Tensors need no data, and results have none.
  bool shapesOnly = false;

  /// The memory of the tensors that the kernel makes and returns, in the order
  /// that it returns them. If this is empty, they are allocated.
  std::vector<Tensor> results;
  /// `Results::workspaceBytes` on the tensors' device, aligned to 256 bytes,
  /// that nothing else uses during the call. If this is null, it is allocated.
  void *workspace = nullptr;
  /// Gives memory to a row-major tensor that has none. The default is
  /// `Tensor::empty`.
  std::function<Tensor(const Tensor &)> allocate;

  /// Runs in the interpreter, even if the tensors must be copied from a GPU.
  bool interpret = false;
  /// Runs on GPU 0 if the tensors are on the CPU, and copies them there and
  /// back.
  bool offload = false;
  /// The GPU to compile for, such as "sm_90a", if not the tensors' own. The
  /// interpreter then runs that GPU's scheduled IR, and checks its barriers.
  std::string arch;
  /// For scheduled IR: how many blocks run, and the order of their roles.
  int blocks = 2;
  std::uint64_t seed = 0;
  /// Takes each line that an interpreted kernel prints.
  std::function<void(std::string_view)> print;
  /// With a count, they stand for those on which the call runs.
  Processors processors = {};

  /// Runs in the interpreter under the checker, and throws a CheckError if that
  /// finds anything. With an `arch`, it checks that GPU's schedule as well.
  bool check = false;
  /// The arguments with which `attile debug` repeats this call, for findings to
  /// quote. If there are none, a call that has findings is saved in a file.
  std::string replay;
  /// Opens the debugger first: on the terminal, or else for these commands.
  std::optional<std::vector<std::string>> debug;
  /// Ignores the environment's settings, tuning records and `breakpoint()`.
  bool plain = false;
};

/// The forms that a launch takes on its way to a GPU. A library has code for
/// tensors that are less aligned than the arguments too.
enum class Stage : std::uint8_t { Tile, Sched, Ptx, Library };

struct CompiledLaunch {
  std::string name;
  /// Tile IR, optimised; scheduled IR; LLVM IR; and PTX.
  std::string tile, sched, llvm, ptx;
  /// A line for each of its roles and rings.
  std::string description;
  /// Each slower route that the lowering took and why, with its source line.
  std::vector<std::string> remarks;
  /// What the runtime launches, and the operands that must then be aligned.
  std::shared_ptr<const KernelImage> image;
  std::vector<std::uint32_t> aligned;
  /// For a library: the launch for ever fewer aligned operands, down to none.
  std::vector<CompiledLaunch> fallbacks;
};

struct Compiled {
  /// The host part and the launches, as the front end made them.
  std::string tile;
  std::vector<CompiledLaunch> launches;
  /// The host part as the runtime runs it. It lives as long as the kernel.
  const Plan *plan = nullptr;
};

struct Parameter {
  enum class Kind : std::uint8_t {
    Tensor,
    InOut,
    Bool,
    Int,
    Float,
    Any,
    Const
  };
  std::string name;
  Kind kind = Kind::Tensor;
  std::optional<Value> defaultValue;
};

/// Copies share the code that has been compiled so far.
class ATTILE_API Kernel {
public:
  explicit Kernel(Function function);

  const Function &function() const;
  const std::vector<Parameter> &parameters() const;

  /// Runs the kernel where its tensors are.
  Results operator()(const Arguments &arguments,
                     const CallOptions &options = {}) const;

  /// Compiles for `arch` as far as `last`. It needs no GPU, and of the tensors
  /// only their types, shapes, strides and alignment.
  Compiled compile(const Arguments &arguments, const std::string &arch,
                   Stage last = Stage::Ptx) const;

  /// Throws an error that shows where `parameter` is declared: for callers that
  /// convert arguments.
  [[noreturn]] void reject(std::string_view parameter, ErrorKind kind,
                           std::string message) const;

private:
  class State;
  std::shared_ptr<State> state;
};

/// A `.tile` file and those that it imports.
class ATTILE_API Module {
public:
  /// Imports are read from the folder of `source.file`.
  static Module parse(SourceText source);

  explicit Module(std::shared_ptr<const frontend::Module> module)
      : module(std::move(module)) {}

  std::vector<std::string> kernelNames() const;
  Function function(const std::string &name) const;
  /// Keep the result, which holds the code that is compiled for it.
  Kernel kernel(const std::string &name) const {
    return Kernel(function(name));
  }

private:
  std::shared_ptr<const frontend::Module> module;
};

ATTILE_API Module load(const std::string &path);

/// One of the files of attile's own library, such as "multi_head".
ATTILE_API Module library(std::string_view name);

/// While one lives, the interpreter calls `check` on this thread about ten
/// times a second. What that throws ends the call, and leaves its tensors
/// part-written.
class ATTILE_API Interruptible {
public:
  explicit Interruptible(void (*check)());
  Interruptible(const Interruptible &) = delete;
  Interruptible &operator=(const Interruptible &) = delete;
  ~Interruptible();

private:
  void (*outer)();
};

/// Waits for every GPU that attile has used, and throws if a kernel failed a
/// check there.
ATTILE_API void synchronize();

ATTILE_API std::string_view version();

} // namespace attile

#endif // ATTILE_API_ATTILE_H
