// A package is one line, which holds the format's version, and then CBOR.

#include "runtime/Package.h"

#include "runtime/ImageJson.h"

// NOLINTBEGIN(readability-identifier-naming)
template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json &stored, const std::optional<T> &value) {
    if (value)
      stored = *value;
  }
  static void from_json(const json &stored, std::optional<T> &value) {
    if (!stored.is_null())
      value = stored.get<T>();
  }
};

namespace attile {

#define ATTILE_STORE NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE
ATTILE_STORE(Plan::Instruction, opcode, a, b, c)
ATTILE_STORE(Plan::Scalar, type, value)
ATTILE_STORE(Plan::Check, format, values, where)
ATTILE_STORE(Plan::Allocation, name, dtype, shape, fill, isResult)
ATTILE_STORE(Plan::ViewAxis, source, extent, step)
ATTILE_STORE(Plan::View, origin, axes)
ATTILE_STORE(Plan::Value, kind, scalar, index, view)
ATTILE_STORE(Plan::Launch, operands, points)
ATTILE_STORE(Plan, constants, instructions, checks, allocations, launches)
ATTILE_STORE(Package::Field, kind, name)
ATTILE_STORE(Package::Demand, field, dtype, rank, value)
ATTILE_STORE(Package::Input, field, integer, real)
ATTILE_STORE(Package::Code, arch, aligned, image)
ATTILE_STORE(Package::Variant, description, demands, inputs, fieldOfAllocation,
             plan, launches)
ATTILE_STORE(Package, name, archs, fields, variants)
#undef ATTILE_STORE
// NOLINTEND(readability-identifier-naming)

constexpr std::string_view Header = "attile-library 1\n";

std::string Package::encode() const {
  std::string bytes(Header);
  nlohmann::json::to_cbor(nlohmann::json(*this), bytes);
  return bytes;
}

Expected<Package> Package::decode(std::string_view bytes) {
  if (!bytes.starts_with(Header))
    return fail(ErrorKind::File, "a later release of attile compiled this "
                                 "library, so it needs that one's runtime");
  auto damaged = [] {
    return fail(ErrorKind::File, "this compiled library is damaged");
  };
  try {
    auto package =
        nlohmann::json::from_cbor(bytes.substr(Header.size())).get<Package>();
    return package.isSound() ? Expected<Package>(std::move(package))
                             : damaged();
  } catch (const nlohmann::json::exception &) {
    return damaged();
  }
}

int Package::Code::capability() const {
  return std::stoi(arch.substr(std::strlen("sm_")));
}

bool Package::Code::runsOn(int gpu, int sharedBytes) const {
  // PTX runs on every later GPU, machine code only within its generation, and
  // "sm_90a" on no other.
  int own = capability();
  bool isAssembled = image.ptx.starts_with("\177ELF");
  return image.sharedBytes <= sharedBytes &&
         (arch.ends_with('a')
              ? own == gpu
              : own <= gpu && (!isAssembled || own / 10 == gpu / 10));
}

} // namespace attile
