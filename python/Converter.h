// Python's objects as attile's values, and back.

#ifndef ATTILE_PYTHON_CONVERTER_H
#define ATTILE_PYTHON_CONVERTER_H

#include "api/Attile.h"

#include <nanobind/nanobind.h>

namespace attile::python {

namespace nb = nanobind;

/// A tensor's type and shape, without data.
struct TensorSpec {
  Tensor tensor;
};

/// Serves one call, and keeps what it allocates alive. It needs the GIL.
class Converter {
public:
  /// An Error's message continues a sentence that starts with the value's name.
  Value toValue(nb::handle object, int depth = 0);
  /// The result refers to the keys of `named`.
  Arguments toArguments(const Kernel &kernel, const nb::tuple &positional,
                        const nb::dict &named);
  static nb::object toObject(const Value &value);

  /// Makes a PyTorch tensor if any argument was one, or else a NumPy array.
  Tensor allocate(Tensor layout);

  /// PyTorch's current stream on the arguments' GPU.
  void *stream() const;

private:
  Tensor fromTorch(nb::handle object);

  bool sawTorch = false;
  Device device;
  std::vector<nb::object> alive;
};

/// What a call needs of Python.
enum class CallKind : std::uint8_t {
  /// Nothing: it has only literals and ordinary tensors, and none of PyTorch's
  /// modes is on.
  Plain,
  /// The same, but autograd wants gradients for positional tensors.
  Recorded,
  Other,
};
CallKind kindOf(const nb::tuple &positional, const nb::dict &named,
                bool differentiable);

/// The tensors among the named arguments, in order and depth first.
std::vector<Tensor *> tensorsOf(Arguments &arguments);

} // namespace attile::python

#endif // ATTILE_PYTHON_CONVERTER_H
