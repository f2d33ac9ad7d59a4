// The softmax step, against a stale shift.
//
// In the steady state no maximum is taken: a weight costs a multiply-add, an
// `ex2`, an add and half a conversion. The sums, which are needed anyway, show
// when a weight may have passed the limit. The scores are still in their
// registers then, so the warp applies the rule to each row and does the step
// again. A row whose shift stays gets the same bits either way.
//
// Only that rare case touches the accumulator. So if registers allow, the
// first weights are made while the dot that adds to it is still in flight.

#include "backends/nvptx/Codegen.h"

#include "llvm/IR/IntrinsicsNVPTX.h"

#include <cfloat>
#include <numbers>

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

namespace {

/// Past this, rounding `shift * log2(e)` costs more than a score's own rounding
/// is worth, and further on the product overflows. Such a row subtracts first.
constexpr double OrdinaryShift = 0x1p15;

struct Step {
  Thread &thread;
  Registers scores, shift;
  Register scale;
  mlir::Type weightType;
  unsigned alongRow;
  int limit;
  /// Whether a row must subtract its shift before anything is rounded.
  bool isExact;

  struct Result {
    /// In pairs, if they have 16 bits.
    Registers weights;
    /// Each row's sum of this thread's weights.
    Registers totals;
    Registers shift;
    /// Each row's earlier sum, and then the accumulator, against that shift.
    Registers sums;

    Registers flatten() const {
      return to_vector<4>(concat<const Register>(weights, totals, shift, sums));
    }
    void unflatten(ArrayRef<Register> flat) {
      for (auto [field, value] :
           zip_equal(concat<Register>(weights, totals, shift, sums), flat))
        field = value;
    }
  };
  /// Something to emit after some columns, which is given their totals.
  struct Interlude {
    size_t column = 0;
    function_ref<void(ArrayRef<Register>)> emit;
  };

  size_t rows() const { return shift.size(); }
  size_t columns() const { return scores.size() / rows(); }
  ArrayRef<Register> row(size_t number) const {
    return ArrayRef(scores).slice(number * columns(), columns());
  }
  Register log2e() const { return thread.f32(std::numbers::log2e); }
  Register minusInfinity() const { return thread.f32(-INFINITY); }
  Register isOrdinary(Register value) const {
    return thread.CreateFCmpOLE(
        thread.CreateUnaryIntrinsic(Intrinsic::fabs, value),
        thread.f32(OrdinaryShift));
  }
  Register offsetOf(Register value) const {
    return thread.CreateFMul(value, thread.f32(-std::numbers::log2e));
  }
  Register inSomeLane(Register holds) const {
    return thread.CreateIntrinsic(Intrinsic::nvvm_vote_any_sync,
                                  {thread.i32(-1), holds});
  }

  Result exponentiate(function_ref<Register(size_t, Register)> exponent,
                      Interlude interlude) const;
  Result hastily(Interlude interlude) const;
  Step withPositiveScale() const;
  Result against(ArrayRef<Register> bases) const;
  Result carefully(ArrayRef<Register> sums) const;
  Result mended(Result hasty) const;
};

} // namespace

Step::Result
Step::exponentiate(function_ref<Register(size_t, Register)> exponent,
                   Interlude interlude) const {
  Result result{
      Registers(scores.size()), Registers(rows(), nullptr), shift, {}};
  // Rows take turns, so that no addition waits for the one before.
  for (size_t column = 0; column < columns(); column += 2) {
    for (size_t number : seq(rows())) {
      Registers pair;
      for (Register score : row(number).slice(column, 2)) {
        pair.push_back(thread.exp2(exponent(number, score)));
        Register &total = result.totals[number];
        total = total ? thread.CreateFAdd(total, pair.back()) : pair.back();
      }
      copy(thread.narrow(pair, weightType),
           &result.weights[number * columns() + column]);
    }
    if (column + 2 == interlude.column)
      interlude.emit(result.totals);
  }
  result.weights = thread.pack(result.weights);
  return result;
}

/// Leaves the shifts alone. A row that this cannot serve gets a total that is
/// too large: one with a huge shift, or one that sees its first key.
Step::Result Step::hastily(Interlude interlude) const {
  if (isExact) {
    Registers bases = map_to_vector<4>(shift, [&](Register value) {
      return thread.CreateMaxNum(value, thread.f32(-FLT_MAX));
    });
    // Even the lowest score passes the limit if the shift is unset.
    Registers offsets = map_to_vector<4>(shift, [&](Register value) {
      return thread.CreateSelect(thread.CreateFCmpOEQ(value, minusInfinity()),
                                 thread.f32(256), thread.f32(0));
    });
    return exponentiate(
        [&](size_t number, Register score) {
          return thread.fma(thread.CreateFSub(score, bases[number]), log2e(),
                            offsets[number]);
        },
        interlude);
  }
  Register factor = thread.CreateFMul(scale, log2e());
  // Any finite score times this is small, and a hidden one stays -inf.
  Register tiny = thread.CreateCopySign(thread.f32(0x1p-126), factor);
  Registers factors, offsets;
  for (Register value : shift) {
    Register isUnset = thread.CreateFCmpOEQ(value, minusInfinity());
    factors.push_back(thread.CreateSelect(isUnset, tiny, factor));
    offsets.push_back(thread.CreateSelect(
        isOrdinary(value), offsetOf(value),
        thread.CreateSelect(isUnset, thread.f32(256), thread.f32(INFINITY))));
  }
  return exponentiate(
      [&](size_t number, Register score) {
        return thread.fma(score, factors[number], offsets[number]);
      },
      interlude);
}

