#include "tools/attile/Arguments.h"

#include "runtime/Format.h"
#include "tools/attile/Elements.h"
#include "tools/attile/TensorFiles.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <ranges>

namespace attile::cli {
namespace {

/// Reads the value of one parameter.
struct ValueParser {
  Value parse(std::string_view text) const;

  std::optional<Tensor> parseTensor(std::string_view text) const;
  Tensor make(std::string_view text) const;
  Tensor read(const std::string &path, std::string member) const;

  const Words &options;
  const Parameter &parameter;
};

} // namespace

template <typename T>
static std::optional<T> parseNumber(std::string_view text) {
  if (text.starts_with('+'))
    text.remove_prefix(1);
  T number{};
  auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (end != text.end() || error == std::errc::invalid_argument)
    return std::nullopt;
  if (error != std::errc())
    throw Error(ErrorKind::Value, text::format("{} is out of range", text));
  return number;
}

/// Splits at each `separator` that is outside parentheses.
static std::vector<std::string_view> split(std::string_view text,
                                           char separator) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  for (std::size_t i = 0, depth = 0; i < text.size(); ++i) {
    depth += (text[i] == '(') - (text[i] == ')');
    if (text[i] == separator && depth == 0) {
      parts.push_back(text.substr(start, i - start));
      start = i + 1;
    }
  }
  parts.push_back(text.substr(start));
  return parts;
}

/// Removes the last `:part` of `text`, and returns it.
static std::string_view popPart(std::string_view &text) {
  std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos)
    return {};
  std::string_view part = text.substr(colon + 1);
  text = text.substr(0, colon);
  return part;
}

Tensor ValueParser::make(std::string_view text) const {
  std::vector<std::string_view> parts = split(text, ':');
  std::optional<DType> dtype =
      parts.size() == 3 ? findDType(parts[2]) : DType::F32;
  bool valid = parts.size() <= 3 && dtype;
  std::vector<std::int64_t> shape;
  for (std::string_view extent : split(parts[1], 'x')) {
    shape.push_back(parseNumber<std::int64_t>(extent).value_or(-1));
    valid &= shape.back() >= 0;
  }
  if (!valid)
    throw Error(ErrorKind::Value,
                text::format("expected a shape and a type, as in "
                             "{}:2x300x4x64:bf16, not '{}'",
                             parts[0], text));
  if (!options.needData)
    return {nullptr, *dtype, shape};
  if (parts[0] == "random")
    return makeRandom(*dtype, shape, options.seed, parameter.name);
  Tensor zeros = Tensor::empty(*dtype, shape);
  std::fill_n(static_cast<char *>(zeros.data), bytesOf(zeros).size(), 0);
  return zeros;
}

Tensor ValueParser::read(const std::string &path, std::string member) const {
  TensorFile file = openTensors(path);
  if (member.empty())
    member = file.names.size() == 1 ? file.names.front() : parameter.name;
  if (!std::ranges::contains(file.names, member))
    refuse(path, text::format("there is no tensor '{}' among [{}]; choose one "
                              "with {}:NAME",
                              member, text::join(file.names, ", "), path));
  return file.read(member);
}

std::optional<Tensor> ValueParser::parseTensor(std::string_view text) const {
  if (text.starts_with("random:") || text.starts_with("zeros:"))
    return make(text);
  std::string_view rest = text;
  std::optional<DType> dtype = findDType(popPart(rest));
  if (dtype)
    text = rest;
  std::string_view member = isTensorFile(text) ? "" : popPart(text);
  if (!isTensorFile(text))
    return std::nullopt;
  Tensor tensor = read(std::string(text), std::string(member));
  return convert(tensor, dtype.value_or(tensor.dtype));
}

