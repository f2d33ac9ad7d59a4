#include "api/Records.h"

#include "api/Specialization.h"
#include "runtime/Files.h"
#include "runtime/Format.h"
#include "runtime/Json.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <bit>

namespace attile {

using Json = nlohmann::ordered_json;
using Path = std::filesystem::path;

constexpr int RecordsVersion = 1;

//===----------------------------------------------------------------------===//
// Keys
//===----------------------------------------------------------------------===//

static std::string checksumOf(const Function &function) {
  uLong sum = 0;
  for (SourceText &source : function.sources()) {
    std::erase(source.text, '\r');
    sum = crc32_z(sum, reinterpret_cast<const Bytef *>(source.text.data()),
                  source.text.size());
  }
  return text::format("{:08x}", sum);
}

/// The last axis is usually compiled in, so it is kept as it is.
static std::string describe(const Tensor &tensor) {
  std::vector<std::uint64_t> shape(tensor.extents().begin(),
                                   tensor.extents().end());
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis)
    shape[axis] = std::bit_ceil(shape[axis]);
  return text::format("{}[{}]", nameOf(tensor.dtype), text::join(shape, ","));
}

/// Unless it is `exact`, a number is only "number".
static std::string describe(const Value &value, bool exact) {
  return std::visit(
      [&]<typename T>(const T &held) -> std::string {
        if constexpr (std::is_arithmetic_v<T>) {
          return exact ? text::format("{}", held) : "number";
        } else if constexpr (std::is_same_v<T, Tuple>) {
          std::string items;
          for (const Value &item : held)
            items += (items.empty() ? "" : ",") + describe(item, exact);
          return "(" + items + ")";
        } else if constexpr (std::is_same_v<T, Tensor>) {
          return describe(held);
        } else if constexpr (std::is_same_v<T, Function>) {
          return held.name() + "@" + checksumOf(held);
        } else if constexpr (std::is_same_v<T, DType>) {
          return std::string(nameOf(held));
        } else if constexpr (std::is_same_v<T, Builtin>) {
          return held.name;
        } else if constexpr (std::is_same_v<T, None>) {
          return "None";
        } else {
          return held;
        }
      },
      value);
}

bool isDefault(const Parameter &parameter, const Value &value) {
  const std::optional<Value> &usual = parameter.defaultValue;
  return usual &&
         (&value == &*usual || describe(value, true) == describe(*usual, true));
}

static std::string describe(const Signature &signature,
                            const Binding &binding) {
  std::string text;
  for (std::size_t i = 0; i < binding.values.size(); ++i)
    if (const Parameter &parameter = signature.parameters[i];
        !isDefault(parameter, *binding.values[i]))
      text += text::format("{}{}={}", text.empty() ? "" : " ", parameter.name,
                           describe(*binding.values[i],
                                    parameter.kind == Parameter::Kind::Const));
  return text;
}

static std::string targetOf(const Gpu *gpu, std::string_view arch) {
  return !arch.empty() ? std::string(arch)
         : gpu         ? orRaise(archOf(*gpu))
                       : "cpu";
}

TuningKey TuningKey::of(const Kernel &kernel, const Arguments &arguments,
                        Device device, std::string_view arch) {
  Signature signature{kernel.function().name(), {}, kernel.parameters()};
  signature.places.resize(signature.parameters.size());
  Binding binding;
  orRaise(binding.bind(signature, arguments, device));
  return {
      signature.name, checksumOf(kernel.function()),
      targetOf(device.isGpu() ? orRaise(Gpu::get(device.gpu)) : nullptr, arch),
      describe(signature, binding)};
}

//===----------------------------------------------------------------------===//
// The file
//===----------------------------------------------------------------------===//

/// Empty if records are turned off.
static Path recordsPath() {
  if (const char *chosen = std::getenv("ATTILE_TUNING"))
    return chosen;
  if (const char *folder = std::getenv("XDG_CONFIG_HOME"); folder && *folder)
    return Path(folder) / "attile/tuning.json";
  const char *home = std::getenv("HOME");
  return home && *home ? Path(home) / ".config/attile/tuning.json" : Path();
}

