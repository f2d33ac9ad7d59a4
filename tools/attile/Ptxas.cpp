#include "tools/attile/Ptxas.h"

#include "runtime/Files.h"
#include "tools/attile/TensorFiles.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

namespace attile::cli {
namespace {

class ScratchFolder {
public:
  ScratchFolder()
      : path(std::filesystem::temp_directory_path() / "attile-XXXXXX") {
    if (!mkdtemp(path.data()))
      refuse(path, std::strerror(errno));
  }
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path;
};

} // namespace

std::string assemble(const std::string &ptx, const std::string &arch) {
  ScratchFolder folder;
  std::string input = folder.path + "/kernel.ptx";
  std::string output = folder.path + "/kernel.cubin";
  writeFile(input, {ptx});
  std::array<const char *, 7> words{"ptxas",       "-arch", arch.c_str(),
                                    input.c_str(), "-o",    output.c_str(),
                                    nullptr};
  pid_t child = 0;
  if (int error = posix_spawnp(&child, words[0], nullptr, nullptr,
                               const_cast<char **>(words.data()), environ))
    throw Error(ErrorKind::File,
                std::string("cannot run ptxas, which is in the CUDA toolkit "
                            "and in PyPI's nvidia-cuda-nvcc: ") +
                    std::strerror(error));
  int status = 0;
  waitpid(child, &status, 0);
  Expected<std::string> cubin = readFile(output);
  if (status != 0 || !cubin)
    throw Error(ErrorKind::Source, "ptxas refused the kernel");
  return *cubin;
}

} // namespace attile::cli
