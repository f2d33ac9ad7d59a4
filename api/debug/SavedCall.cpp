// Saves calls in files that serve on any machine.
//
// After its first line, a file is little-endian words of 64 bits and strings
// that follow their lengths: the blocks of memory, `processors()`,
// `for_gpu()`, the kernel, and the arguments. A tensor is a view of a block.

#include "api/debug/Tensors.h"
#include "frontend/Ast.h"
#include "runtime/Files.h"
#include "runtime/Format.h"

#include <algorithm>

namespace attile {

using namespace debug;

constexpr std::string_view Magic = "attile call ", Version = "1\n";

SavedCall SavedCall::copiedTo(Device device) const {
  return debug::snapshot(*this, device);
}

Arguments SavedCall::named() const {
  return {{}, {arguments.begin(), arguments.end()}};
}

namespace {

/// A value's first word. These are in files, so they keep their numbers.
enum class Tag : std::uint8_t {
  None,
  Bool,
  Int,
  Float,
  String,
  Builtin,
  Tuple,
  Tensor,
  LoneFunction,
  ModuleFunction,
};

struct Writer {
  void word(std::int64_t number) {
    bytes.append(reinterpret_cast<const char *>(&number), sizeof number);
  }
  void tag(Tag tag) { word(static_cast<std::int64_t>(tag)); }
  void text(std::string_view string) {
    word(std::ssize(string));
    bytes += string;
  }
  void source(const frontend::Source &source) {
    text(source.file);
    text(source.text);
    word(source.firstLine);
  }
  void function(const frontend::Function &function);
  void tensor(const Tensor &tensor);
  void value(const Value &value);

  std::vector<Bounds> blocks;
  std::string bytes;
};

struct Reader {
  [[noreturn]] void refuse() const {
    throw Error(ErrorKind::File, path + ": this saved call is damaged");
  }
  std::string_view take(std::size_t count) {
    if (count > rest.size())
      refuse();
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  }
  std::int64_t word() {
    std::int64_t number = 0;
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }
  std::string text() { return std::string(take(word())); }
  SourceText source() {
    std::string file = text(), contents = text();
    std::size_t line = word();
    // An error's report makes room for every line before it.
    if (line > frontend::MaxSourceBytes)
      refuse();
    return {file, contents, static_cast<unsigned>(line)};
  }
  Function loneFunction(int depth);
  Function moduleFunction();
  Tensor tensor();
  Value value(int depth = 0);

