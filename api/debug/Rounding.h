// How much error rounding explains, as a share of a value's largest magnitude.
//
// Each value is allowed the error of the coarsest rounding on the way to it. So
// in a bf16 kernel the scores and the log-sum-exp are held far tighter than the
// output.

#ifndef ATTILE_API_DEBUG_ROUNDING_H
#define ATTILE_API_DEBUG_ROUNDING_H

#include "api/debug/Replay.h"

namespace attile::debug {

class Rounding {
public:
  explicit Rounding(const Replay &replay);

  double ofTensor(const std::string &name) const;
  /// `reg` is in the launch's program whose operations are all apart.
  double ofRegister(std::size_t launch, interpreter::Reg reg) const {
    return registers[launch][reg];
  }

private:
  std::map<std::string, double> tensors;
  std::vector<std::vector<double>> registers;
};

} // namespace attile::debug

#endif // ATTILE_API_DEBUG_ROUNDING_H
