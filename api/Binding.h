// Matches one call's arguments to a kernel's parameters.

#ifndef ATTILE_API_BINDING_H
#define ATTILE_API_BINDING_H

#include "api/Attile.h"
#include "frontend/Frontend.h"

namespace attile {

frontend::Argument convert(const Value &value);
Value convert(const frontend::Argument &argument);

/// A kernel's parameters.
struct Signature {
  std::string name;
  SourceLocation where;
  std::vector<Parameter> parameters;
  std::vector<SourceLocation> places;
};

/// It refers to the arguments and to the signature.
class Binding {
public:
  /// `fallback` is the device of a call that has no tensors.
  Expected<> bind(const Signature &signature, const Arguments &arguments,
                  Device fallback);
  /// The same for `given`, which has a value for each parameter.
  Expected<> bind(const Signature &signature, std::vector<const Value *> given,
                  Device fallback);
  Expected<> requireData() const;
  std::vector<frontend::Argument> forFrontend() const;

  /// One for each parameter.
  std::vector<const Value *> values;
  /// What the front end compiles in: calls that agree in it may share plans.
  std::string key;
  /// The plan's inputs, and for each the tensor that it views, if any.
  std::vector<Operand> inputs;
  struct Input {
    const Tensor *tensor = nullptr;
    bool written = false;
  };
  std::vector<Input> origins;
  Device device;

private:
  Expected<> match(const Arguments &arguments);
  void addConstant(const Value &value);
  Expected<> addInput(const Value &value, std::size_t parameter);
  Expected<> check(const Tensor &tensor, std::size_t parameter);

  const Signature *signature = nullptr;
  /// The parameter that decided `device`.
  std::optional<std::size_t> placed;
};

} // namespace attile

#endif // ATTILE_API_BINDING_H