  std::string path;
  std::string_view rest;
  std::vector<Tensor> blocks;
};

} // namespace

void Writer::function(const frontend::Function &function) {
  const frontend::Module &module = *function.module;
  tag(module.addedParameters ? Tag::LoneFunction : Tag::ModuleFunction);
  if (!module.addedParameters) {
    std::vector<const frontend::Source *> all = frontend::sourcesOf(module);
    word(std::ssize(all));
    for (const frontend::Source *each : all)
      source(*each);
    return text(function.name());
  }
  source(module.source);
  word(std::ssize(module.captured));
  for (const auto &[name, constant] : module.captured) {
    text(name);
    value(convert(constant));
  }
  word(std::ssize(*module.addedParameters));
  for (const std::string &name : *module.addedParameters)
    text(name);
}

Function Reader::loneFunction(int depth) {
  SourceText own = source();
  std::vector<std::pair<std::string, Value>> constants;
  for (std::int64_t left = word(); left > 0; --left) {
    std::string name = text();
    constants.emplace_back(name, value(depth + 1));
  }
  std::vector<std::string> parameters;
  for (std::int64_t left = word(); left > 0; --left)
    parameters.push_back(text());
  return Function::parse(std::move(own), constants, std::move(parameters));
}

Function Reader::moduleFunction() {
  std::vector<SourceText> all;
  for (std::int64_t left = word(); left > 0; --left)
    all.push_back(source());
  if (all.empty())
    refuse();
  auto read = [&](const std::string &file) -> std::optional<std::string> {
    auto found = std::ranges::find(all, file, &SourceText::file);
    return found == all.end() ? std::nullopt : std::optional(found->text);
  };
  return Module(orRaise(frontend::parseModule(
                            {all[0].file, all[0].text, all[0].firstLine}, read),
                        {}))
      .function(text());
}

void Writer::tensor(const Tensor &tensor) {
  tag(Tag::Tensor);
  text(nameOf(tensor.dtype));
  word(tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    word(tensor.shape[axis]);
    word(tensor.strides[axis]);
  }
  if (tensor.elements() == 0)
    return;
  auto block = std::ranges::find_if(
      blocks, [&](Bounds bounds) { return bounds.holds(tensor); });
  word(block - blocks.begin());
  word(reinterpret_cast<std::uintptr_t>(tensor.data) - block->begin);
}

Tensor Reader::tensor() {
  std::optional<DType> dtype = findDType(text());
  std::int64_t rank = word();
  if (!dtype || rank < 0 || rank > MaxRank)
    refuse();
  Tensor tensor(nullptr, *dtype, std::vector<std::int64_t>(rank));
  // In floats, which do not wrap.
  double low = 0, high = sizeOf(*dtype);
  for (int axis = 0; axis < rank; ++axis) {
    tensor.shape[axis] = word();
    if (tensor.shape[axis] < 0)
      refuse();
    tensor.strides[axis] = word();
    double reach = (tensor.shape[axis] - 1.0) * tensor.strides[axis];
    (reach < 0 ? low : high) += reach * sizeOf(*dtype);
  }
  if (std::ranges::contains(tensor.extents(), 0))
    return tensor;
  std::size_t block = word();
  std::int64_t offset = word();
  if (block >= blocks.size() || offset + low < 0 ||
      offset + high > blocks[block].shape[0])
    refuse();
  placeIn(tensor, blocks[block], offset);
  return tensor;
}

void Writer::value(const Value &given) {
  if (const auto *flag = std::get_if<bool>(&given)) {
    tag(Tag::Bool), word(*flag);
  } else if (const auto *integer = std::get_if<std::int64_t>(&given)) {
    tag(Tag::Int), word(*integer);
  } else if (const auto *real = std::get_if<double>(&given)) {
    tag(Tag::Float), word(std::bit_cast<std::int64_t>(*real));
  } else if (const auto *string = std::get_if<std::string>(&given)) {
    tag(Tag::String), text(*string);
  } else if (const auto *dtype = std::get_if<DType>(&given)) {
    tag(Tag::Builtin), text(nameOf(*dtype));
  } else if (const auto *builtin = std::get_if<Builtin>(&given)) {
    tag(Tag::Builtin), text(builtin->name);
  } else if (const auto *tuple = std::get_if<Tuple>(&given)) {
    tag(Tag::Tuple), word(std::ssize(*tuple));
    for (const Value &item : *tuple)
      value(item);
  } else if (const auto *view = std::get_if<Tensor>(&given)) {
    tensor(*view);
  } else if (const auto *callable = std::get_if<Function>(&given)) {
    function(callable->parsed());
  } else {
    tag(Tag::None);
  }
}

Value Reader::value(int depth) {
  constexpr int MaxDepth = 200;
  if (depth > MaxDepth)
    refuse();
  switch (static_cast<Tag>(word())) {
  case Tag::None:
    return {};
  case Tag::Bool:
    return word() != 0;
  case Tag::Int:
    return word();
  case Tag::Float:
    return std::bit_cast<double>(word());
  case Tag::String:
    return text();
  case Tag::Builtin:
    return convert(frontend::Argument(frontend::Builtin{text()}));
  case Tag::Tuple: {
    Tuple items;
    for (std::int64_t left = word(); left > 0; --left)
      items.push_back(value(depth + 1));
    return items;
  }
  case Tag::Tensor:
    return tensor();
  case Tag::LoneFunction:
    return loneFunction(depth);
  case Tag::ModuleFunction:
    return moduleFunction();
  }
  refuse();
}

std::string SavedCall::writeIn(const std::string &folder) const {
  Writer head, body{blocksOf(*this)};
  head.bytes.append(Magic).append(Version);
  head.word(std::ssize(body.blocks));
  for (Bounds bounds : body.blocks) {
    head.word(bounds.begin % MemoryAlignment);
    head.word(bounds.end - bounds.begin);
  }
  body.word(processors.count);
  body.word(processors.areGpu ? 1 : 0);
  body.function(kernel.function().parsed());
  body.word(std::ssize(arguments));
  for (const auto &[name, value] : arguments) {
    body.text(name);
    body.value(value);
  }
  std::vector<std::string_view> parts{head.bytes};
  std::ranges::transform(body.blocks, std::back_inserter(parts), bytesIn);
  parts.emplace_back(body.bytes);

  std::size_t hash = 0;
  for (std::string_view part : parts)
    hash = hash * 31 + std::hash<std::string_view>()(part);
  std::filesystem::path path =
      std::filesystem::path(folder) /
      text::format("{}-{:016x}.call", kernel.function().name(), hash);
  // If this fails, so does the writing, which says why.
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  orRaise(replaceFile(path, parts, 0600));
  return path;
}

SavedCall SavedCall::read(const std::string &path) {
  std::string bytes = orRaise(readFile(path));
  Reader reader{path, bytes};
  if (!bytes.starts_with(Magic))
    throw Error(ErrorKind::File, path + ": this is not a saved call");
  if (reader.take(Magic.size() + Version.size()).substr(Magic.size()) !=
      Version)
    throw Error(ErrorKind::File,
                path + ": this call was saved by a later release of attile");
  std::vector<std::pair<std::int64_t, std::int64_t>> blocks;
  for (std::int64_t left = reader.word(); left > 0; --left)
    blocks.push_back({reader.word(), reader.word()});
  for (auto [skew, size] : blocks)
    reader.blocks.push_back(blockOf(reader.take(size), skew));
  Processors processors{reader.word(), reader.word() != 0};
  Value function = reader.value();
  if (processors.count < 0 || processors.count > INT32_MAX ||
      !std::holds_alternative<Function>(function))
    reader.refuse();
  SavedCall call{Kernel(std::get<Function>(function)), {}, processors};
  for (std::int64_t left = reader.word(); left > 0; --left) {
    std::string name = reader.text();
    call.arguments.emplace_back(name, reader.value());
  }
  return call;
}

} // namespace attile
