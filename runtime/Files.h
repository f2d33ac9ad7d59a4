// Whole files, read at once and replaced at once.

#ifndef ATTILE_RUNTIME_FILES_H
#define ATTILE_RUNTIME_FILES_H

#include "runtime/Failure.h"

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace attile {

/// The file's contents, or their first `most` bytes.
Expected<std::string> readFile(const std::filesystem::path &path,
                               std::size_t most = SIZE_MAX);

/// The contents of a plain file, if no other user could have written them.
std::optional<std::string> readOwnFile(const std::filesystem::path &path);

/// How the name of a file starts while `replaceFile` writes it. Only a process
/// that is killed leaves one.
constexpr std::string_view DraftPrefix = ".attile-draft-";

/// Makes `parts`, in order, the contents of `path`. A reader sees the old file
/// or the new, and a failure leaves the old one. A new file gets `mode`, less
/// the umask. A pipe or a device is simply written to.
Expected<> replaceFile(const std::filesystem::path &path,
                       std::span<const std::string_view> parts,
                       unsigned mode = 0666);

} // namespace attile

#endif // ATTILE_RUNTIME_FILES_H
