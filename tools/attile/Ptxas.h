// Assembles PTX ahead of time, with NVIDIA's assembler.

#ifndef ATTILE_TOOLS_ATTILE_PTXAS_H
#define ATTILE_TOOLS_ATTILE_PTXAS_H

#include <string>

namespace attile::cli {

/// The cubin that `ptxas`, found on the PATH, makes of `ptx`.
std::string assemble(const std::string &ptx, const std::string &arch);

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_PTXAS_H
