// Deleting any one synchronising operation from a real kernel's schedule must
// make its run fail. That shows both that the checks see every such mistake,
// and that the lowering emits nothing that it does not need.

#include "backends/plan/Translate.h"
#include "dialect/Sched.h"
#include "frontend/Frontend.h"
#include "lowering/Pipelines.h"
#include "runtime/Parameters.h"
#include "tests/unit/interpreter/Harness.h"

using namespace mlir;

namespace attile::test {
namespace {

constexpr int Seeds = 3;

Expected<> runOnOneBlock(tile::LaunchOp launch,
                         std::span<const Operand> operands, uint64_t seed) {
  return interpreter::decode(launch).and_then([&](const auto &program) {
    return interpreter::run(*program, operands, {.blocks = 1, .seed = seed});
  });
}

std::vector<Operation *> synchronisingOps(tile::LaunchOp launch) {
  std::vector<Operation *> ops;
  launch.walk([&](Operation *op) {
    if (isa<sched::WaitOp, sched::ArriveOp, sched::MeetOp, sched::FenceOp,
            sched::DotWaitOp, sched::CopyWaitOp>(op))
      ops.push_back(op);
  });
  return ops;
}

/// Returns how many operations there were to delete.
size_t expectEachDeletionToFail(tile::LaunchOp launch,
                                std::span<const Operand> operands) {
  EXPECT_EQ(outcomeOf(runOnOneBlock(launch, operands, 0)), "ok");
  size_t count = synchronisingOps(launch).size();
  for (size_t i = 0; i < count; ++i) {
    OwningOpRef<tile::LaunchOp> mutant = launch.clone();
    Operation *op = synchronisingOps(*mutant)[i];
    std::string text;
    llvm::raw_string_ostream(text)
        << "without " << *op << " in " << launch.getName();
    if (auto wait = dyn_cast<sched::DotWaitOp>(op))
      wait.replaceAllUsesWith(wait.getStarted());
    op->erase();
    for (int seed = 0; seed < Seeds; ++seed) {
      Expected<> outcome = runOnOneBlock(*mutant, operands, seed);
      if (outcome || outcome.error().kind != ErrorKind::Schedule) {
        ADD_FAILURE() << text << ": " << outcomeOf(outcome);
        break;
      }
    }
  }
  return count;
}

/// Calls a kernel with `tensors`, then `scale` if it is given, then
/// `constants`, and then its defaults.
void mutate(const std::string &file, const std::string &name,
            std::vector<Array> tensors, std::optional<double> scale,
            const std::vector<frontend::Argument> &constants) {
  auto module = frontend::parseModule({file, frontend::readFile(file).value()});
  frontend::Function kernel =
      frontend::findFunction(module.value(), name).value();
  std::vector<frontend::Argument> arguments;
  std::vector<Operand> inputs;
  for (Array &tensor : tensors) {
    TensorView view = tensor.view();
    inputs.emplace_back(view);
    arguments.emplace_back(frontend::TensorArgument{
        std::string(nameOf(view.dtype)),
        {view.shape.begin(), view.shape.begin() + view.rank}});
  }
  if (scale) {
    inputs.emplace_back(*scale);
    arguments.emplace_back(*scale);
  }
  llvm::append_range(arguments, constants);
  std::vector parameters = frontend::parametersOf(kernel).value();
  while (arguments.size() < parameters.size())
    arguments.push_back(parameters[arguments.size()].defaultValue.value());

  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<sched::SchedDialect>();
  OwningOpRef<ModuleOp> ir =
      frontend::specialize(context, kernel, arguments, 1).value();
  Plan plan = translateToPlan(*ir).value();
  Evaluation call(plan, inputs, 1);
  std::vector<TensorView> buffers;
  for (size_t i = 0; i < plan.allocations.size(); ++i) {
    TensorView shape = call.allocation(i);
    buffers.push_back(
        tensors
            .emplace_back(shape.dtype,
                          std::vector(shape.shape.begin(),
                                      shape.shape.begin() + shape.rank))
            .view());
  }

  size_t deleted = 0;
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    auto launch = ir->lookupSymbol<tile::LaunchOp>(plan.launches[i].symbol);
    std::vector<Operand> operands;
    call.operands(i, buffers, operands);
    for (auto [argument, operand] : llvm::enumerate(operands))
      if (const auto *view = std::get_if<TensorView>(&operand);
          view && isAligned(*view))
        lowering::setAligned(launch, argument);
    ASSERT_TRUE(succeeded(lowering::optimize(launch)));
    ASSERT_TRUE(
        succeeded(lowering::schedule(launch, *lowering::findTarget("sm_90a"))));
    deleted += expectEachDeletionToFail(launch, operands);
  }
  EXPECT_GE(deleted, 10U);
}

// The problems are long enough for every ring to wrap around.

/// Queries, keys or values. What they hold does not affect the schedule.
Array heads(int dim) { return {DType::BF16, {1, 600, 2, dim}}; }

TEST(Mutation, Forward) {
  for (int dim : {64, 128})
    mutate("examples/attention.tile", "forward",
           {heads(dim), heads(dim), heads(dim)}, 0.1, {true});
}

TEST(Mutation, Backward) {
  for (int dim : {64, 128})
    mutate("examples/attention.tile", "backward",
           {heads(dim), heads(dim), heads(dim), heads(dim),
            Array(DType::F32, {1, 2, 600}), heads(dim)},
           0.1, {true});
}

TEST(Mutation, Linear) {
  mutate("kernels/linear.tile", "linear",
         {Array(DType::BF16, {300, 400}), Array(DType::BF16, {600, 400})},
         std::nullopt, {});
}

} // namespace
} // namespace attile::test
