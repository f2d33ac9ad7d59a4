#include "tools/attile/TensorFiles.h"

#include "runtime/Files.h"
#include "runtime/Format.h"
#include "tools/attile/Elements.h"

#include <algorithm>
#include <cstring>

namespace attile::cli {
namespace {

struct StoredType {
  std::string_view name;
  int size;
  DType dtype;
  /// Converts one element, if attile lacks its type.
  void (*convert)(const char *, char *) = nullptr;
};

template <typename From, typename To>
void convertElement(const char *from, char *to) {
  From value;
  std::memcpy(&value, from, sizeof(value));
  auto converted = static_cast<To>(value);
  std::memcpy(to, &converted, sizeof(converted));
}

/// The first of each DType is its own.
constexpr std::array<StoredType, 14> StoredTypes{{
    {"b1", 1, DType::Bool},
    {"i1", 1, DType::I8},
    {"i4", 4, DType::I32},
    {"i8", 8, DType::I64},
    {"f8e4m3", 1, DType::F8E4M3},
    {"f8e5m2", 1, DType::F8E5M2},
    {"f2", 2, DType::F16},
    {"bf16", 2, DType::BF16},
    {"f4", 4, DType::F32},
    {"f8", 8, DType::F32, convertElement<double, float>},
    {"i2", 2, DType::I32, convertElement<std::int16_t, std::int32_t>},
    {"u1", 1, DType::I32, convertElement<std::uint8_t, std::int32_t>},
    {"u2", 2, DType::I32, convertElement<std::uint16_t, std::int32_t>},
    {"u4", 4, DType::I64, convertElement<std::uint32_t, std::int64_t>},
}};

} // namespace

void refuse(const std::string &label, std::string_view problem) {
  throw Error(ErrorKind::File, text::format("{}: {}", label, problem));
}

std::string_view storedTypeOf(DType dtype) {
  return std::ranges::find(StoredTypes, dtype, &StoredType::dtype)->name;
}

Tensor decode(const Stored &stored, std::string_view bytes,
              const std::string &label) {
  const auto *type =
      std::ranges::find(StoredTypes, stored.type, &StoredType::name);
  if (type == StoredTypes.end())
    refuse(label, text::format("attile has no element type like '{}'; save "
                               "floats, signed integers or bools",
                               stored.type));
  std::size_t needed = type->size;
  for (std::int64_t extent : stored.shape)
    if (extent < 0 || __builtin_mul_overflow(needed, extent, &needed))
      refuse(label, "the shape in the header is impossible");
  if (bytes.size() != needed)
    refuse(label,
           text::format("the shape ({}) needs {} bytes of data, but there "
                        "are {}; is the file {}?",
                        text::join(stored.shape, ", "), needed, bytes.size(),
                        bytes.size() < needed ? "truncated" : "damaged"));
  if (stored.type == "f8")
    text::print(stderr, "note: {}: float64 is rounded to f32\n", label);

  Tensor tensor = Tensor::empty(type->dtype, stored.shape);
  auto *data = static_cast<char *>(tensor.data);
  if (!type->convert && !stored.bigEndian && !stored.columnMajor) {
    std::ranges::copy(bytes, data);
    return tensor;
  }
  for (std::int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    std::int64_t place = stored.columnMajor ? 0 : i;
    for (std::int64_t axis = 0, rest = i; stored.columnMajor && rest > 0;
         rest /= tensor.shape[axis++])
      place += rest % tensor.shape[axis] * tensor.strides[axis];
    std::array<char, 8> element{};
    bytes.copy(element.data(), type->size, i * type->size);
    if (stored.bigEndian)
      std::reverse(element.begin(), element.begin() + type->size);
    char *to = data + place * sizeOf(tensor.dtype);
    if (type->convert)
      type->convert(element.data(), to);
    else
      std::copy_n(element.begin(), type->size, to);
  }
  return tensor;
}

bool isTensorFile(std::string_view path) {
  return path.ends_with(".npy") || path.ends_with(".npz") ||
         path.ends_with(".safetensors");
}

void requireTensorFile(const std::string &path) {
  if (!isTensorFile(path))
    refuse(path, "a file of tensors must end in .npy, .npz or .safetensors");
}

TensorFile openTensors(const std::string &path) {
  requireTensorFile(path);
  Expected<std::string> bytes = readFile(path);
  if (!bytes)
    throw Error(ErrorKind::File, bytes.error().message);
  if (path.ends_with(".npz"))
    return openNpz(std::move(*bytes), path);
  if (path.ends_with(".safetensors"))
    return openSafetensors(std::move(*bytes), path);
  return {{""}, [bytes = std::move(*bytes), path](const std::string &) {
            return readNpy(bytes, path);
          }};
}

void writeTensors(const std::string &path, const NamedTensors &tensors) {
  requireTensorFile(path);
  if (path.ends_with(".npz"))
    return writeNpz(path, tensors);
  if (path.ends_with(".safetensors"))
    return writeSafetensors(path, tensors);
  if (tensors.size() != 1)
    refuse(path, text::format("a .npy file holds one tensor, but there are {}; "
                              "write .npz or .safetensors",
                              tensors.size()));
  writeFile(path, {formatNpy(tensors.front().second)});
}

void writeFile(const std::string &path,
               const std::vector<std::string_view> &parts) {
  if (Expected<> written = replaceFile(path, parts); !written)
    throw Error(ErrorKind::File, written.error().message);
}

} // namespace attile::cli
