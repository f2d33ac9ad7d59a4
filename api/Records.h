// Finds the tuning record that serves a call.

#ifndef ATTILE_API_RECORDS_H
#define ATTILE_API_RECORDS_H

#include "api/Binding.h"
#include "api/Tuning.h"
#include "runtime/Gpu.h"

namespace attile {

using TuningRecord = std::pair<TuningKey, Tuning>;

/// One kernel's, from the file as it was when the process made its first
/// kernel.
class Records {
public:
  explicit Records(const Function &kernel);

  bool isEmpty() const { return records.empty(); }

  /// `gpu` is null if the call is interpreted.
  const Tuning *find(const Signature &signature, const Binding &binding,
                     const Gpu *gpu, std::string_view arch) const;

private:
  std::vector<const TuningRecord *> records;
};

} // namespace attile

#endif // ATTILE_API_RECORDS_H
