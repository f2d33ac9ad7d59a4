// NumPy's .npy format: a magic string, a version, the length of a header that
// is a Python dict, and the data.

#include "runtime/Format.h"
#include "runtime/Json.h"
#include "tools/attile/Elements.h"
#include "tools/attile/TensorFiles.h"

#include <cstring>

namespace attile::cli {

constexpr std::string_view Magic = "\x93NUMPY";

/// The dict, which NumPy writes with `repr`, respelt as JSON.
static nlohmann::json parseHeader(std::string header) {
  std::erase(header, ' ');
  for (auto [python, json] :
       {std::pair<std::string_view, const char *>{"'", "\""},
        {"(", "["},
        {",)", "]"},
        {")", "]"},
        {",}", "}"},
        {"True", "true"},
        {"False", "false"}})
    for (std::size_t at; (at = header.find(python)) != std::string::npos;)
      header.replace(at, python.size(), json);
  return nlohmann::json::parse(header);
}

Tensor readNpy(std::string_view bytes, const std::string &label) {
  if (!bytes.starts_with(Magic))
    refuse(label, "this is not a .npy file");
  std::size_t start = bytes.substr(Magic.size()).starts_with('\1') ? 10 : 12;
  std::uint32_t length = 0;
  if (bytes.size() >= start)
    std::memcpy(&length, bytes.data() + 8, start - 8);
  if (bytes.size() < start + length)
    refuse(label, "the header is cut short; is the file truncated?");

  Stored stored;
  try {
    nlohmann::json header =
        parseHeader(std::string(bytes.substr(start, length)));
    if (!header.at("descr").is_string())
      refuse(label, "attile cannot read an array of records");
    stored = {header.at("descr"), header.at("shape"), false,
              header.at("fortran_order")};
  } catch (const nlohmann::json::exception &) {
    refuse(label, "the header is damaged");
  }
  stored.bigEndian = stored.type.starts_with('>');
  stored.type.erase(0, stored.type.find_first_not_of("<>|="));
  // NumPy saves ml_dtypes' bfloat16 as two opaque bytes.
  if (stored.type == "V2")
    stored.type = "bf16";
  return decode(stored, bytes.substr(start + length), label);
}

std::string formatNpy(const Tensor &original) {
  // The format cannot name the narrower floats, and f32 holds them exactly.
  bool named = storedTypeOf(original.dtype).size() == 2;
  Tensor tensor = named ? original : convert(original, DType::F32);
  std::string header = text::format(
      "{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
      storedTypeOf(tensor.dtype), text::join(tensor.extents(), ", "),
      tensor.rank == 1 ? "," : "");
  // The data starts at a multiple of 64 bytes.
  header.resize((header.size() + 74) / 64 * 64 - 11, ' ');
  header += '\n';
  std::string file(Magic);
  file += {1, 0, static_cast<char>(header.size()),
           static_cast<char>(header.size() >> 8)};
  return file.append(header).append(bytesOf(tensor));
}

} // namespace attile::cli
