// Modules, functions and calls.

#include "frontend/Coercions.h"
#include "frontend/Evaluator.h"
#include "frontend/Modules.h"
#include "frontend/Numbers.h"
#include "frontend/Tensors.h"
#include "frontend/Tracer.h"

#include "llvm/ADT/StringExtras.h"

namespace attile::frontend {
using ast::Expression;

namespace {
struct Formal {
  StringRef name;
  std::optional<Object> fallback;
  bool variadic = false, keywordOnly = false;
};
} // namespace

/// One value for each formal parameter, by Python's rules.
static std::vector<Object> match(Emitter &e, StringRef function,
                                 ArrayRef<Formal> formals,
                                 Arguments arguments) {
  std::vector<std::optional<Object>> values(formals.size());
  ArrayRef<Object> left = arguments.positional;
  std::vector<StringRef> names;
  for (auto [formal, value] : llvm::zip(formals, values)) {
    names.push_back(formal.variadic ? "" : formal.name);
    if (formal.variadic)
      value = Tuple{std::exchange(left, {}).vec()};
    else if (!formal.keywordOnly && !left.empty())
      value = left.consume_front();
  }
  if (!left.empty())
    e.fail(Error::Kind::Type, "{}() takes at most {}, but was given {}",
           function,
           counted(arguments.positional.size() - left.size(),
                   "positional argument", "positional arguments"),
           arguments.positional.size());
  for (auto &[name, value] : arguments.keywords) {
    size_t index = llvm::find(names, name) - names.begin();
    if (index == names.size())
      e.fail(Error::Kind::Type, "{}() has no parameter '{}'{}", function, name,
             suggest(name, names));
    if (values[index])
      e.fail(Error::Kind::Type, "{}() was given '{}' twice", function, name);
    values[index] = std::move(value);
  }
  std::vector<Object> bound;
  for (auto [formal, value] : llvm::zip(formals, values)) {
    if (!value && !formal.fallback)
      e.fail(Error::Kind::Type, "{}() needs the argument '{}'", function,
             formal.name);
    bound.push_back(value ? *value : *formal.fallback);
  }
  return bound;
}

Object native(StringRef name, StringRef signature, NativeBody body) {
  auto run = [name, signature, body = std::move(body)](Evaluator &evaluator,
                                                       Arguments arguments) {
    std::vector<Formal> formals;
    for (StringRef word : llvm::split(signature, ' ')) {
      Formal formal{word};
      formal.variadic = formal.name.consume_front("*");
      if (formal.name.consume_back("?"))
        formal.fallback = None();
      if (!word.empty())
        formals.push_back(formal);
    }
    return body(evaluator,
                match(evaluator.e, name, formals, std::move(arguments)));
  };
  return std::make_shared<const Callable>(
      Callable{.native = std::move(run), .builtin = name});
}

Parameter::Kind kindOf(Emitter &e, const ast::Parameter &parameter) {
  using enum Parameter::Kind;
  if (!parameter.annotation)
    return Tensor;
  // `int | None` says no more than a default of None does.
  const Expression *annotation = &*parameter.annotation;
  if (annotation->text == "|" && annotation->kind == Expression::Kind::Binary &&
      annotation->operands[1].text == "None")
    annotation = annotation->operands.data();
  static constexpr StringRef Names[] = {"Tensor", "InOut", "bool", "int",
                                        "float",  "Any",   "Const"};
  const StringRef *found = llvm::find(Names, annotation->text);
  if (found == std::end(Names))
    e.fail(
        Error::Kind::Source,
        "annotate '{}' with InOut, bool, int, float, Any or Const, or not at "
        "all for a tensor{}",
        parameter.name, suggest(annotation->text, Names));
  return static_cast<Parameter::Kind>(found - Names);
}

CallableRef Evaluator::define(const ast::Function &function) {
  Callable callable{&function, frame};
  for (const ast::Parameter &parameter : function.parameters) {
    callable.defaults.emplace_back();
    if (parameter.defaultValue)
      callable.defaults.back() = evaluate(*parameter.defaultValue);
  }
  return std::make_shared<Callable>(std::move(callable));
}

Object Evaluator::objectOf(const Argument &constant) {
  if (const auto *flag = std::get_if<bool>(&constant))
    return Number(*flag);
  if (const auto *integer = std::get_if<int64_t>(&constant))
    return Number(*integer);
  if (const auto *real = std::get_if<double>(&constant))
    return Number(*real);
  if (const auto *text = std::get_if<std::string>(&constant))
    return Text{*text};
  if (const auto *builtin = std::get_if<Builtin>(&constant))
    return member(Namespace(), builtin->name);
  if (const auto *function = std::get_if<Function>(&constant))
    return load(*function);
  if (std::holds_alternative<TensorArgument>(constant))
    e.fail(Error::Kind::Type, "a tensor cannot be compiled in; pass it to a "
                              "parameter that is not Const");
  const auto *items = std::get_if<ArgumentTuple>(&constant);
  if (!items)
    return None();
  Tuple tuple;
  for (const Argument &item : *items)
    tuple.items.push_back(objectOf(item));
  return bounded(tuple);
}

Frame &Evaluator::frameOf(const Module &module) {
  if (Frame *found = modules.lookup(&module))
    return *found;
  llvm::SaveAndRestore scope(frame, &frames.emplace_back(Frame{&module}));
  llvm::SaveAndRestore site(e.site);
  if (&module != &prelude())
    e.site = {&module.source, {module.source.firstLine, 1}};
  modules[&module] = frame;
  for (const auto &[name, value] : module.captured)
    frame->variables[name] = objectOf(value);
  run(module.body);
  return *frame;
}

CallableRef Evaluator::load(const Function &function) {
  llvm::SaveAndRestore scope(frame, &frameOf(*function.module));
  llvm::SaveAndRestore site(
      e.site, {&function.module->source, function.definition->position});
  return define(*function.definition);
}

void Evaluator::import(const Statement &node) {
  auto namespaceOf = [&](const std::string &name) {
    auto found = frame->module->imports.find(name);
    return found == frame->module->imports.end()
               ? Namespace()
               : Namespace{&frameOf(*found->second)};
  };
  if (node.text == "__future__")
    return;
  for (const ast::ImportedName &imported : node.names) {
    Visit visit(*this, imported.position);
    if (node.text.empty()) {
      frame->variables[imported.alias] = namespaceOf(imported.name);
    } else if (imported.name != "*") {
      frame->variables[imported.alias] =
          member(namespaceOf(node.text), imported.name);
    } else if (Frame *other = namespaceOf(node.text).frame) {
      for (const auto &[name, value] : other->variables)
        frame->variables[name] = value;
    }
  }
}

/// A kernel that another calls keeps the promises of its annotations.
Object Evaluator::passToKernel(const ast::Parameter &parameter, Object value) {
  using enum Parameter::Kind;
  Parameter::Kind kind = kindOf(e, parameter);
  std::string what = "'" + parameter.name + "'";
  if (value.is<None>() || kind == Any || parameter.variadic)
    return value;
  if (kind == Const)
    return mapNumbers(value, [&](const Number &number) {
      return number.onDevice() ? number : e.pin(number);
    });
  if (kind == Int)
    return asInteger(e, value, what);
  if (kind == Bool || kind == Float)
    return convertWeakly(e, asNumber(e, value, what),
                         kind == Bool ? Element::Bool : Element::F64);
  frontend::Tensor tensor = *asTensor(e, value, what);
  if (kind == InOut)
    requireWritable(e, tensor);
  tensor.writable = kind == InOut;
  return std::make_shared<const frontend::Tensor>(std::move(tensor));
}

Object Evaluator::invoke(const Callable &callee, std::vector<Object> values) {
  const ast::Function &function = *callee.definition;
  const Module &module = *callee.scope->module;
  constexpr unsigned MaxCalls = 48;
  if (calls >= MaxCalls)
    e.fail(Error::Kind::Source,
           "calls are inlined, and these nest too deeply; the limit is {}. "
           "Does '{}' call itself without end?",
           MaxCalls, function.name);
  for (auto [parameter, value] : llvm::zip(function.parameters, values))
    if (const Number *number = value.as<Number>();
        tracer && &module != &prelude() && number && !number->isTile())
      tracer->note("the argument " + parameter.name, value);
  llvm::SaveAndRestore site(e.site);
  if (&module != &prelude())
    e.site = {&module.source, function.position,
              calls ? mlir::LocationAttr(e.location()) : mlir::LocationAttr()};
  llvm::SaveAndRestore named(
      kernel, function.isKernel || !calls ? StringRef(function.name) : kernel);
  llvm::SaveAndRestore nested(calls, calls + 1);
  llvm::SaveAndRestore scope(
      frame,
      &frames.emplace_back(Frame{&module, callee.scope, {}, &function, frame}));
  for (auto [parameter, value] : llvm::zip(function.parameters, values))
    frame->variables[parameter.name] = std::move(value);
  run(function.body);

  Object result = frame->variables[Answer];
  if (const auto *unavailable = result.as<Unavailable>())
    e.fail(Error::Kind::Type, "what '{}' returns {}", function.name,
           unavailable->reason);
  if (!exited(Returned).isLiteral() && !result.is<None>())
    e.fail(Error::Kind::Source, "'{}' returns a value on some paths only",
           function.name);
  return result;
}

Object Evaluator::call(const Object &object, Arguments arguments) {
  if (const auto *type = object.as<Element>()) {
    Object value = match(e, nameOf(*type), {{"x"}}, std::move(arguments))[0];
    if (*type == Element::Bool && !value.is<Number>())
      return condition(value);
    Number number = asNumber(e, value, "what is converted");
    return *type == Element::Bool ? truth(e, number)
                                  : convert(e, number, *type);
  }
  if (!object.is<CallableRef>())
    failExpected(e, object, "what is called", "a function");
  const Callable &callee = **object.as<CallableRef>();
  if (callee.native)
    return callee.native(*this, std::move(arguments));

  const ast::Function &function = *callee.definition;
  std::vector<Formal> formals;
  for (auto [parameter, fallback] :
       llvm::zip(function.parameters, callee.defaults))
    formals.push_back(
        {parameter.name, fallback, parameter.variadic, parameter.keywordOnly});
  std::vector<Object> values = match(e, StringRef(function.name).ltrim('_'),
                                     formals, std::move(arguments));
  if (function.isKernel)
    for (auto [parameter, value] : llvm::zip(function.parameters, values))
      value = passToKernel(parameter, std::move(value));
  return invoke(callee, std::move(values));
}

Tuple Evaluator::currentArguments() {
  if (!frame->function)
    e.fail(Error::Kind::Source,
           "arguments() works only directly in a function");
  Tuple record;
  for (const ast::Parameter &parameter : frame->function->parameters) {
    record.fields.emplace_back(parameter.name);
    record.items.push_back(lookUp(parameter.name));
  }
  return record;
}

bool Evaluator::hasPrelude(StringRef name) {
  return frameOf(prelude()).variables.contains(name);
}

Object Evaluator::callPrelude(StringRef name, std::vector<Object> arguments) {
  return call(frameOf(prelude()).variables.at(name), {std::move(arguments)});
}

} // namespace attile::frontend
