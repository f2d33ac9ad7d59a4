#include "tools/attile/Toolchain.h"

#include "api/Programs.h"
#include "runtime/Files.h"
#include "tools/attile/TensorFiles.h"

namespace attile::cli {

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
  int status = runProgram(std::move(options), origin);
  Expected<std::string> made = readFile(output);
  if (status != 0 || !made)
    throw Error(ErrorKind::Source, program + " refused the kernel");
  return *made;
}

std::string assemble(const std::string &ptx, const std::string &arch,
                     bool verbose) {
  std::vector<std::string> options{"-arch", arch.substr(0, arch.find(':')),
                                   "-lineinfo"};
  if (verbose)
    options.emplace_back("-v");
  return translate(
      "ptxas", "which is in the CUDA toolkit and in PyPI's nvidia-cuda-nvcc",
      "kernel.ptx", ptx, options);
}

std::string linkShared(const std::string &source) {
  std::string folder = libraryFolder();
  return translate("cc", "which a .so needs and a .c does not", "library.c",
                   source,
                   {"-shared", "-fPIC", "-L", folder, "-lattile-runtime",
                    "-Xlinker", "-rpath", "-Xlinker", folder});
}

} // namespace attile::cli
