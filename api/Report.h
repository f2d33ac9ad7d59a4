// Turns failures into text for people, and into the public exception.

#ifndef ATTILE_API_REPORT_H
#define ATTILE_API_REPORT_H

#include "api/Attile.h"
#include "frontend/Frontend.h"

#include <span>

namespace attile {

using Sources = std::span<const frontend::Source *const>;

/// The text of `kernel`, and of the functions among `arguments`.
std::vector<const frontend::Source *> sourcesOf(const Function &kernel,
                                                const Arguments &arguments);

/// The lines of `file`: as `sources` have them, or else as it is on the disk.
std::vector<std::string> linesOf(const std::string &file, Sources sources);

/// `file:line:column: severity: message`, the line and a caret, and the same
/// for each inlined call. A line that is not in `sources` is read from its
/// file.
std::string render(std::string_view severity, const Failure &failure,
                   Sources sources);

[[noreturn]] void raise(Failure failure, Sources sources = {});

SourceLocation convert(const frontend::Location &location);
Failure convert(const frontend::Error &error);

template <typename T>
T orRaise(Expected<T> result) {
  if (!result)
    raise(std::move(result.error()));
  if constexpr (!std::is_void_v<T>)
    return std::move(*result);
}

template <typename T>
T orRaise(frontend::Result<T> result, Sources sources) {
  if (!result)
    raise(convert(result.error()), sources);
  return std::move(*result);
}

} // namespace attile

#endif // ATTILE_API_REPORT_H
