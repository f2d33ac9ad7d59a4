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
  Value toValue(nb::handle object);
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

/// Whether the arguments are only literals, and tensors that need no gradient,
/// while none of PyTorch's modes is on. Such a call needs nothing of Python.
bool isPlainCall(const nb::tuple &positional, const nb::dict &named);

/// The tensors among the named arguments, in order and depth first.
std::vector<Tensor *> tensorsOf(Arguments &arguments);

} // namespace attile::python

#endif // ATTILE_PYTHON_CONVERTER_H
