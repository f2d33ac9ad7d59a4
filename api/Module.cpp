// Source text in, functions out.

#include "api/Binding.h"
#include "api/Library.h"
#include "api/Report.h"
#include "runtime/Files.h"

namespace attile {

static frontend::Source convert(SourceText source) {
  return {std::move(source.file), std::move(source.text), source.firstLine};
}

Function::Function(frontend::Function function)
    : function(std::make_shared<frontend::Function>(std::move(function))) {}

Function
Function::parse(SourceText source,
                const std::vector<std::pair<std::string, Value>> &constants,
                std::vector<std::string> parameters) {
  frontend::Closure closure{{}, std::move(parameters)};
  for (const auto &[name, value] : constants)
    closure.constants.emplace_back(name, convert(value));
  const frontend::Source text = convert(std::move(source));
  return Function(orRaise(frontend::parseFunction(text, std::move(closure)),
                          std::array{&text}));
}

const std::string &Function::name() const { return function->name(); }

const std::string &Function::documentation() const {
  return function->documentation();
}

std::vector<SourceText> Function::sources() const {
  std::vector<SourceText> texts;
  for (const frontend::Source *source : frontend::sourcesOf(*function->module))
    texts.push_back({source->file, source->text, source->firstLine});
  return texts;
}

Module Module::parse(SourceText source) {
  const frontend::Source text = convert(std::move(source));
  return Module(orRaise(frontend::parseModule(text), std::array{&text}));
}

std::vector<std::string> Module::kernelNames() const {
  std::vector<std::string> names;
  for (const frontend::Function &kernel : frontend::kernelsOf(module))
    names.push_back(kernel.name());
  return names;
}

Function Module::function(const std::string &name) const {
  return Function(orRaise(frontend::findFunction(module, name),
                          frontend::sourcesOf(*module)));
}

Module load(const std::string &path) {
  return Module::parse(
      {path, orRaise(readFile(path, frontend::MaxSourceBytes + 1))});
}

Module library(std::string_view name) {
  std::string path = std::string(LibraryFolder).append(name) + ".tile";
  std::optional<std::string> text = readLibrary(path);
  if (!text)
    throw Error(ErrorKind::File, "attile's library has no " + path);
  return Module(orRaise(
      frontend::parseModule({path, std::move(*text)}, readLibrary), {}));
}

} // namespace attile
