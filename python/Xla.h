// Lets XLA's programs call kernels, with no Python between them.

#ifndef ATTILE_PYTHON_XLA_H
#define ATTILE_PYTHON_XLA_H

#include <nanobind/nanobind.h>

namespace attile::python {

void bindXla(nanobind::module_ &module);

} // namespace attile::python

#endif // ATTILE_PYTHON_XLA_H
