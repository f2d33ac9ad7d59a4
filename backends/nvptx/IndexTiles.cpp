#include "backends/nvptx/IndexTiles.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Support/KnownBits.h"

#include <numeric>

using namespace llvm;
using namespace llvm::PatternMatch;
using namespace attile;
using namespace attile::nvptx;

/// Whether the registers hold only a value or so for each row.
static bool areFew(const Registers &values) {
  constexpr size_t Few = 4;
  return SmallPtrSet<Register, 8>(values.begin(), values.end()).size() <= Few;
}

/// The one of `indices` that the others are made from, if they are.
static Register baseOf(const Registers &indices) {
  Register base = nullptr;
  return match(indices.front(), m_NSWAdd(m_Value(base), m_ConstantInt())) &&
                 is_contained(indices, base)
             ? base
             : indices.front();
}

/// If there are many `indices`, each their base plus a constant: the constants.
static Registers stepsOf(const Registers &indices) {
  Register base = baseOf(indices);
  if (!base->getType()->isIntegerTy(32) || areFew(indices))
    return {};
  Registers steps;
  for (Register index : indices) {
    ConstantInt *step = ConstantInt::get(cast<IntegerType>(base->getType()), 0);
    if (index != base &&
        !match(index, m_NSWAdd(m_Specific(base), m_ConstantInt(step))))
      return {};
    if (step->isNegative() || step->isMaxValue(/*IsSigned=*/true))
      return {};
    steps.push_back(step);
  }
  return steps;
}

namespace {
/// Calls `make` once for each distinct pair.
class Memo {
public:
  Register operator()(Register a, Register b, function_ref<Register()> make) {
    Register &result = made[{a, b}];
    return result = result ? result : make();
  }

private:
  DenseMap<std::pair<Register, Register>, Register> made;
};

/// A register as a sum of a constant and of other terms.
struct Sum {
  explicit Sum(Register whole) { add(whole, /*depth=*/4); }

  void add(Register part, unsigned depth) {
    Register a = nullptr, b = nullptr;
    if (auto *known = dyn_cast<ConstantInt>(part)) {
      constant += known->getSExtValue();
    } else if (depth > 0 && match(part, m_AddLike(m_Value(a), m_Value(b)))) {
      isExact &= match(part, m_NSWAddLike(m_Value(), m_Value()));
      add(a, depth - 1);
      add(b, depth - 1);
    } else {
      terms.push_back(part);
    }
  }

  Registers terms;
  int64_t constant = 0;
  /// Whether none of the additions wraps.
  bool isExact = true;
};
} // namespace

/// How far each of `indices` is from the first, if those are all constants.
/// Clears `isExact` if they may be so only modulo 2^32.
static SmallVector<int64_t> offsetsOf(const Registers &indices, bool &isExact) {
  Sum first(indices.front());
  SmallVector<int64_t> offsets;
  for (Register index : indices) {
    Sum sum(index);
    if (sum.terms != first.terms)
      return {};
    isExact &= index == indices.front() || (sum.isExact && first.isExact);
    offsets.push_back(sum.constant - first.constant);
  }
  return offsets;
}

Registers nvptx::combineIndices(Thread &thread, const Registers &a,
                                const Registers &b, bool subtracts,
                                bool isExact) {
  if (areFew(a) && areFew(b))
    return {};
  SmallVector<int64_t> steps = offsetsOf(a, isExact),
                       others = offsetsOf(b, isExact);
  if (steps.empty() || others.empty())
    return {};
  for (auto [step, other] : zip_equal(steps, others))
    step += subtracts ? -other : other;
  auto [least, most] = std::ranges::minmax(steps);
  if (most - least > INT32_MAX)
    return {};
  size_t lowest = find(steps, least) - steps.begin();
  Register base =
      subtracts ? thread.CreateSub(a[lowest], b[lowest], "", false, isExact)
                : thread.CreateAdd(a[lowest], b[lowest], "", false, isExact);
  // LLVM's strength reduction would give each diagonal a register of its own,
  // all through the loop.
  if (subtracts)
    base = thread.compute("mov.b32", base);
  Memo sums;
  return map_to_vector<4>(steps, [&](int64_t step) {
    Register rise = thread.i32(step - least);
    return step == least ? base : sums(base, rise, [&] {
      return thread.CreateAdd(base, rise, "", false, isExact);
    });
  });
}

int64_t nvptx::runOf(const Registers &indices, int64_t most) {
  // A run ends wherever an index is not the one before plus one.
  int64_t length = std::gcd(most, std::ssize(indices));
  for (int64_t number : seq<int64_t>(1, std::ssize(indices))) {
    Sum sum(indices[number]), before(indices[number - 1]);
    if (sum.constant != before.constant + 1 || sum.terms != before.terms)
      length = std::gcd(length, number);
  }
  return length;
}

