// Reads and writes .npy, .npz and .safetensors files.

#ifndef ATTILE_TOOLS_ATTILE_TENSORFILES_H
#define ATTILE_TOOLS_ATTILE_TENSORFILES_H

#include "api/Attile.h"

namespace attile::cli {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A file's tensors. Each is decoded only when it is asked for, so one that
/// attile cannot use does not spoil the rest.
struct TensorFile {
  /// A .npy file has one tensor, with an empty name.
  std::vector<std::string> names;
  std::function<Tensor(const std::string &)> read;
};

bool isTensorFile(std::string_view path);
/// Throws unless `isTensorFile(path)`.
void requireTensorFile(const std::string &path);

TensorFile openTensors(const std::string &path);
/// The tensors are row-major and on the CPU.
void writeTensors(const std::string &path, const NamedTensors &tensors);

/// Replaces the file at once, or throws and leaves it as it was.
void writeFile(const std::string &path,
               const std::vector<std::string_view> &parts);

//===----------------------------------------------------------------------===//
// For the formats
//===----------------------------------------------------------------------===//

/// How a file lays out one tensor.
struct Stored {
  /// NumPy's letter for the kind and the size in bytes, as in "f4", or else the
  /// language's name for a type that NumPy lacks.
  std::string type;
  std::vector<std::int64_t> shape;
  bool bigEndian = false;
  bool columnMajor = false;
};

/// A row-major tensor of the nearest type that attile has.
Tensor decode(const Stored &stored, std::string_view bytes,
              const std::string &label);
/// What `Stored::type` would be.
std::string_view storedTypeOf(DType dtype);

[[noreturn]] void refuse(const std::string &label, std::string_view problem);

Tensor readNpy(std::string_view bytes, const std::string &label);
std::string formatNpy(const Tensor &tensor);
TensorFile openNpz(std::string bytes, const std::string &path);
void writeNpz(const std::string &path, const NamedTensors &tensors);
TensorFile openSafetensors(std::string bytes, const std::string &path);
void writeSafetensors(const std::string &path, const NamedTensors &tensors);

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_TENSORFILES_H