/// The same products, to the bit, in the order of their scores.
Step Step::withPositiveScale() const {
  Step step = *this;
  Register isNegative = thread.CreateFCmpOLT(scale, thread.f32(0)),
           isOther = thread.CreateFCmpULE(scale, thread.f32(0));
  step.scores = thread.branch(
      isOther,
      [&] {
        Register factor =
            thread.CreateSelect(isNegative, thread.f32(-1), scale);
        return map_to_vector<4>(scores, [&](Register score) {
          return thread.CreateFMul(score, factor);
        });
      },
      [&] { return scores; }, /*isRare=*/true);
  step.scale =
      thread.CreateSelect(isNegative, thread.CreateFNeg(scale),
                          thread.CreateSelect(isOther, thread.f32(1), scale));
  return step;
}

/// An ordinary row must match `hastily`, even in a first step: which step is
/// first depends on the tile's other rows.
Step::Result Step::against(ArrayRef<Register> bases) const {
  if (isExact)
    return exponentiate(
        [&](size_t number, Register score) {
          return thread.fma(thread.CreateFSub(score, bases[number]), log2e(),
                            thread.f32(0));
        },
        {});
  auto choose = [&](size_t number, Register usual, Register exact) {
    return thread.CreateSelect(isOrdinary(bases[number]), usual, exact);
  };
  Register someAreHuge = thread.getFalse();
  Registers factors, offsets;
  for (auto [number, base] : enumerate(bases)) {
    someAreHuge =
        thread.CreateOr(thread.CreateNot(isOrdinary(base)), someAreHuge);
    factors.push_back(
        choose(number, thread.CreateFMul(scale, log2e()), log2e()));
    offsets.push_back(choose(number, offsetOf(base), thread.f32(0)));
  }
  auto subtract = [&] {
    Registers lowered;
    for (size_t number : seq(rows())) {
      Register factor = choose(number, thread.f32(1), scale),
               base = choose(number, thread.f32(0), bases[number]);
      for (Register score : row(number))
        lowered.push_back(
            thread.CreateFSub(thread.CreateFMul(score, factor), base));
    }
    return lowered;
  };
  Step step = *this;
  step.scores = thread.branch(
      inSomeLane(someAreHuge), subtract, [&] { return scores; },
      /*isRare=*/true);
  return step.exponentiate(
      [&](size_t number, Register score) {
        return thread.fma(score, factors[number], offsets[number]);
      },
      {});
}

/// Applies the rule to each row. The scale must be positive.
Step::Result Step::carefully(ArrayRef<Register> sums) const {
  auto larger = [&](Register a, Register b) {
    return thread.CreateMaxNum(a, b);
  };
  Registers moved, bases, fades;
  for (size_t number : seq(rows())) {
    Registers tops(row(number));
    for (size_t next = 0; next + 1 < tops.size(); next += 2)
      tops.push_back(larger(tops[next], tops[next + 1]));
    Register top = thread.CreateFMul(
        thread.combineLanes(tops.back(), alongRow, larger), scale);
    Register rise = thread.CreateFSub(top, shift[number]);
    Register moves =
        thread.CreateFCmpOGT(rise, thread.f32(limit * std::numbers::ln2));
    moved.push_back(thread.CreateSelect(moves, top, shift[number]));
    bases.push_back(
        thread.CreateSelect(thread.CreateFCmpOEQ(moved.back(), minusInfinity()),
                            thread.f32(0), moved.back()));
    fades.push_back(
        thread.CreateSelect(moves, thread.exp2(offsetOf(rise)), thread.f32(1)));
  }
  Result result = against(bases);
  result.shift = moved;
  result.sums.assign(sums.begin(), sums.end());
  for (auto [number, sum] : enumerate(result.sums))
    if (sum != thread.f32(0))
      sum = thread.CreateFMul(
          sum, fades[number < rows() ? number
                                     : (number - rows()) * rows() /
                                           (sums.size() - rows())]);
  return result;
}

