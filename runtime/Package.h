// A kernel's variants, compiled ahead of time: what a compiled library holds.
//
// The library's user fills in a C struct. A call runs the first variant that
// was compiled for what the struct holds.

#ifndef ATTILE_RUNTIME_PACKAGE_H
#define ATTILE_RUNTIME_PACKAGE_H

#include "runtime/KernelImage.h"
#include "runtime/Plan.h"

namespace attile {

struct Package {
  /// A member of the struct, in order.
  struct Field {
    /// An `attile_tensor` that is given or returned, `int64_t` or `double`.
    enum class Kind : std::uint8_t { Tensor, Result, Int, Float };
    Kind kind = Kind::Tensor;
    std::string name;
  };

  /// What a variant was compiled for, in one field.
  struct Demand {
    std::uint32_t field = 0;
    /// A tensor's type and rank. Without a type, it must be None.
    std::optional<DType> dtype;
    int rank = 0;
    /// A number's value.
    double value = 0;
  };

  /// Where one of the plan's inputs comes from: a field, or else a default.
  struct Input {
    std::optional<std::uint32_t> field;
    std::optional<std::int64_t> integer;
    double real = 0;
  };

  /// One way to run a launch.
  struct Code {
    std::string arch;
    /// The operands that must be aligned.
    std::vector<std::uint32_t> aligned;
    /// Its `ptx` may be a cubin.
    KernelImage image;

    /// 90 for "sm_90a".
    int capability() const;
    /// Whether a GPU of that capability and shared memory can run it.
    bool runsOn(int gpu, int sharedBytes) const;
  };

  struct Variant {
    /// The arguments that it was compiled with, for people.
    std::string description;
    std::vector<Demand> demands;
    std::vector<Input> inputs;
    /// The field of each allocation that is a result.
    std::vector<std::pair<std::uint32_t, std::uint32_t>> fieldOfAllocation;
    Plan plan;
    /// For each of the plan's launches, and for one architecture the fastest
    /// first.
    std::vector<std::vector<Code>> launches;
  };

  std::string name;
  std::vector<std::string> archs;
  std::vector<Field> fields;
  std::vector<Variant> variants;

  std::string encode() const;
  static Expected<Package> decode(std::string_view bytes);
  /// Whether each index and enumerator in it names something.
  bool isSound() const;
};

} // namespace attile

#endif // ATTILE_RUNTIME_PACKAGE_H
