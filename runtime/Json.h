// nlohmann's JSON, which only this file includes, so that every reader has the
// same rule for integers.

#ifndef ATTILE_RUNTIME_JSON_H
#define ATTILE_RUNTIME_JSON_H

#include <nlohmann/json.hpp>

#include <utility>

/// The library would cast any number to the type asked for, whether or not it
/// fits.
template <typename Integer>
  requires std::integral<Integer> && (sizeof(Integer) > 1)
struct nlohmann::adl_serializer<Integer> {
  // NOLINTBEGIN(readability-identifier-naming)
  template <typename Json>
  static void from_json(const Json &json, Integer &value) {
    auto take = [&](const auto *held) {
      bool fits = held && std::in_range<Integer>(*held);
      value = fits ? static_cast<Integer>(*held) : 0;
      return fits;
    };
    if (json.is_number_unsigned()
            ? !take(json.template get_ptr<const std::uint64_t *>())
            : !take(json.template get_ptr<const std::int64_t *>()))
      throw Json::type_error::create(302, "expected an integer in range",
                                     &json);
  }
  template <typename Json>
  static void to_json(Json &json, Integer value) {
    nlohmann::to_json(json, value);
  }
  // NOLINTEND(readability-identifier-naming)
};

#endif // ATTILE_RUNTIME_JSON_H
