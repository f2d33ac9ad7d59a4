// The ends of a trace: a call's arguments going in, and its results coming out.

#include "dialect/Host.h"
#include "frontend/Evaluator.h"
#include "frontend/Tensors.h"
#include "frontend/Tracer.h"

using namespace mlir;

namespace attile::frontend {
using ast::Expression;

namespace {
/// Makes the host part's inputs, and numbers them.
class Inputs {
public:
  explicit Inputs(Evaluator &evaluator)
      : evaluator(evaluator), e(evaluator.e) {}
  Object bind(const ast::Parameter &parameter, const Argument &argument,
              bool defaultsToNone);

private:
  Object any(const Argument &argument, const std::string &name, bool writable);
  Number scalar(const Number &known, StringRef name);
  [[noreturn]] void refuse(StringRef name, StringRef wanted,
                           const Argument &argument);

  Evaluator &evaluator;
  Emitter &e;
  unsigned position = 0;
};
} // namespace

void Inputs::refuse(StringRef name, StringRef wanted,
                    const Argument &argument) {
  e.fail(Error::Kind::Type, "'{}' must be {}, not {}", name, wanted,
         std::holds_alternative<TensorArgument>(argument) ? "a tensor"
         : std::holds_alternative<ArgumentTuple>(argument)
             ? "a tuple"
             : describe(evaluator.objectOf(argument)));
}

Number Inputs::scalar(const Number &known, StringRef name) {
  return Emitter::hostScalar(host::InputOp::create(e.host(), e.location(),
                                                   e.type(known.type),
                                                   position++, name),
                             known);
}

Object Inputs::any(const Argument &argument, const std::string &name,
                   bool writable) {
  if (const auto *tensor = std::get_if<TensorArgument>(&argument)) {
    std::optional<Element> type = findElement(tensor->dtype);
    if (!type)
      e.fail(Error::Kind::Type, "'{}' holds {}, which kernels do not support",
             name, tensor->dtype);
    return inputTensor(e, position++, name, *type, tensor->shape, writable);
  }
  if (const auto *items = std::get_if<ArgumentTuple>(&argument)) {
    Tuple tuple;
    for (auto [index, item] : llvm::enumerate(*items))
      tuple.items.push_back(
          any(item, name + "[" + std::to_string(index) + "]", writable));
    return evaluator.bounded(tuple);
  }
  Object constant = evaluator.objectOf(argument);
  if (const auto *number = constant.as<Number>())
    return scalar(*number, name);
  if (!constant.is<None>())
    refuse(name, "a tensor, a number, None or a tuple of them", argument);
  return constant;
}

Object Inputs::bind(const ast::Parameter &parameter, const Argument &argument,
                    bool defaultsToNone) {
  using enum Parameter::Kind;
  e.site.position = parameter.position;
  const std::string &name = parameter.name;
  Parameter::Kind kind = kindOf(e, parameter);
  if (kind == Const)
    return evaluator.objectOf(argument);
  bool isNone = std::holds_alternative<std::monostate>(argument);
  if (kind == Tensor || kind == InOut) {
    if (!isNone && !std::holds_alternative<TensorArgument>(argument))
      refuse(name, "a tensor", argument);
  } else if (kind != Any && !(isNone && defaultsToNone)) {
    std::optional<int64_t> integer;
    if (const auto *flag = std::get_if<bool>(&argument))
      integer = *flag;
    else if (const auto *whole = std::get_if<int64_t>(&argument))
      integer = *whole;
    if (kind == Float && integer)
      return scalar(static_cast<double>(*integer), name);
    if (kind == Int && integer)
      return scalar(*integer, name);
    if (kind == Bool ? !std::holds_alternative<bool>(argument)
                     : kind == Int || !std::holds_alternative<double>(argument))
      refuse(name,
             kind == Bool  ? "a bool"
             : kind == Int ? "an int"
                           : "a float",
             argument);
  }
  return any(argument, name, kind == InOut);
}

/// Appends the values in `result`, and returns `host.return`'s structure.
static Attribute flattenResult(Emitter &e, const Object &result,
                               const Expression *source,
                               SmallVectorImpl<Value> &values) {
  if (result.is<None>())
    return e.host().getUnitAttr();
  if (const auto *tuple = result.as<Tuple>()) {
    bool spelled = source && source->kind == Expression::Kind::Tuple &&
                   source->operands.size() == tuple->items.size();
    SmallVector<Attribute> items;
    for (auto [index, item] : llvm::enumerate(tuple->items))
      items.push_back(flattenResult(
          e, item, spelled ? &source->operands[index] : nullptr, values));
    return e.host().getArrayAttr(items);
  }
  if (const auto *number = result.as<Number>()) {
    values.push_back(e.hostValue(*number));
  } else if (const auto *tensor = result.as<TensorRef>()) {
    if ((*tensor)->host != (*tensor)->base)
      e.fail(Error::Kind::Source,
             "a kernel cannot return a view of {}; allocate the result in its "
             "final shape, and store through a view of that",
             (*tensor)->name());
    values.push_back((*tensor)->base);
  } else {
    e.fail(Error::Kind::Type,
           "a kernel returns tensors, numbers, None and tuples of them, not {}",
           describe(result));
  }
  return e.host().getStringAttr(
      source && source->kind == Expression::Kind::Name ? source->text : "");
}

static CallableRef loadKernel(Evaluator &evaluator, const Function &kernel) {
  Emitter &e = evaluator.e;
  for (const ast::Parameter &parameter : kernel.definition->parameters)
    if (parameter.variadic)
      failAt(kernel.module->source, parameter.position,
             "a kernel has no '*' parameter; take a tuple annotated with Any");
  e.site = {&kernel.module->source, kernel.definition->position};
  return evaluator.load(kernel);
}

Result<OwningOpRef<ModuleOp>> specialize(MLIRContext &context,
                                         const Function &kernel,
                                         std::span<const Argument> arguments,
                                         Processors processors,
                                         Tracing *tracing) {
  return catching([&] {
    Emitter e(context);
    Evaluator evaluator(e);
    std::optional<Tracer> tracer;
    if (tracing)
      evaluator.tracer = &tracer.emplace(evaluator, *tracing);
    CallableRef callee = loadKernel(evaluator, kernel);
    const std::vector<ast::Parameter> &parameters =
        kernel.definition->parameters;
    if (arguments.size() != parameters.size())
      e.fail(Error::Kind::Type, "{}() takes {}, but was given {}",
             kernel.name(), counted(parameters.size(), "argument", "arguments"),
             arguments.size());
    e.beginModule(kernel.name(), processors);

    Inputs inputs(evaluator);
    std::vector<Object> values;
    for (auto [parameter, argument, fallback] :
         llvm::zip(parameters, arguments, callee->defaults)) {
      values.push_back(
          inputs.bind(parameter, argument, fallback && fallback->is<None>()));
      e.name(values.back(), parameter.name);
    }
    Object result = evaluator.invoke(*callee, std::move(values));

    const ast::Statement *exit = evaluator.lastReturn;
    e.site.position = exit ? exit->position : kernel.definition->position;
    SmallVector<Value> results;
    Attribute structure = flattenResult(
        e, result, exit ? exit->expressions.data() : nullptr, results);
    host::ReturnOp::create(e.host(), e.location(), results, structure);
    OwningOpRef<ModuleOp> module = e.endModule();
    if (tracer)
      tracer->finish(*module);
    return module;
  });
}

/// A default as an argument. `owner` keeps every module that it may name.
static Argument argumentOf(Emitter &e, const Object &object,
                           const std::shared_ptr<const Module> &owner) {
  if (const auto *number = object.as<Number>())
    return isFloat(number->type)     ? Argument(number->real)
           : isInteger(number->type) ? Argument(number->integer)
                                     : Argument(number->integer != 0);
  if (const auto *text = object.as<Text>())
    return text->literal;
  if (const auto *type = object.as<Element>())
    return Builtin{nameOf(*type).str()};
  if (const auto *tuple = object.as<Tuple>()) {
    ArgumentTuple items;
    for (const Object &item : tuple->items)
      items.push_back(argumentOf(e, item, owner));
    return items;
  }
  if (const auto *callable = object.as<CallableRef>()) {
    const Callable &function = **callable;
    if (!function.builtin.empty())
      return Builtin{function.builtin.str()};
    if (function.definition && !function.scope->parent)
      return Function{{owner, function.scope->module}, function.definition};
  }
  if (!object.is<None>())
    e.fail(Error::Kind::Source,
           "{} cannot be the default of a kernel's parameter",
           describe(object));
  return {};
}

Result<std::vector<Parameter>> parametersOf(const Function &kernel) {
  return catching([&] {
    MLIRContext context(MLIRContext::Threading::DISABLED);
    Emitter e(context);
    Evaluator evaluator(e);
    CallableRef callee = loadKernel(evaluator, kernel);
    std::vector<Parameter> parameters;
    for (auto [parameter, fallback] :
         llvm::zip(kernel.definition->parameters, callee->defaults)) {
      e.site.position = parameter.position;
      parameters.push_back(
          {parameter.name,
           kindOf(e, parameter),
           std::nullopt,
           {kernel.module->source.file, parameter.position.line,
            parameter.position.column}});
      if (fallback)
        parameters.back().defaultValue =
            argumentOf(e, *fallback, kernel.module);
    }
    return parameters;
  });
}

} // namespace attile::frontend