Value ValueParser::parse(std::string_view text) const {
  while (text.starts_with(' '))
    text.remove_prefix(1);
  if (text == "None")
    return {};
  if (parameter.kind <= Parameter::Kind::InOut) {
    if (std::optional<Tensor> tensor = parseTensor(text))
      return *tensor;
    throw Error(ErrorKind::Type,
                text::format("expected a .npy, .npz or .safetensors file, or "
                             "random:SHAPE:TYPE, not '{}'",
                             text));
  }

  bool enclosed = text.starts_with('(') && text.ends_with(')');
  std::vector<std::string_view> parts = split(text, ',');
  if (enclosed || parts.size() > 1) {
    if (parts.size() == 1)
      parts = split(text.substr(1, text.size() - 2), ',');
    if (parts.back().empty())
      parts.pop_back();
    Tuple items;
    for (std::string_view part : parts)
      items.push_back(parse(part));
    return items;
  }
  if (text == "True" || text == "true" || text == "False" || text == "false")
    return text.size() == 4;
  if (std::optional<std::int64_t> integer = parseNumber<std::int64_t>(text))
    return *integer;
  if (std::optional<double> real = parseNumber<double>(text))
    return *real;
  if (std::optional<DType> dtype = findDType(text))
    return *dtype;
  if (std::optional<Tensor> tensor = parseTensor(text))
    return *tensor;
  if (std::string_view file = text, name = popPart(file);
      file.ends_with(".tile") && !name.empty())
    return load(std::string(file)).function(std::string(name));

  if (text.size() > 1 && std::strchr("'\"", text[0]) && text.ends_with(text[0]))
    return std::string(text.substr(1, text.size() - 2));
  // Any string is true, so a misspelt False must not become one.
  if (parameter.defaultValue &&
      std::holds_alternative<bool>(*parameter.defaultValue))
    throw Error(ErrorKind::Type,
                text::format("expected True or False, not '{}'", text));
  return std::string(text);
}

Kernel loadKernel(const std::string &word) {
  std::string_view file = word;
  std::string name(word.ends_with(".tile") ? "" : popPart(file));
  constexpr std::string_view Own = "library:";
  Module module = file.starts_with(Own) ? library(file.substr(Own.size()))
                                        : load(std::string(file));
  std::vector<std::string> names = module.kernelNames();
  if (name.empty() && names.size() != 1)
    refuse(std::string(file),
           text::format("choose one of its kernels, [{}], with {}:NAME",
                        text::join(names, ", "), file));
  return module.kernel(name.empty() ? names.front() : name);
}

NamedValues parseArguments(const Kernel &kernel, const Words &words) {
  const std::vector<Parameter> &parameters = kernel.parameters();
  NamedValues values;
  std::vector<std::string> files;
  for (const std::string &word : words.words) {
    std::size_t equals = word.find('=');
    if (equals == std::string::npos) {
      files.push_back(word);
      continue;
    }
    auto &[name, value] = values.emplace_back(word.substr(0, equals), Value());
    // The kernel itself refuses a name that it lacks.
    auto parameter = std::ranges::find(parameters, name, &Parameter::name);
    if (parameter == parameters.end())
      continue;
    try {
      value = ValueParser{words, *parameter}.parse(word.substr(equals + 1));
    } catch (const Error &error) {
      if (!error.where().empty())
        throw;
      kernel.reject(name, error.kind(),
                    text::format("for '{}': {}", name, error.message()));
    }
  }

  // What is given by name wins over a file.
  std::size_t named = values.size();
  for (const std::string &path : files) {
    if (!isTensorFile(path) || path.ends_with(".npy"))
      kernel.reject(
          {}, ErrorKind::Type,
          text::format("expected NAME=VALUE, or a .npz or .safetensors "
                       "file of arguments, not '{}'",
                       path));
    TensorFile file = openTensors(path);
    for (const std::string &name : file.names)
      if (std::ranges::contains(parameters, name, &Parameter::name) &&
          !std::ranges::contains(std::span(values).first(named), name,
                                 &NamedValues::value_type::first))
        values.emplace_back(name, file.read(name));
  }
  return values;
}

std::string wordFor(const Value &value) {
  return std::visit(
      []<typename T>(const T &held) -> std::string {
        if constexpr (std::is_same_v<T, Tensor>)
          return text::format("{}[{}]", nameOf(held.dtype),
                              text::join(held.extents(), ", "));
        else if constexpr (std::is_same_v<T, Tuple>)
          return text::format(
              "({})", text::join(std::views::transform(held, wordFor), ","));
        else if constexpr (std::is_same_v<T, Function>)
          return held.sources().front().file + ":" + held.name();
        else if constexpr (std::is_same_v<T, DType>)
          return std::string(nameOf(held));
        else if constexpr (std::is_same_v<T, Builtin>)
          return held.name;
        else if constexpr (std::is_same_v<T, bool>)
          return held ? "True" : "False";
        else if constexpr (std::is_arithmetic_v<T>)
          return text::number(held);
        else if constexpr (std::is_same_v<T, std::string>)
          return held;
        else
          return "None";
      },
      value);
}

} // namespace attile::cli
