// Formatting. These take std::format's strings, but its machinery is compiled
// once, here: it would cost five seconds in each file that used it.

#ifndef ATTILE_RUNTIME_FORMAT_H
#define ATTILE_RUNTIME_FORMAT_H

#include <cstdio>
#include <format>
#include <span>
#include <string>

namespace attile::text {

std::string vformat(std::string_view pattern, std::format_args values);

template <typename... Values>
std::string format(std::format_string<const Values &...> pattern,
                   const Values &...values) {
  return text::vformat(pattern.get(), std::make_format_args(values...));
}

void write(std::FILE *stream, std::string_view text);

template <typename... Values>
void print(std::FILE *stream, std::format_string<const Values &...> pattern,
           const Values &...values) {
  write(stream, text::format(pattern, values...));
}

template <typename... Values>
void print(std::format_string<const Values &...> pattern,
           const Values &...values) {
  text::print(stdout, pattern, values...);
}

/// The fewest digits that give `value` back, with an exponent where Python has
/// one.
std::string number(float value);
std::string number(double value);
std::string number(std::integral auto value) {
  return text::format("{}", value);
}
/// As Python prints a float: the same, but never like an integer.
std::string real(double value);

std::string join(const auto &items, std::string_view separator,
                 std::string_view pattern = "{}") {
  std::string joined;
  for (std::string_view before; const auto &item : items) {
    joined.append(before).append(
        text::vformat(pattern, std::make_format_args(item)));
    before = separator;
  }
  return joined;
}

/// Puts `values` in the holes of a kernel's message. A hole is `{}`, and other
/// braces are doubled. One that has no value shows "?".
std::string fill(std::string_view message, std::span<const std::string> values);

} // namespace attile::text

#endif // ATTILE_RUNTIME_FORMAT_H
