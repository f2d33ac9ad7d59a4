// The files of kernels/, which the build embeds.

#ifndef ATTILE_API_LIBRARY_H
#define ATTILE_API_LIBRARY_H

#include <optional>
#include <string>
#include <string_view>

namespace attile {

/// What errors call the folder.
constexpr std::string_view LibraryFolder = "<attile>/kernels/";

/// The text at `path`, if that is in the folder.
std::optional<std::string> readLibrary(const std::string &path);

} // namespace attile

#endif // ATTILE_API_LIBRARY_H