bool nvptx::isMultipleOf(Thread &thread, Register index, int64_t length) {
  Sum sum(index);
  return sum.constant % length == 0 && all_of(sum.terms, [&](Register term) {
           return computeKnownBits(term,
                                   thread.GetInsertBlock()->getDataLayout())
                      .countMinTrailingZeros() >= Log2_64(length);
         });
}

/// A step that sets only bits that the base lacks is an `or`, and so can be
/// masked and shifted by itself.
Registers nvptx::bitsOfIndices(Thread &thread, const Registers &indices,
                               uint32_t mask, unsigned shift) {
  Register base = indices.front();
  uint64_t clear =
      computeKnownBits(base, thread.GetInsertBlock()->getDataLayout())
          .Zero.getZExtValue();
  bool isExact = false;
  SmallVector<int64_t> steps = offsetsOf(indices, isExact);
  if (steps.empty() ||
      any_of(steps, [&](int64_t step) { return (step & ~clear) != 0; }))
    return {};
  Register kept =
      (mask & ~clear) == 0 ? thread.i32(0) : thread.CreateAnd(base, mask);
  if (shift > 0)
    kept = thread.CreateLShr(kept, shift);
  Memo unions;
  return map_to_vector<4>(steps, [&](int64_t step) {
    int64_t bits = (step & mask) >> shift;
    Register own = thread.i32(bits);
    return bits == 0 ? kept : unions(kept, own, [&] {
      return thread.CreateOr(kept, own, "", /*IsDisjoint=*/true);
    });
  });
}

Registers nvptx::compareIndices(Thread &thread, CmpInst::Predicate predicate,
                                const Registers &a, const Registers &b) {
  if (!CmpInst::isSigned(predicate) || areFew(a) == areFew(b))
    return {};
  if (areFew(a))
    return compareIndices(thread, CmpInst::getSwappedPredicate(predicate), b,
                          a);
  // Every test becomes `step < bound` or `step >= bound`. A bound that
  // saturates is still on the right side of every step.
  bool isBelow = ICmpInst::isLT(predicate) || ICmpInst::isLE(predicate);
  bool addsOne = ICmpInst::isLE(predicate) || ICmpInst::isGT(predicate);
  Register base = baseOf(a);
  Memo bounds, tests;
  Registers results;
  for (auto [step, other] : zip(stepsOf(a), b)) {
    Register bound = bounds(other, nullptr, [&] {
      Register gap =
          thread.CreateBinaryIntrinsic(Intrinsic::ssub_sat, other, base);
      return addsOne
                 ? thread.CreateAdd(thread.min(gap, thread.i32(INT32_MAX - 1)),
                                    thread.i32(1))
                 : gap;
    });
    results.push_back(tests(step, bound, [&] {
      return thread.CreateICmp(isBelow ? CmpInst::ICMP_SLT : CmpInst::ICMP_SGE,
                               step, bound);
    }));
  }
  return results;
}

/// `test` if it is `step < bound`, with a constant step that is not negative.
static ICmpInst *asUpperBound(Register test) {
  return match(test,
               m_SpecificICmp(CmpInst::ICMP_SLT, m_NonNegative(), m_Value()))
             ? cast<ICmpInst>(test)
             : nullptr;
}

Registers nvptx::intersectBounds(Thread &thread, const Registers &a,
                                 const Registers &b) {
  if (areFew(a) && !areFew(b))
    return intersectBounds(thread, b, a);
  // Bounds meet across the other terms of a conjunction.
  for (auto [both, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    std::array<Registers, 2> terms;
    for (Register test : *both)
      if (Register left = nullptr, right = nullptr;
          match(test, m_And(m_Value(left), m_Value(right)))) {
        terms[0].push_back(left);
        terms[1].push_back(right);
      }
    if (terms[0].size() != both->size())
      continue;
    for (size_t side : seq(terms.size())) {
      if (!all_of(terms[side], asUpperBound))
        continue;
      Registers results = intersectBounds(thread, terms[side], *other);
      for (auto [result, rest] : zip(results, terms[1 - side]))
        result = thread.CreateAnd(result, rest);
      if (!results.empty())
        return results;
    }
  }
  bool isOfRows = areFew(b);
  if (areFew(a) || !all_of(a, asUpperBound))
    return {};
  auto stepOf = [](Register test) {
    return asUpperBound(test) ? asUpperBound(test)->getOperand(0) : nullptr;
  };
  if (!isOfRows && !equal(map_range(a, stepOf), map_range(b, stepOf)))
    return {};
  Memo bounds;
  Registers results;
  for (auto [first, second] : zip_equal(a, b)) {
    Register own = asUpperBound(first)->getOperand(1);
    Register other = isOfRows ? second : asUpperBound(second)->getOperand(1);
    Register bound = bounds(own, other, [&] {
      return isOfRows ? thread.CreateSelect(
                            other, own, Constant::getNullValue(own->getType()))
                      : thread.min(own, other);
    });
    results.push_back(thread.CreateICmpSLT(stepOf(first), bound));
  }
  return results;
}
