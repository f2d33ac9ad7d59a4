// `attile compile --emit library`.

#ifndef ATTILE_TOOLS_ATTILE_LIBRARY_H
#define ATTILE_TOOLS_ATTILE_LIBRARY_H

#include "runtime/Package.h"
#include "tools/attile/Commands.h"

namespace attile::cli {

/// Compiles each variant for each architecture, and writes the library and its
/// header.
void writeLibrary(const Options &options);

/// Whether C and C++ both take `name` for a member or a function.
bool isIdentifier(std::string_view name);

std::string headerOf(const Package &package);
/// C that holds the package and defines what the header declares.
std::string sourceOf(const Package &package);

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_LIBRARY_H
