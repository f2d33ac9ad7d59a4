// The words of a command line as a kernel and its arguments.

#ifndef ATTILE_TOOLS_ATTILE_ARGUMENTS_H
#define ATTILE_TOOLS_ATTILE_ARGUMENTS_H

#include "api/Attile.h"

namespace attile::cli {

/// `FILE:NAME`, or just `FILE` if it has one kernel; or `library:FILE:NAME`.
Kernel loadKernel(const std::string &word);

struct Words {
  /// Each is `NAME=VALUE`, or a file that gives every tensor that it can.
  std::vector<std::string> words;
  /// Of `random:` tensors.
  std::uint64_t seed = 0;
  /// If not, tensors that are not in files get no data.
  bool needData = true;
};

using NamedValues = std::vector<std::pair<std::string, Value>>;

/// Tensors are row-major and on the CPU.
NamedValues parseArguments(const Kernel &kernel, const Words &words);

/// `value` as a word would give it, but with only the type and shape of a
/// tensor.
std::string wordFor(const Value &value);

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_ARGUMENTS_H
