// Whole files, read at once and replaced at once.

#ifndef ATTILE_RUNTIME_FILES_H
#define ATTILE_RUNTIME_FILES_H

#include "runtime/Failure.h"

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace attile {

Expected<std::string> readFile(const std::filesystem::path &path);

/// Makes `parts`, in order, the contents of `path`. A reader sees the old file
/// or the new, and a failure leaves the old one. A new file gets `mode`, less
/// the umask. A pipe or a device is simply written to.
Expected<> replaceFile(const std::filesystem::path &path,
                       std::span<const std::string_view> parts,
                       unsigned mode = 0666);

} // namespace attile

#endif // ATTILE_RUNTIME_FILES_H
