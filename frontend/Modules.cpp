// Parses files with their imports, and finds functions in them.

#include "frontend/Modules.h"

#include "frontend/Parser.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using llvm::StringRef;

namespace attile::frontend {
using ModulePointer = std::shared_ptr<const Module>;

namespace {
/// Parses each file once, however many others import it.
class Loader {
public:
  explicit Loader(const FileReader &reader) : reader(reader) {}
  ModulePointer load(Source source);

private:
  void import(Module &into, const std::string &name, ast::Position position);

  const FileReader &reader;
  /// Null while a file's own imports are being read.
  std::map<std::string, ModulePointer> loaded;
  unsigned depth = 0;
};
} // namespace

bool isLanguageModule(StringRef name) {
  return llvm::is_contained(
      {"attile", "attile.language", "math", "typing", "__future__"}, name);
}

void Loader::import(Module &into, const std::string &name,
                    ast::Position position) {
  if (isLanguageModule(name))
    return;
  std::string relative = name;
  std::ranges::replace(relative, '.', '/');
  llvm::SmallString<128> beside =
      llvm::sys::path::parent_path(into.source.file);
  llvm::sys::path::append(beside, relative + ".tile");
  std::string path(beside);
  if (!loaded.contains(path)) {
    std::optional<std::string> text = reader(path);
    if (!text)
      failAt(into.source, position,
             "cannot import '" + name + "': cannot read " + path,
             Error::Kind::File);
    constexpr unsigned MaxDepth = 32;
    llvm::SaveAndRestore nested(depth, depth + 1);
    if (depth > MaxDepth)
      failAt(into.source, position,
             "imports are nested too deeply; the limit is " +
                 std::to_string(MaxDepth));
    load({path, std::move(*text)});
  }
  if (!loaded[path])
    failAt(into.source, position, "'" + name + "' imports this file in turn");
  into.imports[name] = loaded[path];
}

ModulePointer Loader::load(Source source) {
  auto module = std::make_shared<Module>(Module{std::move(source)});
  module->body = Parser(module->source).file();
  loaded[module->source.file] = nullptr;
  for (const ast::Statement &node : module->body) {
    if (node.kind != ast::Statement::Kind::Import)
      continue;
    if (!node.text.empty())
      import(*module, node.text, node.position);
    else
      for (const ast::ImportedName &imported : node.names)
        import(*module, imported.name, imported.position);
  }
  return loaded[module->source.file] = module;
}

std::optional<std::string> readFile(const std::string &path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return std::nullopt;
  return (*buffer)->getBuffer().take_front(MaxSourceBytes + 1).str();
}

Result<ModulePointer> parseModule(Source source, const FileReader &reader) {
  return catching([&] { return Loader(reader).load(std::move(source)); });
}

const Module &prelude() {
  static const ModulePointer module = Loader(readFile).load({
      "prelude.tile",
#include "frontend/prelude.tile.inc"
  });
  return *module;
}

Result<Function> parseFunction(Source source, Closure closure) {
  return catching([&] {
    auto module = std::make_shared<Module>(Module{
        .source = std::move(source), .captured = std::move(closure.constants)});
    module->body.push_back(
        Parser(module->source).loneFunction(closure.parameters));
    module->addedParameters = std::move(closure.parameters);
    return Function{module, module->body[0].function.get()};
  });
}

const std::string &Function::name() const { return definition->name; }

const std::string &Function::documentation() const {
  return definition->documentation;
}

Location Function::location() const {
  return {module->source.file, definition->position.line,
          definition->position.column};
}

/// A later definition replaces an earlier one of the same name.
static std::vector<Function> functionsOf(const ModulePointer &module) {
  std::vector<Function> functions;
  llvm::StringSet<> names;
  for (const ast::Statement &node : llvm::reverse(module->body))
    if (node.kind == ast::Statement::Kind::Define &&
        names.insert(node.function->name).second)
      functions.push_back({module, node.function.get()});
  std::ranges::reverse(functions);
  return functions;
}

std::vector<Function> kernelsOf(const ModulePointer &module) {
  std::vector<Function> kernels = functionsOf(module);
  std::erase_if(kernels, [](const Function &function) {
    return !function.definition->isKernel;
  });
  return kernels;
}

Result<Function> findFunction(const ModulePointer &module,
                              const std::string &name) {
  std::vector<StringRef> names;
  for (const Function &function : functionsOf(module)) {
    if (function.name() == name)
      return function;
    names.emplace_back(function.name());
  }
  std::string hint = suggest(name, names);
  if (hint.empty())
    for (const Function &kernel : kernelsOf(module))
      hint += (hint.empty() ? "; it has " : ", ") + kernel.name();
  return std::unexpected(
      Error{Error::Kind::Source,
            module->source.file + " has no kernel '" + name + "'" + hint});
}

using ModuleSet = llvm::SetVector<const Module *>;
static void collect(const Module &module, ModuleSet &modules);

static void collect(const Argument &argument, ModuleSet &modules) {
  if (const auto *function = std::get_if<Function>(&argument))
    collect(*function->module, modules);
  if (const auto *items = std::get_if<ArgumentTuple>(&argument))
    for (const Argument &item : *items)
      collect(item, modules);
}

static void collect(const Module &module, ModuleSet &modules) {
  if (!modules.insert(&module))
    return;
  for (const auto &[name, imported] : module.imports)
    collect(*imported, modules);
  for (const auto &[name, value] : module.captured)
    collect(value, modules);
}

std::vector<const Source *> sourcesOf(const Module &module) {
  ModuleSet modules;
  collect(module, modules);
  std::vector<const Source *> sources;
  for (const Module *each : modules)
    sources.push_back(&each->source);
  return sources;
}

} // namespace attile::frontend
