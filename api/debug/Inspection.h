// What may happen around an ordinary call: it is saved, stopped in, or checked.

#ifndef ATTILE_API_DEBUG_INSPECTION_H
#define ATTILE_API_DEBUG_INSPECTION_H

#include "api/Call.h"
#include "api/Debugging.h"

namespace attile::debug {

/// The environment's variables ATTILE_*. Each is empty if it is not set.
struct Settings {
  /// One pass over the environment, since every call pays for it.
  static Settings read();

  static bool isOn(std::string_view value) {
    return !value.empty() && value != "0";
  }

  std::string_view interpret, offload, check, debug, dump;
};

/// Does what `options` and `settings` ask, and runs `call`.
Expected<Results> inspect(const Kernel &kernel, Call &call,
                          const Placement &placement,
                          const CallOptions &options, const Settings &settings);

/// Runs a call that prints, on a GPU or in its schedule.
Expected<Results> runAndPrint(const Kernel &kernel, Binding binding,
                              const Placement &placement, CallOptions options);

/// The call, as its arguments are now.
SavedCall save(const Kernel &kernel, const Binding &binding,
               const Placement &placement, const CallOptions &options);

/// Does `call.run` in the interpreter, and throws any findings. A NaN among the
/// arguments is one only if this call `isAsked` to be checked: elsewhere in a
/// program, it may be meant.
Expected<> check(const Kernel &kernel, Call &call, const Placement &placement,
                 const CallOptions &options, bool isAsked);

} // namespace attile::debug

#endif // ATTILE_API_DEBUG_INSPECTION_H
