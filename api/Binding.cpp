#include "api/Binding.h"

#include "runtime/Buffers.h"
#include "runtime/Format.h"
#include "runtime/Try.h"

#include <algorithm>

namespace attile {
namespace {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

} // namespace

frontend::Argument convert(const Value &value) {
  using Result = frontend::Argument;
  return std::visit(
      Overloaded{
          [](DType dtype) -> Result {
            return frontend::Builtin{std::string(nameOf(dtype))};
          },
          [](const Builtin &builtin) -> Result {
            return frontend::Builtin{builtin.name};
          },
          [](const Function &function) -> Result { return function.parsed(); },
          [](const Tensor &tensor) -> Result {
            return frontend::TensorArgument{
                std::string(nameOf(tensor.dtype)),
                {tensor.extents().begin(), tensor.extents().end()}};
          },
          [](const Tuple &tuple) -> Result {
            frontend::ArgumentTuple items;
            for (const Value &item : tuple)
              items.push_back(convert(item));
            return items;
          },
          [](const auto &plain) -> Result { return plain; }},
      value);
}

Value convert(const frontend::Argument &argument) {
  return std::visit(
      Overloaded{[](const frontend::Builtin &builtin) -> Value {
                   if (std::optional<DType> dtype = findDType(builtin.name))
                     return *dtype;
                   return Builtin{builtin.name};
                 },
                 [](const frontend::Function &function) -> Value {
                   return Function(function);
                 },
                 // Source text cannot spell a tensor.
                 [](const frontend::TensorArgument &) -> Value { return {}; },
                 [](const frontend::ArgumentTuple &tuple) -> Value {
                   Tuple items;
                   for (const frontend::Argument &item : tuple)
                     items.push_back(convert(item));
                   return items;
                 },
                 [](const auto &plain) -> Value { return plain; }},
      argument);
}

template <typename T>
static void append(std::string &key, const T &bits) {
  key.append(reinterpret_cast<const char *>(&bits), sizeof(T));
}

static std::string describe(Device device) {
  return device.isGpu() ? text::format("GPU {}", device.gpu) : "the CPU";
}

Expected<> Binding::match(const Arguments &arguments) {
  const std::vector<Parameter> &parameters = signature->parameters;
  auto wrong = [&](const SourceLocation &place, std::string_view problem) {
    return fail(ErrorKind::Type,
                text::format("{}() {}", signature->name, problem), {place});
  };
  if (arguments.positional.size() > parameters.size())
    return wrong(signature->where,
                 text::format("takes at most {} arguments, but was given {}",
                              parameters.size(), arguments.positional.size()));
  values.assign(parameters.size(), nullptr);
  for (std::size_t i = 0; i < arguments.positional.size(); ++i)
    values[i] = &arguments.positional[i];

  for (const auto &[name, value] : arguments.named) {
    std::size_t i = std::ranges::find(parameters, name, &Parameter::name) -
                    parameters.begin();
    if (i == parameters.size()) {
      std::vector<std::string_view> names;
      names.reserve(parameters.size());
      for (const Parameter &parameter : parameters)
        names.push_back(parameter.name);
      return wrong(signature->where,
                   text::format("has no parameter '{}'; it takes {}", name,
                                text::join(names, ", ")));
    }
    if (values[i])
      return wrong(signature->places[i],
                   text::format("was given '{}' twice", name));
    values[i] = &value;
  }

  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!values[i] && !parameters[i].defaultValue)
      return wrong(signature->places[i],
                   text::format("needs a value for '{}'", parameters[i].name));
    if (!values[i])
      values[i] = &*parameters[i].defaultValue;
  }
  return {};
}

void Binding::addConstant(const Value &value) {
  key += static_cast<char>(value.index());
  auto addText = [&](const std::string &text) {
    append(key, text.size());
    key += text;
  };
  std::visit(Overloaded{[](None) {}, addText,
                        [&](const Builtin &builtin) { addText(builtin.name); },
                        [&](const Function &function) {
                          append(key, function.parsed().definition);
                        },
                        // The front end refuses a constant tensor.
                        [](const Tensor &) {},
                        [&](const Tuple &tuple) {
                          append(key, tuple.size());
                          for (const Value &item : tuple)
                            addConstant(item);
                        },
                        [&](const auto &plain) { append(key, plain); }},
             value);
}

