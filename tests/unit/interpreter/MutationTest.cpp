// Deleting any one synchronising operation that a real kernel's schedule runs
// must make the run fail, in every ordering.
//
// Two kinds are excepted. A producer's wait for a free slot may be implied by
// its wait on another ring; those must fail when they are all deleted. And
// nobody waits for a slot that is released after its role's last loop.

#include "backends/plan/Translate.h"
#include "dialect/Sched.h"
#include "dialect/Views.h"
#include "frontend/Frontend.h"
#include "lowering/Pipelines.h"
#include "runtime/Parameters.h"
#include "tests/unit/interpreter/Harness.h"

#include "mlir/Support/DebugStringHelper.h"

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

bool isWaitForFreeSlot(Operation *op) {
  auto wait = dyn_cast<sched::WaitOp>(op);
  return wait && wait.getBarrier() == sched::Barrier::Free;
}

bool isLastRelease(Operation *op) {
  auto arrival = dyn_cast<sched::ArriveOp>(op);
  return arrival && arrival.getBarrier() == sched::Barrier::Free &&
         !op->getParentOfType<LoopLikeOpInterface>();
}

/// Runs a copy of `launch` after `change` has seen its synchronising
/// operations. Returns the kind of error, if every ordering has one.
std::optional<ErrorKind>
runChanged(tile::LaunchOp launch, std::span<const Operand> operands,
           function_ref<void(std::vector<Operation *>)> change) {
  OwningOpRef<tile::LaunchOp> mutant = launch.clone();
  change(synchronisingOps(*mutant));
  Expected<> outcome;
  for (int seed = 0; seed < Seeds; ++seed) {
    outcome = runOnOneBlock(*mutant, operands, seed);
    if (outcome)
      return std::nullopt;
  }
  return outcome.error().kind;
}

/// Returns how many deletions failed the run.
size_t expectDeletionsToFail(tile::LaunchOp launch,
                             std::span<const Operand> operands) {
  EXPECT_EQ(outcomeOf(runOnOneBlock(launch, operands, 0)), "ok");
  std::vector<Operation *> originals = synchronisingOps(launch);
  size_t found = 0;
  for (size_t i = 0; i < originals.size(); ++i) {
    auto erase = [&](std::vector<Operation *> ops) {
      if (auto wait = dyn_cast<sched::DotWaitOp>(ops[i]))
        wait.replaceAllUsesWith(wait.getStarted());
      ops[i]->erase();
    };
    auto trap = [&](std::vector<Operation *> ops) {
      OpBuilder builder(ops[i]);
      Location place = ops[i]->getLoc();
      tile::AssertOp::create(builder, place,
                             arith::ConstantIntOp::create(builder, place, 0, 1),
                             "reached", ValueRange(), false);
    };
    if (runChanged(launch, operands, erase) == ErrorKind::Schedule)
      ++found;
    else if (!isWaitForFreeSlot(originals[i]) && !isLastRelease(originals[i]) &&
             runChanged(launch, operands, trap))
      ADD_FAILURE() << launch.getName().str() << " does not miss "
                    << debugString(*originals[i]);
  }
  auto eraseAll = [](const std::vector<Operation *> &ops) {
    for (Operation *op : ops)
      if (isWaitForFreeSlot(op))
        op->erase();
  };
  if (llvm::any_of(originals, isWaitForFreeSlot)) {
    EXPECT_EQ(runChanged(launch, operands, eraseAll), ErrorKind::Schedule)
        << launch.getName().str();
  }
  return found;
}

/// Calls a kernel with `tensors`, then `scale` if it is given, then
/// `constants`, and then its defaults.
void mutate(const frontend::Source &source, const std::string &name,
            std::vector<Array> tensors, std::optional<double> scale,
            const std::vector<frontend::Argument> &constants) {
  auto module = frontend::parseModule(source);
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
      frontend::specialize(context, kernel, arguments, {1}).value();
  Plan plan = translateToPlan(*ir).value();
  Evaluation call(plan, inputs, {1});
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
        tile::setAligned(launch, argument);
    ASSERT_TRUE(succeeded(lowering::optimize(launch)));
    ASSERT_TRUE(
        succeeded(lowering::schedule(launch, *lowering::findTarget("sm_90a"))));
    deleted += expectDeletionsToFail(launch, operands);
  }
  EXPECT_GE(deleted, 10U);
}

frontend::Source load(const std::string &file) {
  return {file, frontend::readFile(file).value()};
}

/// A hole in the mask reaches the code that skips a tile between two live ones.
frontend::Source attention(bool withHole) {
  frontend::Source source = load("examples/attention.tile");
  if (withHole)
    source.text.insert(
        source.text.find("    return keep"),
        "    keep &= ((cols.index < 256) | (cols.index >= 384))[None, :]\n");
  return source;
}

// The problems are long enough for every ring to wrap around.

/// Queries, keys or values. What they hold does not affect the schedule.
Array heads(int dim) { return {DType::BF16, {1, 600, 2, dim}}; }

TEST(Mutation, Forward) {
  for (int dim : {64, 128})
    mutate(attention(dim == 64), "forward",
           {heads(dim), heads(dim), heads(dim)}, 0.1, {true});
}

TEST(Mutation, Backward) {
  for (int dim : {64, 128})
    mutate(attention(dim == 64), "backward",
           {heads(dim), heads(dim), heads(dim), heads(dim),
            Array(DType::F32, {1, 2, 600}), heads(dim)},
           0.1, {true});
}

TEST(Mutation, GatheredRows) {
  Array keys(DType::BF16, {1, 8, 128});
  mutate(load("examples/other_kernels.tile"), "token_sparse",
         {Array(DType::BF16, {1, 4, 64, 128}), keys, keys,
          Array(DType::I32, {1, 4, 600})},
         0.1, {});
}

TEST(Mutation, Linear) {
  mutate(load("kernels/linear.tile"), "linear",
         {Array(DType::BF16, {300, 400}), Array(DType::BF16, {600, 400})},
         std::nullopt, {});
}

} // namespace
} // namespace attile::test
