#include "frontend/Diagnostics.h"

namespace attile::frontend {

void failAt(const Source &source, ast::Position position, std::string message,
            Error::Kind kind) {
  throw Error{kind,
              std::move(message),
              {{source.file, position.line, position.column}}};
}

std::string suggest(llvm::StringRef name,
                    llvm::ArrayRef<llvm::StringRef> candidates) {
  llvm::StringRef nearest;
  unsigned best = (name.size() + 2) / 3 + 1;
  for (llvm::StringRef candidate : candidates) {
    unsigned distance = name.edit_distance_insensitive(candidate, true, best);
    // Two letters that changed places are one slip.
    if (distance == 2 && std::ranges::is_permutation(name, candidate))
      distance = 1;
    if (distance < best && distance < name.size()) {
      best = distance;
      nearest = candidate;
    }
  }
  return nearest.empty() ? "" : "; did you mean '" + nearest.str() + "'?";
}

std::string counted(std::size_t count, llvm::StringRef one,
                    llvm::StringRef many) {
  return std::to_string(count) + " " + (count == 1 ? one : many).str();
}

} // namespace attile::frontend
