// A role that tests each iteration of a loop in its turn spends tens of cycles
// on one that it skips, and hundreds if the test loads. So it *polls* them, 32
// at a time, which a warp's lanes do side by side. That gives a word with a bit
// for each iteration, and the loop visits only the bits that are set.
//
// A step's own tests that load, such as whether its mask is true everywhere,
// are answered by the same poll.

#include "dialect/Scans.h"
#include "dialect/Views.h"
#include "lowering/Passes.h"
#include "lowering/Steps.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using Values = Emitter::Values;

namespace attile::lowering {
#define GEN_PASS_DEF_SCHEDPOLLPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// Whether each lane of a warp can run `top` for an iteration of its own.
static bool isForOneLane(Operation *top) {
  return !top->walk([](Operation *op) {
               auto load = dyn_cast<tile::LoadOp>(op);
               bool onlyLooks = load ? !tile::isWritten(load.getView())
                                     : isa<scf::IfOp, scf::YieldOp>(op) ||
                                           (isPure(op) && !op->getNumRegions());
               return onlyLooks &&
                              llvm::none_of(op->getResultTypes(),
                                            llvm::IsaPred<RankedTensorType>)
                          ? WalkResult::advance()
                          : WalkResult::interrupt();
             })
              .wasInterrupted();
}

/// The code for `condition`, if it needs the loop's counter and nothing else
/// from the loop.
static std::optional<Excerpt> testOf(Value condition, scf::ForOp loop) {
  Operation *op = condition.getDefiningOp();
  if (!op || !loop->isAncestor(op) || !isForOneLane(op))
    return std::nullopt;
  Excerpt test(op, loop, isForOneLane);
  return test.inputs() == ArrayRef(loop.getInductionVar()) ? std::optional(test)
                                                           : std::nullopt;
}

/// Emits a word of the live iterations among the `count` from `first` on, and
/// then a word for each of the `questions`.
static Values poll(Emitter &emit, scf::ForOp loop, const Steps &steps,
                   ArrayRef<Value> questions, Value first, Value count) {
  Values none(1 + questions.size(), emit.i32(0));
  auto ask = [&](Value number, ValueRange words) {
    Value counter = emit.add(
        first, emit.createOrFold<arith::ExtUIOp>(first.getType(), number));
    Value bit = emit.binary<arith::ShLIOp>(emit.i32(1), number);
    auto answer = [&] {
      Values bits{bit};
      for (Value question : questions) {
        IRMapping values;
        values.map(loop.getInductionVar(), counter);
        testOf(question, loop)->emitWith(emit, values);
        bits.push_back(emit.select(values.lookup(question), bit, 0));
      }
      return bits;
    };
    Values bits = emit.branch(steps.isLive(emit, counter), words.getTypes(),
                              answer, [&] { return none; });
    for (auto [own, word] : llvm::zip_equal(bits, words))
      own = emit.either(word, own);
    return bits;
  };
  Values words = emit.count(emit.i32(0), count, emit.i32(1), none, ask);
  words.front().getDefiningOp()->setAttr(tile::PollAttribute,
                                         emit.getUnitAttr());
  return words;
}

static void visitLiveSteps(scf::ForOp loop, const Steps &steps) {
  SetVector<Value> questions;
  for (scf::IfOp branch : steps.block()->getOps<scf::IfOp>())
    if (auto test = testOf(branch.getCondition(), loop);
        test && llvm::any_of(test->operations(), contains<tile::LoadOp>))
      questions.insert(branch.getCondition());

  Emitter emit(loop);
  Type counterType = loop.getInductionVar().getType();
  // Each state is a counter or a word, and then the loop's variables.
  auto stateOf = [](Value first, ValueRange variables) {
    return llvm::to_vector(
        llvm::concat<Value>(Values{first}, Values(variables)));
  };
  auto isSet = [&](Value bits) {
    return emit.compare(Emitter::Predicate::ne, bits, 0);
  };
  auto batch = [&](ValueRange outer) {
    Value first = outer.front();
    Value count = emit.binary<arith::MinUIOp>(
        emit.sub(loop.getUpperBound(), first), sched::ThreadsPerWarp);
    Values words =
        poll(emit, loop, steps, questions.getArrayRef(), first,
             emit.createOrFold<arith::TruncIOp>(emit.getI32Type(), count));
    DenseMap<Value, Value> answers;
    for (auto [question, word] :
         llvm::zip_equal(questions, llvm::drop_begin(words)))
      answers[question] = word;
    auto step = [&](ValueRange inner) {
      Value left = inner.front();
      Value later = emit.both(left, emit.sub(left, 1));
      Value number = math::CountTrailingZerosOp::create(emit, left);
      IRMapping values = steps.begin(
          emit,
          emit.add(first,
                   emit.createOrFold<arith::ExtUIOp>(counterType, number)),
          inner.drop_front());
      for (Operation &op : steps.block()->without_terminator()) {
        auto branch = dyn_cast<scf::IfOp>(op);
        if (Value word =
                branch ? answers.lookup(branch.getCondition()) : Value())
          values.map(branch.getCondition(),
                     isSet(emit.both(word, emit.differ(left, later))));
        emit.clone(op, values);
      }
      Values next = stateOf(later, steps.results());
      for (Value &value : next)
        value = values.lookupOrDefault(value);
      return next;
    };
    Values last = emit.loop(
        stateOf(words.front(), outer.drop_front()),
        [&](Values &inner) { return isSet(inner.front()); }, step);
    last.front() = emit.add(first, count);
    return last;
  };
  Values last = emit.loop(
      stateOf(loop.getLowerBound(), loop.getInitArgs()),
      [&](Values &outer) { return steps.exists(emit, outer.front()); }, batch);
  loop.replaceAllUsesWith(ArrayRef(last).drop_front());
  loop.erase();
}

namespace {
struct SchedPoll : lowering::impl::SchedPollPassBase<SchedPoll> {
  void runOnOperation() override {
    getOperation().walk([](scf::ForOp loop) {
      std::optional<Skip> skip = findSkip(loop);
      if (!skip || !matchPattern(loop.getStep(), m_One()) ||
          !contains<sched::WaitOp>(loop) ||
          !testOf(skip->branch.getCondition(), loop))
        return;
      if (std::optional<Steps> steps = Steps::of(loop))
        visitLiveSteps(loop, *steps);
    });
  }
};
} // namespace
