// The front end: source text in, tile IR out.
//
// A kernel is specialised by tracing its host part with one call's arguments.
// Where the trace needs a run-time value as a constant (the size of a tile, the
// condition of an `if`) it takes this call's and leaves a guard. The result
// serves every call that passes its guards; another call is specialised anew.

#ifndef ATTILE_FRONTEND_FRONTEND_H
#define ATTILE_FRONTEND_FRONTEND_H

#include "runtime/Processors.h"

#include <cstdint>
#include <expected>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace mlir {
class MLIRContext;
class ModuleOp;
template <typename>
class OwningOpRef;
} // namespace mlir

namespace attile::frontend {

/// Of one file.
constexpr std::size_t MaxSourceBytes = 4 << 20;

struct Source {
  std::string file;
  /// UTF-8. A byte order mark and any line endings are accepted.
  std::string text;
  /// The line of `file` that `text` starts on. The text may be indented.
  unsigned firstLine = 1;
};

/// Lines and columns count from 1, and columns in characters.
struct Location {
  std::string file;
  unsigned line = 0;
  unsigned column = 0;
};

struct Error {
  enum class Kind : std::uint8_t {
    Source, ///< The text is wrong.
    Type,   ///< An argument is of the wrong type or rank.
    Value,  ///< An argument has the wrong shape or value.
    File,   ///< A file cannot be read.
  };
  Kind kind = Kind::Source;
  std::string message;
  /// The place in the kernel, then the calls that it was inlined through.
  std::vector<Location> where;
};

template <typename T>
using Result = std::expected<T, Error>;

/// A parsed file and the files that it imports. Immutable, so threads share it.
struct Module;
struct Tracing;
namespace ast {
struct Function;
} // namespace ast

/// A `def` or a `lambda` at the top of a module. Two are the same function
/// exactly if their `definition`s are equal.
struct Function {
  std::shared_ptr<const Module> module;
  const ast::Function *definition = nullptr;

  const std::string &name() const;
  /// The docstring, or nothing.
  const std::string &documentation() const;
  Location location() const;
};

/// What specialising needs to know of a tensor.
struct TensorArgument {
  /// As the language spells it: "bf16".
  std::string dtype;
  std::vector<std::int64_t> shape;
};

/// A name of the language: an element type such as "bf16", a function such as
/// "tanh", or "language" or "math" for those modules themselves.
struct Builtin {
  std::string name;
};

struct Argument;
using ArgumentTuple = std::vector<Argument>;

/// The value of a parameter or of a captured name. `std::monostate` is `None`.
struct Argument
    : std::variant<std::monostate, bool, std::int64_t, double, std::string,
                   Builtin, Function, TensorArgument, ArgumentTuple> {
  using variant::variant;
};

struct Parameter {
  enum class Kind : std::uint8_t {
    Tensor, ///< No annotation: a tensor or `None`.
    InOut,  ///< The same, and it may be stored to.
    Bool,   ///< Run-time scalars. Each may be `None` if that is its default.
    Int,
    Float, ///< Also takes an int.
    Any,   ///< A tensor, a run-time scalar, `None`, or a tuple of these.
    Const, ///< Compiled in: anything but a tensor.
  };
  std::string name;
  Kind kind = Kind::Tensor;
  std::optional<Argument> defaultValue;
  Location location;
};

/// Returns a file's text, or nothing if it cannot be read.
using FileReader =
    std::function<std::optional<std::string>(const std::string &path)>;
/// The FileReader for files on disk. It reads only enough to see that a file is
/// too large.
std::optional<std::string> readFile(const std::string &path);

/// Parses a `.tile` file. `reader` is asked for the files that it imports, by
/// paths beside `source.file`.
Result<std::shared_ptr<const Module>>
parseModule(Source source, const FileReader &reader = readFile);

/// What a function from a Python program takes from its surroundings.
struct Closure {
  /// The names that its body and its defaults use, compiled in. No tensors.
  std::vector<std::pair<std::string, Argument>> constants;
  /// Names that become further parameters, after its own: captured tensors.
  std::vector<std::string> parameters;
};

/// Parses one `def`, whose decorators are ignored, or one `lambda`.
Result<Function> parseFunction(Source source, Closure closure = {});

/// The functions marked `@kernel`, in the order of the text.
std::vector<Function> kernelsOf(const std::shared_ptr<const Module> &module);

/// The kernel or plain function called `name`. The error suggests another.
Result<Function> findFunction(const std::shared_ptr<const Module> &module,
                              const std::string &name);

/// The module's text, then that of all that it imports or captures: for
/// rendering errors and for keying caches. They live as long as `module`.
std::vector<const Source *> sourcesOf(const Module &module);

Result<std::vector<Parameter>> parametersOf(const Function &kernel);

/// Specialises `kernel` for `arguments`, one for each parameter, which it
/// checks. `processors` are those of this call.
///
/// The module holds one `host.func` and a `tile.launch` for each grid that the
/// trace reached. The function's inputs are the tensors and the numbers in the
/// arguments that are not `Const`, in order and depth first. All else about the
/// arguments is compiled in: what is `None`, element types, ranks, the lengths
/// of tuples, whether a number in `Any` is a bool, an int or a float.
///
/// Loads the dialects that it needs into `context`. Tracing.h explains
/// `tracing`.
Result<mlir::OwningOpRef<mlir::ModuleOp>>
specialize(mlir::MLIRContext &context, const Function &kernel,
           std::span<const Argument> arguments, Processors processors,
           Tracing *tracing = nullptr);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_FRONTEND_H
