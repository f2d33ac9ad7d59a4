// Tells one build of the compiler from another.

#ifndef ATTILE_API_BUILDID_H
#define ATTILE_API_BUILDID_H

#include <string_view>

namespace attile {

/// The linker's digest of the library that this function is in, as raw bytes.
std::string_view buildId();

} // namespace attile

#endif // ATTILE_API_BUILDID_H
