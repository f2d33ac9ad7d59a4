// Tidies text that people have typed or saved.

#ifndef ATTILE_RUNTIME_TEXT_H
#define ATTILE_RUNTIME_TEXT_H

#include <algorithm>
#include <string>
#include <string_view>

namespace attile {

inline std::string trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(" \t\r") + 1));
}

inline std::string_view withoutByteOrderMark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

} // namespace attile

#endif // ATTILE_RUNTIME_TEXT_H
