// The NVPTX back end: scheduled IR to LLVM IR and PTX.

#ifndef ATTILE_BACKENDS_NVPTX_NVPTX_H
#define ATTILE_BACKENDS_NVPTX_NVPTX_H

#include "dialect/Tile.h"
#include "runtime/KernelImage.h"

namespace attile::nvptx {

/// Compiles a scheduled launch for `arch`. If `llvmIr` is given, it receives
/// the optimised LLVM IR. Errors are diagnostics.
mlir::FailureOr<KernelImage> compile(tile::LaunchOp launch,
                                     llvm::StringRef arch,
                                     std::string *llvmIr = nullptr);

} // namespace attile::nvptx

#endif // ATTILE_BACKENDS_NVPTX_NVPTX_H
