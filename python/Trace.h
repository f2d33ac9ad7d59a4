// What a framework that traces a program must know of a call that has no data.

#ifndef ATTILE_PYTHON_TRACE_H
#define ATTILE_PYTHON_TRACE_H

#include "python/Converter.h"

namespace attile::python {

/// Checks a call whose tensors are TensorSpecs on the GPU `gpu`, or on the CPU
/// if that is -1. Returns the fields of `Trace` in attile/_tracing.py.
nb::tuple trace(const Kernel &kernel, const nb::dict &named, int gpu);

} // namespace attile::python

#endif // ATTILE_PYTHON_TRACE_H
