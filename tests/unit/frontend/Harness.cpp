#include "tests/unit/frontend/Harness.h"

#include "backends/plan/Translate.h"
#include "dialect/Tile.h"

#include "mlir/IR/Verifier.h"

#include <gtest/gtest.h>

namespace attile::frontend {

Result<Traced> trace(const Function &kernel, std::vector<Argument> arguments) {
  Result<std::vector<Parameter>> parameters = parametersOf(kernel);
  if (!parameters)
    return std::unexpected(parameters.error());
  for (size_t i = arguments.size(); i < parameters->size(); ++i)
    arguments.push_back((*parameters)[i].defaultValue.value_or(Argument()));

  static mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  auto module = specialize(context, kernel, arguments, {.count = 4});
  if (!module)
    return std::unexpected(module.error());
  EXPECT_TRUE(succeeded(verify(**module))) << kernel.name();
  Traced traced;
  for (tile::LaunchOp launch : (*module)->getOps<tile::LaunchOp>()) {
    llvm::raw_string_ostream text(traced.launches.emplace_back());
    launch->print(text, mlir::OpPrintingFlags().useLocalScope());
  }
  Expected<Plan> plan = translateToPlan(**module);
  EXPECT_TRUE(plan) << plan.error().message;
  traced.plan = plan.value_or(Plan());
  return traced;
}

Result<Traced> trace(const std::string &text, std::vector<Argument> arguments) {
  auto module = parseModule({"test.tile", text});
  if (!module)
    return std::unexpected(module.error());
  std::vector<Function> kernels = kernelsOf(*module);
  if (kernels.empty())
    return std::unexpected(Error{Error::Kind::Source, "there is no kernel"});
  return trace(kernels.back(), std::move(arguments));
}

} // namespace attile::frontend
