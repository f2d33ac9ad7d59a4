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

/// If there are many `indices`, each the first plus a constant: the constants.
static Registers stepsOf(const Registers &indices) {
  Register base = indices.front();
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
} // namespace

Registers nvptx::addToIndices(Thread &thread, const Registers &a,
                              const Registers &b) {
  Registers steps = stepsOf(a), sums;
  if (steps.empty() || !all_equal(b))
    return {};
  Register base = thread.CreateNSWAdd(a.front(), b.front());
  for (Register step : steps)
    sums.push_back(match(step, m_Zero()) ? base
                                         : thread.CreateNSWAdd(base, step));
  return sums;
}

/// Splits a sum into its constant, which it returns, and its other `terms`.
static uint64_t splitSum(Register sum, Registers &terms, unsigned depth = 4) {
  Register a = nullptr, b = nullptr;
  if (auto *constant = dyn_cast<ConstantInt>(sum))
    return constant->getZExtValue();
  if (depth == 0 || !match(sum, m_Add(m_Value(a), m_Value(b)))) {
    terms.push_back(sum);
    return 0;
  }
  uint64_t first = splitSum(a, terms, depth - 1);
  return first + splitSum(b, terms, depth - 1);
}

int64_t nvptx::runOf(const Registers &indices, int64_t most) {
  // A run ends wherever an index is not the one before plus one.
  int64_t length = std::gcd(most, std::ssize(indices));
  for (int64_t number : seq<int64_t>(1, std::ssize(indices))) {
    Registers terms, before;
    if (splitSum(indices[number], terms) !=
            splitSum(indices[number - 1], before) + 1 ||
        terms != before)
      length = std::gcd(length, number);
  }
  return length;
}

bool nvptx::isMultipleOf(Thread &thread, Register index, int64_t length) {
  Registers terms;
  return splitSum(index, terms) % length == 0 &&
         all_of(terms, [&](Register term) {
           return computeKnownBits(term,
                                   thread.GetInsertBlock()->getDataLayout())
                      .countMinTrailingZeros() >= Log2_64(length);
         });
}

/// A step that sets only bits that the base lacks is an `or`, and so can be
/// masked by itself.
Registers nvptx::maskIndices(Thread &thread, const Registers &indices,
                             const Registers &mask) {
  Register base = indices.front();
  auto *bits = dyn_cast<ConstantInt>(mask.front());
  if (!bits || !all_equal(mask) || !base->getType()->isIntegerTy(32))
    return {};
  APInt clear =
      computeKnownBits(base, thread.GetInsertBlock()->getDataLayout()).Zero;
  Register kept = bits->getValue().isSubsetOf(clear)
                      ? thread.i32(0)
                      : thread.CreateAnd(base, bits);
  Registers shared, results;
  uint64_t start = splitSum(base, shared);
  for (Register index : indices) {
    Registers terms;
    APInt step = APInt(64, splitSum(index, terms) - start).trunc(32);
    if (terms != shared || !step.isSubsetOf(clear))
      return {};
    results.push_back(thread.CreateOr(kept, step & bits->getValue()));
  }
  return results;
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
  Memo bounds, tests;
  Registers results;
  for (auto [step, other] : zip(stepsOf(a), b)) {
    Register bound = bounds(other, nullptr, [&] {
      Register gap =
          thread.CreateBinaryIntrinsic(Intrinsic::ssub_sat, other, a.front());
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
