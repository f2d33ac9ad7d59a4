// Runs other programs, on files in a folder of their own.

#ifndef ATTILE_API_PROGRAMS_H
#define ATTILE_API_PROGRAMS_H

#include "api/Error.h"

#include <filesystem>

namespace attile {

/// A new private folder, which is removed with all that is in it.
class ATTILE_API ScratchFolder {
public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;
  ~ScratchFolder();

  std::string path;
};

/// Runs `words[0]`, with no shell, and returns its status. `origin` says what
/// it is, should it be missing. Its standard streams are `terminal`, or with -1
/// this process's own. Ctrl-C meanwhile is for it alone.
ATTILE_API int runProgram(std::vector<std::string> words,
                          std::string_view origin, int terminal = -1);

/// The lib/ that holds attile's libraries. The command is in bin/ beside it.
ATTILE_API std::filesystem::path libraryFolder();

} // namespace attile

#endif // ATTILE_API_PROGRAMS_H