Step::Result Step::mended(Result hasty) const {
  Register all = hasty.totals.front();
  for (Register total : drop_begin(hasty.totals))
    all = thread.CreateFAdd(all, total);
  // Half the limit leaves room for rounding. A NaN is suspect too.
  Register isSuspect =
      thread.CreateFCmpUGT(all, thread.f32(std::ldexp(1.0, limit - 1)));
  hasty.unflatten(thread.branch(
      inSomeLane(isSuspect),
      [&] { return withPositiveScale().carefully(hasty.sums).flatten(); },
      [&] { return hasty.flatten(); }, /*isRare=*/true));
  return hasty;
}

/// How many of a thread's weights to make while the dot that adds to the
/// accumulator is in flight. They need registers beside the old weights, which
/// the dot reads, and must then be moved. So they are only as many as take
/// that long.
static int64_t earlyWeights(tile::SoftmaxStepOp step) {
  // A dot that adds to this many registers takes as long as all the weights.
  constexpr int64_t SumsOfEqualTime = 170, OtherRegisters = 36;
  int64_t scores = Frame(step.getScores().getType()).size(),
          sums = Frame(step.getAcc().getType()).size();
  int64_t room =
      step->getParentOfType<sched::RoleOp>().getRegisters().value_or(255) -
      (scores + scores / 2 + sums + OtherRegisters);
  int64_t fit = std::max<int64_t>(room, 0) * 4 /
                sched::bytesOf(step.getWeights().getType().getElementType());
  return std::min({scores, scores * sums / SumsOfEqualTime, fit});
}

/// Holds back a wait for the accumulator of the step that follows, and the
/// releases after it.
bool Codegen::postpone(mlir::Operation *op) {
  mlir::Operation *next = op->getNextNode();
  while (isa_and_present<sched::ArriveOp>(next))
    next = next->getNextNode();
  auto step = dyn_cast_if_present<tile::SoftmaxStepOp>(next);
  if (!step || !isHopper() ||
      (postponed.empty() &&
       (!isa<sched::DotWaitOp>(op) ||
        !llvm::equal(op->getResults(), ArrayRef<Value>(step.getAcc())))))
    return false;
  postponed.push_back(op);
  return true;
}

/// How many of a thread's rows are more than padding in some thread.
static int64_t usedRows(tile::SoftmaxStepOp op) {
  Frame frame(op.getShift().getType());
  return count_if(seq(frame.size()), [&](int64_t number) {
    return std::cmp_less(frame.map(0).registerPart(number),
                         op.getRows().value_or(tile::MaxIndex));
  });
}

void Codegen::emit(tile::SoftmaxStepOp op) {
  size_t rows = usedRows(op), allRows = registers(op.getShift()).size();
  auto used = [&](Value tile) {
    ArrayRef<Register> all = registers(tile);
    return Registers(all.take_front(all.size() / allRows * rows));
  };
  Step step{thread,
            used(op.getScores()),
            used(op.getShift()),
            op.getScale() ? scalar(op.getScale()) : thread.f32(1),
            op.getWeights().getType().getElementType(),
            Frame(op.getScores().getType()).map(1).threadMask(),
            static_cast<int>(op.getLimit()),
            !op.getScale()};
  auto finishDot = [&](ArrayRef<Register> totals) {
    // The assembler would start the wait as early as it can. It cannot pass
    // this store, which never happens.
    for (Register total : totals)
      thread.effect("@$0 st.volatile.shared.f32 [$1], $2;",
                    {never(), sharedBase, total});
    for (mlir::Operation *late : std::exchange(postponed, {}))
      emitAny(late);
  };
  auto earlierSums = [&] {
    Registers sums = used(op.getSum());
    if (op.getAcc())
      sums.append(used(op.getAcc()));
    return sums;
  };
  bool isFirst =
      all_equal(step.shift) && step.shift.front() == step.minusInfinity();
  size_t early =
      isFirst || postponed.empty() ? 0 : earlyWeights(op) / allRows / 2 * 2;
  if (early == 0)
    finishDot({});
  Step::Result result;
  if (isFirst) {
    result = step.withPositiveScale().carefully(earlierSums());
  } else {
    result = step.hastily({early, finishDot});
    result.sums = earlierSums();
    result = step.mended(result);
  }
  Registers &sums = result.sums;
  for (auto [sum, total] : zip(sums, result.totals))
    sum = thread.CreateFAdd(sum, total);

  // The rows of padding stay as they were. Their weights are their scores,
  // since the assembler serialises a dot that reads constants.
  auto renew = [&](Value tile, Value old, ArrayRef<Register> front) {
    Registers all = registers(old);
    copy(front, all.begin());
    define(tile, all);
  };
  Registers weights = thread.unpack(result.weights);
  weights.append(thread.narrow(
      ArrayRef(registers(op.getScores())).drop_front(weights.size()),
      step.weightType));
  define(op.getWeights(), weights);
  renew(op.getNewShift(), op.getShift(), result.shift);
  renew(op.getNewSum(), op.getSum(), ArrayRef(sums).take_front(rows));
  if (op.getNewAcc())
    renew(op.getNewAcc(), op.getAcc(), ArrayRef(sums).drop_front(rows));
}
