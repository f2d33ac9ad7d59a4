// A KernelImage as JSON, for the cache and for compiled libraries. Every later
// release must read a library, so a new field needs a default when it is read.

#ifndef ATTILE_RUNTIME_IMAGEJSON_H
#define ATTILE_RUNTIME_IMAGEJSON_H

#include "runtime/Json.h"
#include "runtime/KernelImage.h"

namespace attile {

// NOLINTBEGIN(readability-identifier-naming)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourceLocation, file, line, column)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MapDimension, axis, extent, limit, box)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorMapSpec, operand, dimensions, swizzled,
                                   written)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FaultSite, kind, format, values, where)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelImage, name, ptx, threads, sharedBytes,
                                   persistent, drawsWork, startsEarly, maps,
                                   sites)
// NOLINTEND(readability-identifier-naming)

} // namespace attile

#endif // ATTILE_RUNTIME_IMAGEJSON_H
