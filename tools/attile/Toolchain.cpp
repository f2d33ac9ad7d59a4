#include "tools/attile/Toolchain.h"

#include "runtime/Files.h"
#include "tools/attile/TensorFiles.h"

#include <dlfcn.h>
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

/// Runs `PROGRAM FILE -o OUTPUT OPTIONS`, where the file is called `name` and
/// holds `text`. Returns the output.
static std::string translate(const std::string &program, const char *origin,
                             const char *name, const std::string &text,
                             std::vector<std::string> options) {
  ScratchFolder folder;
  std::string input = folder.path + "/" + name;
  std::string output = folder.path + "/output";
  writeFile(input, {text});
  options.insert(options.begin(), {program, input, "-o", output});
  std::vector<char *> words(options.size() + 1);
  for (std::size_t i = 0; i < options.size(); ++i)
    words[i] = options[i].data();
  pid_t child = 0;
  if (int error = posix_spawnp(&child, words[0], nullptr, nullptr, words.data(),
                               environ))
    throw Error(ErrorKind::File, "cannot run " + program + ", " + origin +
                                     ": " + std::strerror(error));
  int status = 0;
  waitpid(child, &status, 0);
  Expected<std::string> made = readFile(output);
  if (status != 0 || !made)
    throw Error(ErrorKind::Source, program + " refused the kernel");
  return *made;
}

std::string assemble(const std::string &ptx, const std::string &arch,
                     bool verbose) {
  std::vector<std::string> options{"-arch", arch, "-lineinfo"};
  if (verbose)
    options.emplace_back("-v");
  return translate(
      "ptxas", "which is in the CUDA toolkit and in PyPI's nvidia-cuda-nvcc",
      "kernel.ptx", ptx, options);
}

std::string linkShared(const std::string &source) {
  // The runtime lies beside the compiler's library.
  Dl_info compiler{};
  dladdr(reinterpret_cast<void *>(&version), &compiler);
  std::string folder =
      std::filesystem::canonical(compiler.dli_fname).parent_path();
  return translate("cc", "which a .so needs and a .c does not", "library.c",
                   source,
                   {"-shared", "-fPIC", "-L", folder, "-lattile-runtime",
                    "-Xlinker", "-rpath", "-Xlinker", folder});
}

} // namespace attile::cli
