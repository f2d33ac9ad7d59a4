#include "runtime/Format.h"

#include <array>
#include <charconv>
#include <cmath>
#include <print>

namespace attile {

std::string text::vformat(std::string_view pattern, std::format_args values) {
  return std::vformat(pattern, values);
}

void text::write(std::FILE *stream, std::string_view text) {
  std::print(stream, "{}", text);
}

template <typename Float>
static std::string shortest(Float value) {
  // A NaN's sign depends on the processor that made it.
  if (std::isnan(value))
    return "nan";
  Float size = std::abs(value);
  bool isFixed = size == 0 || (size >= Float(1e-4) && size < Float(1e16));
  std::array<char, 32> digits;
  return {digits.data(),
          std::to_chars(digits.data(), digits.data() + digits.size(), value,
                        isFixed ? std::chars_format::fixed
                                : std::chars_format::scientific)
              .ptr};
}

std::string text::number(float value) { return shortest(value); }
std::string text::number(double value) { return shortest(value); }

std::string text::real(double value) {
  std::string digits = number(value);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0"
                                                          : digits;
}

std::string text::fill(std::string_view message,
                       std::span<const std::string> values) {
  std::string filled;
  for (std::size_t at = 0, used = 0; at < message.size(); ++at) {
    std::string_view pair = message.substr(at, 2);
    if (pair == "{}")
      filled += used < values.size() ? values[used++] : "?";
    else
      filled += pair.front();
    at += pair == "{}" || pair == "{{" || pair == "}}";
  }
  return filled;
}

} // namespace attile
