#include "python/Trace.h"

#include "runtime/Plan.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace attile::python {

/// The instruction's name in Python, and how many registers it reads. Those
/// that have no symbolic form have no name.
static std::pair<const char *, int> describe(Plan::Opcode opcode) {
  using enum Plan::Opcode;
  switch (opcode) {
  case IntInput:
  case FloatInput:
    return {"input", 0};
  case Extent:
    return {"extent", 0};
  case Guard:
    return {"guard", 1};
  case Select:
    return {"select", 3};
  case Add:
    return {"add", 2};
  case Subtract:
    return {"sub", 2};
  case Multiply:
    return {"mul", 2};
  case FloorDivide:
    return {"floordiv", 2};
  case Minimum:
    return {"min", 2};
  case Maximum:
    return {"max", 2};
  case Equal:
    return {"eq", 2};
  case Less:
    return {"lt", 2};
  case ProcessorCount:
  case ForGpu:
  case Check:
    return {"", 0};
  case ToFloat:
  case ToInt:
  case FloatFunction:
    return {"", 1};
  default:
    return {"", 2};
  }
}

/// Adds, for each tensor in `value`, its allocation and the registers of its
/// extents; or None for an argument.
static void addOrigins(const Plan &plan, const Plan::Value &value,
                       nb::list &origins) {
  for (const Plan::Value &item : value.items)
    addOrigins(plan, item, origins);
  if (value.kind == Plan::Value::Kind::Input)
    origins.append(nb::none());
  if (value.kind == Plan::Value::Kind::Allocation)
    origins.append(
        nb::make_tuple(value.index, plan.allocations[value.index].shape));
}

nb::tuple trace(const Kernel &kernel, const nb::dict &named, int gpu) {
  Converter converter;
  Arguments arguments = converter.toArguments(kernel, nb::tuple(), named);
  for (Tensor *tensor : tensorsOf(arguments))
    tensor->device = {gpu};
  Results results = kernel(arguments, {.shapesOnly = true});

  nb::list names, origins, instructions;
  for (const auto &[name, tensor] : results.tensors)
    names.append(name);
  addOrigins(*results.plan, results.plan->result, origins);
  for (auto [opcode, a, b, c] : results.plan->instructions) {
    auto [name, reads] = describe(opcode);
    instructions.append(nb::make_tuple(name, reads, nb::make_tuple(a, b, c)));
  }
  return nb::make_tuple(Converter::toObject(results.value), names, origins,
                        instructions, results.registers);
}

} // namespace attile::python
