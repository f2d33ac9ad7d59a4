// The softmax step, against a stale shift.
//
// In the steady state no maximum is taken: a weight costs a multiply-add, an
// `ex2`, an add and half a conversion. The sums, which are needed anyway, show
// when a weight may have passed the limit. The scores are still in their
// registers then, so the warp applies the rule to each row and does the step
// again. A row whose shift stays gets the same bits either way.
//
// Only that rare case touches the accumulator. So if registers allow, the
// weights are made while the dot that adds to it is still in flight.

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
    /// What each row's earlier sums must be multiplied by, if `mayFade`.
    Registers fades;
    Register mayFade = nullptr;

    Registers flatten() const {
      return to_vector<4>(
          concat<const Register>(weights, totals, shift, fades));
    }
    void unflatten(ArrayRef<Register> flat) {
      for (auto [field, value] :
           zip_equal(concat<Register>(weights, totals, shift, fades), flat))
        field = value;
    }
  };

  size_t rows() const { return shift.size(); }
  ArrayRef<Register> row(size_t number) const {
    size_t columns = scores.size() / rows();
    return ArrayRef(scores).slice(number * columns, columns);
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

  Result exponentiate(function_ref<Register(size_t, Register)> exponent) const;
  Result hastily() const;
  Result carefully() const;
  Result run() const;
};

} // namespace

Step::Result
Step::exponentiate(function_ref<Register(size_t, Register)> exponent) const {
  Result result{Registers(scores.size()), Registers(rows(), nullptr), shift,
                Registers(rows(), thread.f32(1)), thread.getTrue()};
  size_t columns = row(0).size();
  // Rows take turns, so that no addition waits for the one before.
  for (size_t column = 0; column < columns; column += 2) {
    for (size_t number : seq(rows())) {
      Registers pair;
      for (Register score : row(number).slice(column, 2)) {
        pair.push_back(thread.exp2(exponent(number, score)));
        Register &total = result.totals[number];
        total = total ? thread.CreateFAdd(total, pair.back()) : pair.back();
      }
      copy(thread.narrow(pair, weightType),
           &result.weights[number * columns + column]);
    }
  }
  result.weights = thread.pack(result.weights);
  return result;
}

/// Leaves the shifts alone. A row that this cannot serve gets a total that is
/// too large: one with a huge shift, or one that sees its first key.
Step::Result Step::hastily() const {
  if (isExact) {
    Registers bases = map_to_vector<4>(shift, [&](Register value) {
      return thread.CreateMaxNum(value, thread.f32(-FLT_MAX));
    });
    // Even the lowest score passes the limit if the shift is unset.
    Registers offsets = map_to_vector<4>(shift, [&](Register value) {
      return thread.CreateSelect(thread.CreateFCmpOEQ(value, minusInfinity()),
                                 thread.f32(256), thread.f32(0));
    });
    return exponentiate([&](size_t number, Register score) {
      return thread.fma(thread.CreateFSub(score, bases[number]), log2e(),
                        offsets[number]);
    });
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
  return exponentiate([&](size_t number, Register score) {
    return thread.fma(score, factors[number], offsets[number]);
  });
}

Step::Result Step::carefully() const {
  auto larger = [&](Register a, Register b) {
    return thread.CreateMaxNum(a, b);
  };
  Registers moved, bases, fades;
  for (size_t number : seq(rows())) {
    Registers tops = map_to_vector<4>(row(number), [&](Register score) {
      return thread.CreateFMul(score, scale);
    });
    for (size_t next = 0; next + 1 < tops.size(); next += 2)
      tops.push_back(larger(tops[next], tops[next + 1]));
    Register top = thread.combineLanes(tops.back(), alongRow, larger);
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

  // The exponent is (score * before - base) * after + offset. An ordinary row
  // must match `hastily`, even in a first step: which step is first depends on
  // the tile's other rows.
  struct Terms {
    Register before, base, after, offset;
  };
  SmallVector<Terms> terms;
  for (Register base : bases) {
    auto choose = [&](Register usual, Register exact) {
      return isExact ? exact
                     : thread.CreateSelect(isOrdinary(base), usual, exact);
    };
    terms.push_back({choose(thread.f32(1), scale), choose(thread.f32(0), base),
                     choose(thread.CreateFMul(scale, log2e()), log2e()),
                     choose(offsetOf(base), thread.f32(0))});
  }
  Result result = exponentiate([&](size_t number, Register score) {
    auto [before, base, after, offset] = terms[number];
    return thread.fma(thread.CreateFSub(thread.CreateFMul(score, before), base),
                      after, offset);
  });
  result.shift = moved;
  result.fades = fades;
  return result;
}

Step::Result Step::run() const {
  if (all_equal(shift) && shift.front() == minusInfinity())
    return carefully();
  Result result = hastily();
  Register all = result.totals.front();
  for (Register total : drop_begin(result.totals))
    all = thread.CreateFAdd(all, total);
  // Half the limit leaves room for rounding. A NaN is suspect too.
  Register isSuspect =
      thread.CreateFCmpUGT(all, thread.f32(std::ldexp(1.0, limit - 1)));
  result.mayFade = thread.CreateIntrinsic(Intrinsic::nvvm_vote_any_sync,
                                          {thread.i32(-1), isSuspect});
  result.unflatten(thread.branch(
      result.mayFade, [&] { return carefully().flatten(); },
      [&] { return result.flatten(); }, /*isRare=*/true));
  return result;
}

/// Holds back a wait for the accumulator of the step that follows, and the
/// releases after it. The new weights then need registers beside the old, which
/// the dot reads.
bool Codegen::postpone(mlir::Operation *op) {
  constexpr int64_t OtherRegisters = 36;
  mlir::Operation *next = op->getNextNode();
  while (isa_and_present<sched::ArriveOp>(next))
    next = next->getNextNode();
  auto step = dyn_cast_if_present<tile::SoftmaxStepOp>(next);
  if (!step || !isHopper())
    return false;
  if (postponed.empty()) {
    if (!isa<sched::DotWaitOp>(op) ||
        !llvm::equal(op->getResults(), ArrayRef<Value>(step.getAcc())))
      return false;
    int64_t scores = Frame(step.getScores().getType()).size();
    int64_t weights =
        scores * sched::bytesOf(step.getWeights().getType().getElementType()) /
        4;
    if (scores + scores / 2 + weights + Frame(step.getAcc().getType()).size() +
            OtherRegisters >
        op->getParentOfType<sched::RoleOp>().getRegisters().value_or(255))
      return false;
  }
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
  Step::Result result = step.run();
  for (mlir::Operation *late : std::exchange(postponed, {}))
    emitAny(late);

  Registers sums = used(op.getSum());
  if (op.getAcc())
    sums.append(used(op.getAcc()));
  auto fade = [&] {
    Registers faded = sums;
    for (auto [number, value] : enumerate(faded))
      if (value != thread.f32(0))
        value = thread.CreateFMul(
            value, result.fades[number < rows ? number
                                              : (number - rows) * rows /
                                                    (sums.size() - rows)]);
    return faded;
  };
  sums = thread.branch(
      result.mayFade, fade, [&] { return sums; }, /*isRare=*/true);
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
