// The one exception of the public interface.

#ifndef ATTILE_API_ERROR_H
#define ATTILE_API_ERROR_H

#include "runtime/Failure.h"

#include <stdexcept>

#define ATTILE_API __attribute__((visibility("default")))

namespace attile {

/// `what()` is ready to show: the place, the message, the line of source with a
/// caret, and the calls that the line was inlined through.
class ATTILE_API Error : public std::runtime_error {
public:
  Error(Failure failure, const std::string &report)
      : std::runtime_error(report), failure(std::move(failure)) {}
  /// An error that has no place in a kernel.
  Error(ErrorKind kind, const std::string &message)
      : Error({kind, message}, message) {}

  ErrorKind kind() const { return failure.kind; }
  const std::string &message() const { return failure.message; }
  const std::vector<SourceLocation> &where() const { return failure.where; }

private:
  Failure failure;
};

} // namespace attile

#endif // ATTILE_API_ERROR_H