Expected<> Binding::check(const Tensor &tensor, std::size_t parameter) {
  const Parameter &declared = signature->parameters[parameter];
  auto wrong = [&](std::string_view problem) {
    return fail(ErrorKind::Value,
                text::format("'{}' {}", declared.name, problem),
                {signature->places[parameter]});
  };
  if (!placed) {
    placed = parameter;
    device = tensor.device;
  } else if (tensor.device != device) {
    return wrong(
        text::format("is on {}, but '{}' is on {}", describe(tensor.device),
                     signature->parameters[*placed].name, describe(device)));
  }
  if (tensor.readOnly && declared.kind == Parameter::Kind::InOut)
    return wrong("is InOut, but the tensor is read-only");
  if (auto objection = objectionTo(tensor))
    return wrong(*objection);
  return {};
}

Expected<> Binding::addInput(const Value &value, std::size_t parameter) {
  Input origin;
  if (const auto *tensor = std::get_if<Tensor>(&value)) {
    ATTILE_TRY(check(*tensor, parameter));
    inputs.emplace_back(static_cast<const TensorView &>(*tensor));
    origin = {tensor,
              signature->parameters[parameter].kind == Parameter::Kind::InOut};
  } else if (const auto *real = std::get_if<double>(&value)) {
    inputs.emplace_back(*real);
  } else if (const auto *integer = std::get_if<std::int64_t>(&value)) {
    inputs.emplace_back(*integer);
  } else if (const auto *flag = std::get_if<bool>(&value)) {
    inputs.emplace_back(std::int64_t{*flag});
  } else if (const auto *tuple = std::get_if<Tuple>(&value)) {
    key += static_cast<char>(value.index());
    append(key, tuple->size());
    for (const Value &item : *tuple)
      ATTILE_TRY(addInput(item, parameter));
    return {};
  } else {
    addConstant(value);
    return {};
  }
  key += static_cast<char>(value.index());
  if (origin.tensor)
    key += {static_cast<char>(origin.tensor->dtype),
            static_cast<char>(origin.tensor->rank)};
  origins.push_back(origin);
  return {};
}

std::vector<frontend::Argument> Binding::forFrontend() const {
  std::vector<frontend::Argument> arguments;
  arguments.reserve(values.size());
  for (const Value *value : values)
    arguments.push_back(convert(*value));
  return arguments;
}

Expected<> Binding::requireData() const {
  for (const Input &input : origins)
    if (input.tensor && !input.tensor->data && input.tensor->elements() != 0)
      return fail(ErrorKind::Value, "a tensor among the arguments has no data");
  return {};
}

Expected<> Binding::bind(const Signature &signature, const Arguments &arguments,
                         Device fallback) {
  this->signature = &signature;
  ATTILE_TRY(match(arguments));
  return bind(signature, std::move(values), fallback);
}

Expected<> Binding::bind(const Signature &signature,
                         std::vector<const Value *> given, Device fallback) {
  this->signature = &signature;
  values = std::move(given);
  device = fallback;
  key.reserve(8 * values.size());
  inputs.reserve(values.size());
  origins.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (signature.parameters[i].kind == Parameter::Kind::Const)
      addConstant(*values[i]);
    else
      ATTILE_TRY(addInput(*values[i], i));
  }
  // Launches take it that nothing changes a tensor that they only read.
  for (const Input &changed : origins)
    if (changed.written && changed.tensor->data &&
        changed.tensor->elements() != 0)
      for (const Input &other : origins)
        if (other.tensor && !other.written &&
            other.tensor->data == changed.tensor->data &&
            other.tensor->elements() != 0)
          return fail(ErrorKind::Value, "an InOut tensor is also passed as "
                                        "another argument; pass a copy there");
  return {};
}

} // namespace attile
