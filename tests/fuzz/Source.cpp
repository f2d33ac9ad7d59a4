// Kernel source: parses it, and takes its last kernel as far as optimised IR.

#include "api/Attile.h"
#include "tests/fuzz/Fuzzer.h"

using namespace attile;

/// Names choose among tensors, as the project's own kernels use them.
static Value argumentFor(const Parameter &parameter) {
  using Kind = Parameter::Kind;
  if (parameter.defaultValue)
    return *parameter.defaultValue;
  if (parameter.kind == Kind::Bool)
    return true;
  if (parameter.kind == Kind::Float)
    return 0.5;
  if (parameter.kind == Kind::Int || parameter.kind == Kind::Const)
    return 5;
  if (parameter.name.starts_with('i'))
    return Tensor(nullptr, DType::I32, {40});
  if (parameter.name.size() == 1 &&
      std::string_view("qkv").contains(parameter.name))
    return Tensor(nullptr, DType::BF16, {2, 40, 2, 16});
  return Tensor(nullptr, parameter.name == "y" ? DType::F16 : DType::F32,
                {40, 16});
}

static void fuzz(std::string_view input) {
  // Beside a file that cannot exist, there is nothing to import.
  Module module = Module::parse({"/dev/null/fuzz.tile", std::string(input)});
  std::vector<std::string> names = module.kernelNames();
  Kernel kernel = module.kernel(names.empty() ? "main" : names.back());
  Arguments arguments;
  for (const Parameter &parameter : kernel.parameters())
    arguments.positional.push_back(argumentFor(parameter));
  kernel.compile(arguments, "sm_90a", Stage::Tile);
}
