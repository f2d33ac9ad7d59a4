#include "api/Library.h"

namespace attile {

constexpr std::pair<std::string_view, std::string_view> Files[] = {
#include "api/Library.inc"
};

std::optional<std::string> readLibrary(const std::string &path) {
  for (auto [name, text] : Files)
    if (path == std::string(LibraryFolder).append(name))
      return std::string(text);
  return std::nullopt;
}

} // namespace attile