static Json toJson(const Value &value) {
  return std::visit(
      []<typename T>(const T &held) -> Json {
        if constexpr (std::is_same_v<T, Tuple>) {
          Json items = Json::array();
          for (const Value &item : held)
            items.push_back(toJson(item));
          return items;
        } else if constexpr (std::is_same_v<T, None>) {
          return nullptr;
        } else if constexpr (std::is_integral_v<T> ||
                             std::is_same_v<T, std::string>) {
          return held;
        } else {
          throw Error(ErrorKind::Type, "a tuned constant must be made of ints, "
                                       "bools, strings, None and tuples");
        }
      },
      value);
}

static Value toValue(const Json &json, int depth = 0) {
  constexpr int MaxDepth = 32;
  if (json.is_array() && depth < MaxDepth) {
    Tuple items;
    for (const Json &item : json)
      items.push_back(toValue(item, depth + 1));
    return items;
  }
  return json.is_null()             ? Value()
         : json.is_boolean()        ? Value(json.get<bool>())
         : json.is_number_integer() ? Value(json.get<std::int64_t>())
                                    : Value(json.get<std::string>());
}

static Json toJson(const TuningRecord &record) {
  const auto &[key, tuning] = record;
  Json constants = Json::object();
  for (const auto &[name, value] : tuning.constants)
    constants[name] = toJson(value);
  return {{"kernel", key.kernel},   {"source", key.source},
          {"target", key.target},   {"arguments", key.arguments},
          {"constants", constants}, {"arch", tuning.arch}};
}

static std::vector<TuningRecord> read(const Path &path) {
  if (access(path.c_str(), F_OK) != 0)
    return {};
  std::string text = orRaise(readFile(path));
  std::vector<TuningRecord> records;
  try {
    const Json file = Json::parse(text);
    if (file.at("attile_tuning").get<int>() > RecordsVersion)
      throw Error(
          ErrorKind::File,
          path.string() +
              ": these tuning records were saved by a later release of attile");
    for (const Json &one :
         file.at("records").get_ref<const Json::array_t &>()) {
      Tuning tuning{{}, one.at("arch")};
      for (const auto &[name, value] :
           one.at("constants").get_ref<const Json::object_t &>())
        tuning.constants.emplace_back(name, toValue(value));
      records.emplace_back(TuningKey{one.at("kernel"), one.at("source"),
                                     one.at("target"), one.at("arguments")},
                           tuning);
    }
  } catch (const Json::exception &error) {
    throw Error(ErrorKind::File,
                text::format("{}: these tuning records are damaged; mend or "
                             "delete the file ({})",
                             path.string(), error.what()));
  }
  return records;
}

void requireRecordable(const Tuning &tuning) {
  if (recordsPath().empty())
    throw Error(ErrorKind::File,
                "ATTILE_TUNING must name a file for the record");
  toJson(TuningRecord{{}, tuning});
}

std::string TuningKey::save(const Tuning &tuning) const {
  requireRecordable(tuning);
  Path path = std::filesystem::absolute(recordsPath());
  // If these fail, so does the writing, which says why.
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  // Another process may be adding a record of its own.
  int folder = open(path.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  std::unique_ptr<int, void (*)(int *)> lock(&folder,
                                             [](int *held) { close(*held); });
  flock(folder, LOCK_EX);

  Json all = Json::array();
  for (const TuningRecord &record : read(path))
    if (record.first != *this)
      all.push_back(toJson(record));
  all.push_back(toJson(TuningRecord{*this, tuning}));
  std::string text =
      Json{{"attile_tuning", RecordsVersion}, {"records", all}}.dump(2) + "\n";
  orRaise(replaceFile(path, std::array{std::string_view(text)}));
  return path;
}

//===----------------------------------------------------------------------===//
// Finding
//===----------------------------------------------------------------------===//

Records::Records(const Function &kernel) {
  static const std::vector<TuningRecord> all = read(recordsPath());
  for (const TuningRecord &record : all)
    if (record.first.kernel == kernel.name() &&
        record.first.source == checksumOf(kernel))
      records.push_back(&record);
}

const Tuning *Records::find(const Signature &signature, const Binding &binding,
                            const Gpu *gpu, std::string_view arch) const {
  if (records.empty())
    return nullptr;
  std::string target = targetOf(gpu, arch),
              arguments = describe(signature, binding);
  for (const TuningRecord *record : records)
    if (record->first.target == target && record->first.arguments == arguments)
      return &record->second;
  return nullptr;
}

} // namespace attile
