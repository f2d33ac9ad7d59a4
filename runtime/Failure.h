// How the layers below the public interface report that something went wrong.

#ifndef ATTILE_RUNTIME_FAILURE_H
#define ATTILE_RUNTIME_FAILURE_H

#include <cstdint>
#include <expected>
#include <string>
#include <utility>
#include <vector>

namespace attile {

enum class ErrorKind : std::uint8_t {
  Source,   ///< The kernel's text is wrong, or does not fit the target.
  Type,     ///< An argument is missing, unknown, or of the wrong type.
  Value,    ///< A shape or a value is wrong: an `assert` failed.
  Index,    ///< The kernel reached outside a tensor.
  Schedule, ///< The scheduled IR has a race or a deadlock.
  Device,   ///< The GPU or its driver is missing, or failed.
  File,     ///< A file cannot be read or written.
};

struct SourceLocation {
  std::string file;
  unsigned line = 0;
  unsigned column = 0;
};

struct Failure {
  ErrorKind kind;
  std::string message;
  /// The place in the kernel, then the calls that it was inlined through.
  std::vector<SourceLocation> where;
};

template <typename T = void>
using Expected = std::expected<T, Failure>;

inline std::unexpected<Failure> fail(ErrorKind kind, std::string message,
                                     std::vector<SourceLocation> where = {}) {
  return std::unexpected(Failure{kind, std::move(message), std::move(where)});
}

} // namespace attile

#endif // ATTILE_RUNTIME_FAILURE_H
