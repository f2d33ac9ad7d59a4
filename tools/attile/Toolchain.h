// The outside programs that some outputs need, which are found on the PATH.

#ifndef ATTILE_TOOLS_ATTILE_TOOLCHAIN_H
#define ATTILE_TOOLS_ATTILE_TOOLCHAIN_H

#include <string>

namespace attile::cli {

/// The cubin that NVIDIA's `ptxas` makes of `ptx`. If `verbose`, it reports its
/// registers and spills.
std::string assemble(const std::string &ptx, const std::string &arch,
                     bool verbose = false);

/// The shared library that `cc` makes of `source`, linked to attile's runtime.
std::string linkShared(const std::string &source);

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_TOOLCHAIN_H
