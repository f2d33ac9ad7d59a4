// Records of the fastest way to run a call, which later calls follow.
// docs/tuning.md is their manual.

#ifndef ATTILE_API_TUNING_H
#define ATTILE_API_TUNING_H

#include "api/Attile.h"

namespace attile {

struct Tuning {
  /// For `Const` parameters that a call leaves at their defaults.
  std::vector<std::pair<std::string, Value>> constants;
  /// Empty, or a GPU with options for its schedule, such as "sm_90a:slots=2".
  std::string arch;
};

/// The calls that one record serves.
struct ATTILE_API TuningKey {
  std::string kernel;
  /// A checksum of the kernel's source.
  std::string source;
  /// "cpu", or a GPU such as "sm_90a".
  std::string target;
  /// Those that are not defaults, with tensors' shapes rounded up.
  std::string arguments;

  /// Of a call on `device`, or for `arch` if that is not empty.
  static TuningKey of(const Kernel &kernel, const Arguments &arguments,
                      Device device, std::string_view arch);

  /// Replaces this key's record in the user's file. Returns the file's path.
  std::string save(const Tuning &tuning) const;

  bool operator==(const TuningKey &) const = default;
};

ATTILE_API bool isDefault(const Parameter &parameter, const Value &value);

/// Throws unless a record with these constants could be saved.
ATTILE_API void requireRecordable(const Tuning &tuning);

} // namespace attile

#endif // ATTILE_API_TUNING_H
