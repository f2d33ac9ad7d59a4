// Line information, which becomes PTX's `.loc`, for profilers and debuggers.

#ifndef ATTILE_BACKENDS_NVPTX_LINES_H
#define ATTILE_BACKENDS_NVPTX_LINES_H

#include "backends/nvptx/Thread.h"

namespace attile::nvptx {

/// Attributes what `thread` builds from now on to the line of `location`.
void setLine(Thread &thread, mlir::Location location);

} // namespace attile::nvptx

#endif // ATTILE_BACKENDS_NVPTX_LINES_H
