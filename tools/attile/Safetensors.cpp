// The .safetensors format: the length of a JSON header in 8 bytes, the header,
// and the data.

#include "runtime/Json.h"
#include "tools/attile/Elements.h"
#include "tools/attile/TensorFiles.h"

#include <algorithm>
#include <cstring>

namespace attile::cli {

using Json = nlohmann::json;
using Names = std::pair<std::string_view, std::string_view>;

/// The format's name for each `Stored::type`.
constexpr std::array<Names, 14> Types{{{"BOOL", "b1"},
                                       {"I8", "i1"},
                                       {"I16", "i2"},
                                       {"I32", "i4"},
                                       {"I64", "i8"},
                                       {"U8", "u1"},
                                       {"U16", "u2"},
                                       {"U32", "u4"},
                                       {"F8_E4M3", "f8e4m3"},
                                       {"F8_E5M2", "f8e5m2"},
                                       {"F16", "f2"},
                                       {"BF16", "bf16"},
                                       {"F32", "f4"},
                                       {"F64", "f8"}}};

static Tensor readEntry(const Json &entry, std::string_view data,
                        const std::string &label) {
  Stored stored;
  std::array<std::uint64_t, 2> offsets{};
  try {
    stored = {entry.at("dtype"), entry.at("shape")};
    offsets = entry.at("data_offsets");
  } catch (const Json::exception &) {
    refuse(label, "the header is damaged");
  }
  if (const auto *type = std::ranges::find(Types, stored.type, &Names::first);
      type != Types.end())
    stored.type = type->second;
  auto [begin, end] = offsets;
  return decode(stored, data.substr(std::min(begin, data.size()), end - begin),
                label);
}

TensorFile openSafetensors(std::string bytes, const std::string &path) {
  std::uint64_t length = 0;
  if (bytes.size() >= sizeof(length))
    std::memcpy(&length, bytes.data(), sizeof(length));
  Json header;
  if (length > 0 && length <= bytes.size() - sizeof(length))
    header = Json::parse(bytes.substr(sizeof(length), length), nullptr, false);
  if (!header.is_object())
    refuse(path, "this is not a whole .safetensors file; is it truncated?");

  TensorFile file;
  header.erase("__metadata__");
  for (const auto &entry : header.items())
    file.names.push_back(entry.key());
  file.read = [header, bytes = std::move(bytes), length,
               path](const std::string &name) {
    return readEntry(header.at(name),
                     std::string_view(bytes).substr(sizeof(length) + length),
                     path + ":" + name);
  };
  return file;
}

void writeSafetensors(const std::string &path, const NamedTensors &tensors) {
  // With the widest elements first, every tensor is aligned.
  NamedTensors sorted = tensors;
  std::ranges::stable_sort(sorted, std::greater(), [](const auto &entry) {
    return sizeOf(entry.second.dtype);
  });
  Json header = Json::object();
  std::vector<std::string_view> parts(2);
  std::size_t end = 0;
  for (const auto &[name, tensor] : sorted) {
    std::size_t begin = end;
    end += parts.emplace_back(bytesOf(tensor)).size();
    header[name] = {
        {"dtype",
         std::ranges::find(Types, storedTypeOf(tensor.dtype), &Names::second)
             ->first},
        {"shape", shapeOf(tensor)},
        {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  std::uint64_t length = (text.size() + 7) / 8 * 8;
  text.resize(length, ' ');
  parts[0] = {reinterpret_cast<const char *>(&length), sizeof(length)};
  parts[1] = text;
  writeFile(path, parts);
}

} // namespace attile::cli
