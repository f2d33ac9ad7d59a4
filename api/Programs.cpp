#include "api/Programs.h"

#include "runtime/Format.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace attile {

ScratchFolder::ScratchFolder()
    : path(std::filesystem::temp_directory_path() / "attile-XXXXXX") {
  if (!mkdtemp(path.data()))
    throw Error(ErrorKind::File,
                text::format("cannot make {}: {}", path, std::strerror(errno)));
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

int runProgram(std::vector<std::string> words, std::string_view origin,
               int terminal) {
  std::vector<char *> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i)
    argv[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < 3 && terminal >= 0; ++stream)
    posix_spawn_file_actions_adddup2(&actions, terminal, stream);
  pid_t child = 0;
  int error =
      posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw Error(ErrorKind::File, text::format("cannot run {}, {}: {}", words[0],
                                              origin, std::strerror(error)));
  struct sigaction ignore{}, previous{};
  ignore.sa_handler = SIG_IGN;
  sigaction(SIGINT, &ignore, &previous);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  sigaction(SIGINT, &previous, nullptr);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

std::filesystem::path libraryFolder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void *>(&libraryFolder), &library);
  return std::filesystem::canonical(library.dli_fname).parent_path();
}

} // namespace attile
