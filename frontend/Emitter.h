// Where the trace writes its IR: the host part, and the launch that is open.

#ifndef ATTILE_FRONTEND_EMITTER_H
#define ATTILE_FRONTEND_EMITTER_H

#include "frontend/Diagnostics.h"
#include "frontend/Objects.h"
#include "runtime/Processors.h"

#include "llvm/Support/FormatVariadic.h"

namespace attile::frontend {

class Emitter {
public:
  explicit Emitter(mlir::MLIRContext &context)
      : builder(&context), hostBuilder(&context) {}

  /// What is being evaluated. It locates operations and errors.
  struct Site {
    const Source *source = nullptr;
    ast::Position position;
    /// The call that it is inlined at, if any.
    mlir::LocationAttr caller;
  };
  Site site;
  mlir::Location location() const;

  [[noreturn]] void fail(Error::Kind kind, std::string message) const;
  template <typename... Values>
  [[noreturn]] void fail(Error::Kind kind, const char *format,
                         const Values &...values) const {
    fail(kind, llvm::formatv(format, values...).str());
  }
  mlir::Type type(Element element, ArrayRef<int64_t> shape = {}) const;

  //===--- The host part (Emitter.cpp) ---===//

  /// Until this is called, only constants can be evaluated.
  void beginModule(StringRef kernel, Processors processors);
  mlir::OwningOpRef<mlir::ModuleOp> endModule();
  mlir::OpBuilder &host();
  Number processors();
  Number isForGpu();

  /// A host scalar that is `known` in this call.
  static Number hostScalar(mlir::Value value, Number known);
  /// A literal or a host scalar, as IR in the host part.
  mlir::Value hostValue(const Number &number);
  /// Creates a pure host operation, unless it has been created before.
  mlir::Value hostOperation(mlir::OperationState &state);

  /// A literal, if a guard has made one of `number`; or else `number`.
  Number resolve(const Number &number) const;
  /// The literal that a host scalar is in this call. Leaves a guard.
  Number pin(const Number &number);
  bool decide(const Number &condition) { return pin(condition).integer != 0; }
  /// Refuses this call, and any later one, for which `condition` is false.
  void require(const Number &condition, const Text &message);
  /// Narrows a host integer's bounds to `Indices` if this call allows that.
  Number classify(Number number);

  /// Records that the source calls `object` by `name`.
  void name(const Object &object, StringRef name);

  //===--- Launches (Launches.cpp) ---===//

  bool inGrid() const { return static_cast<bool>(launch); }
  void beginLaunch(StringRef kernel);
  /// Returns the `host.launch`.
  mlir::Operation *endLaunch(const std::optional<Number> &points);

  /// Inserts into the open launch.
  mlir::OpBuilder builder;
  template <typename OpT, typename... Arguments>
  OpT create(Arguments &&...arguments) {
    return OpT::create(builder, location(),
                       std::forward<Arguments>(arguments)...);
  }
  /// The literal `value` as a scalar or a uniform tile of `type`.
  mlir::Value constant(const Number &value, mlir::Type type);
  /// A literal as a constant, or a host scalar as an argument of the launch.
  Number toDevice(const Number &number);
  mlir::Value viewOf(const Tensor &tensor);
  /// The tensor that the argument `view` is, if the launch cannot write it.
  std::optional<Tensor> readOnlyTensorOf(mlir::Value view) const;
  /// Reports `message` at run time wherever `condition` is false.
  void assertion(const Number &condition, const Text &message);

private:
  mlir::TypedAttr attribute(const Number &value, mlir::Type type) const;
  mlir::Value capture(mlir::Value hostValue, mlir::Type type, StringRef name);
  void findAliases();

  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::OpBuilder hostBuilder;
  Processors place;
  std::map<std::vector<const void *>, mlir::Value> hostOperations;
  llvm::DenseMap<mlir::Value, Number> pinned;
  llvm::DenseMap<mlir::Value, StringRef> hostNames;

  tile::LaunchOp launch;
  /// The host value behind each argument of `launch`.
  SmallVector<mlir::Value> captured;
  llvm::DenseMap<mlir::Value, Tensor> tensors;
  llvm::DenseMap<mlir::Attribute, mlir::Value> constants;
};

/// Erases what nothing observable in `root` depends on, down to single results
/// of branches and loops. The trace can then carry whatever might be needed.
void eraseDeadCode(mlir::Operation *root);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_EMITTER_H
