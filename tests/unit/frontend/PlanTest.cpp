// One trace serves many calls: its guards, its checks and its arithmetic.

#include "tests/unit/frontend/Harness.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

using namespace attile;
using namespace attile::frontend;
using std::int64_t;
using testing::ElementsAre;

static TensorView view(std::vector<int64_t> shape, void *data = nullptr) {
  TensorView result{data, DType::F32, static_cast<int>(shape.size())};
  std::ranges::copy(shape, result.shape.begin());
  std::exclusive_scan(shape.rbegin(), shape.rend(),
                      result.strides.rend() - result.rank, int64_t{1},
                      std::multiplies<>());
  return result;
}

static std::vector<int64_t> first(const std::array<int64_t, MaxRank> &values,
                                  int count) {
  return {values.begin(), values.begin() + count};
}

static Traced forward(const std::vector<int64_t> &q,
                      const std::vector<int64_t> &k) {
  auto module =
      *parseModule({"attention.tile", *readFile("examples/attention.tile")});
  return *trace(*findFunction(module, "forward"),
                {tensor(q), tensor(k), tensor(k), 0.5, true});
}

TEST(Plan, ServesNewLengthsButNotNewTileSizes) {
  Traced traced = forward({2, 300, 4, 64}, {2, 500, 2, 64});
  EXPECT_EQ(traced.launches, forward({7, 900, 1, 64}, {7, 1, 1, 64}).launches);

  std::vector<Operand> inputs{view({5, 129, 6, 64}), view({5, 1, 3, 64}),
                              view({5, 1, 3, 64}), int64_t{2}};
  Evaluation call(traced.plan, inputs, {1});
  ASSERT_TRUE(call.applies() && !call.failure());
  EXPECT_THAT(first(call.allocation(1).shape, 3), ElementsAre(5, 6, 129));
  EXPECT_THAT(first(call.allocation(1).strides, 3), ElementsAre(774, 129, 1));
  EXPECT_EQ(call.points(0), 5 * 6 * 2);
  EXPECT_EQ(traced.plan.result.items[1].name, "lse");

  inputs = {view({5, 129, 6, 32}), view({5, 1, 3, 32}), view({5, 1, 3, 32}),
            2.0};
  EXPECT_FALSE(Evaluation(traced.plan, inputs, {1}).applies());
}

TEST(Plan, ReportsALaterCallsValues) {
  Traced traced = forward({2, 300, 4, 64}, {2, 500, 2, 64});
  std::vector<Operand> inputs{view({2, 9, 7, 64}), view({2, 9, 3, 64}),
                              view({2, 9, 3, 64}), 1.0};
  std::optional<Failure> failure =
      Evaluation(traced.plan, inputs, {1}).failure();
  ASSERT_TRUE(failure);
  EXPECT_EQ(failure->message, "7 query heads do not divide among 3 key heads");
  EXPECT_EQ(failure->where.size(), 2);

  inputs[0] = view({2, int64_t{1} << 31, 6, 64});
  EXPECT_THAT(Evaluation(traced.plan, inputs, {1}).failure()->message,
              testing::HasSubstr("q has shape (2, 2147483648, 6, 64)"));
}

TEST(Plan, AHostBranchIsAGuardAndAGridsIsNot) {
  Traced traced = *trace(R"(
@kernel
def k(a: int, b: int):
    if a > 0:
        for i in grid(4):
            if b > 0:
                print(i)
)",
                         {int64_t{1}, int64_t{1}});
  auto applies = [&](int64_t a, int64_t b) {
    return Evaluation(traced.plan, std::vector<Operand>{a, b}, {1}).applies();
  };
  EXPECT_TRUE(applies(9, -9));
  EXPECT_FALSE(applies(0, 1));
}

TEST(Plan, TellsResultsFromWorkspaces) {
  Traced traced = *trace(R"(
@kernel
def k(n: int):
    scratch, kept = full(n, n / 2, f16), zeros((), i64)
    return None, (kept, processors())
)",
                         {int64_t{1}});
  std::vector<Operand> inputs{int64_t{7}};
  Evaluation call(traced.plan, inputs, {132});
  EXPECT_EQ(traced.plan.allocations[0].name, "scratch");
  EXPECT_FALSE(traced.plan.allocations[0].isResult);
  EXPECT_TRUE(traced.plan.allocations[1].isResult);
  EXPECT_EQ(std::get<double>(*call.fill(0)), 3.5);
  const Plan::Value &count = traced.plan.result.items[1].items[1];
  EXPECT_EQ(std::get<int64_t>(call.scalar(count.scalar)), 132);
}

TEST(Plan, ComposesViews) {
  Traced traced = *trace(R"(
@kernel
def k(x, n: int):
    part = x[2, n:, 1::2].unflatten(1, (2, 3)).permute(2, 0, 1)[:, None, :, :1]
    wide = broadcast_to(part, (3, 9, part.shape[2], n))
    for _ in grid():
        print(wide[0, 0, 0, 0])
)",
                         {tensor({3, 5, 12}), int64_t{2}});
  std::vector<float> data(4 * 10 * 13);
  std::vector<Operand> inputs{view({4, 10, 13}, data.data()), int64_t{4}},
      operands;
  Evaluation call(traced.plan, inputs, {1});
  ASSERT_TRUE(call.applies() && !call.failure());
  call.operands(0, {}, operands);
  const auto &wide = std::get<TensorView>(operands[0]);
  EXPECT_EQ(wide.data, &data[2 * 130 + 4 * 13 + 1]);
  EXPECT_THAT(first(wide.shape, wide.rank), ElementsAre(3, 9, 6, 4));
  EXPECT_THAT(first(wide.strides, wide.rank), ElementsAre(2, 0, 13, 0));
}

/// The trace decides its guards with the front end's arithmetic, and a call
/// with the plan's. If they differed, a plan would not apply to its own call.
TEST(Plan, ComputesAsTheFrontEndDoes) {
  const std::string text = R"(
@kernel
def k(a: KIND, b: KIND, x: KIND, y: KIND):
    return (a + b, a - b, a * b, a // b, a % b, a / b, a & b, a | b, a ^ b, ~a, -a,
            a << b, a >> b, a ** 3, abs(a), min(a, b), max(a, b), a < b, a <= b, a > b,
            a >= b, a == b, a != b, (a < b) + 1, (a < b) * x, where(a < b, a, x),
            x + y, x - y, x * y, x / y, x // y, x % y, x ** y, -x, abs(x), min(x, y),
            max(x, y), x < y, x <= y, x > y, x >= y, x == y, x != y, int(x), isnan(x),
            isinf(x), exp(x), exp2(x), log(x), log2(x), tanh(x), sigmoid(x), sqrt(x),
            rsqrt(x), erf(x), sin(x), cos(x))
)";
  auto withKinds = [&](const std::string &whole, const std::string &real) {
    std::string result = text;
    for (const std::string &kind : {whole, whole, real, real}) {
      size_t at = result.find("KIND");
      result.replace(at, result.find_first_of(",)", at) - at, kind);
    }
    return result;
  };
  auto results = [](const Plan &plan, const std::vector<Operand> &inputs) {
    Evaluation call(plan, inputs, {1});
    EXPECT_TRUE(call.applies() && !call.failure());
    std::vector<std::string> values;
    for (const Plan::Value &item : plan.result.items) {
      Operand value = call.scalar(item.scalar);
      const auto *real = std::get_if<double>(&value);
      values.push_back(!real ? std::to_string(std::get<int64_t>(value))
                       : std::isnan(*real) ? "nan"
                                           : testing::PrintToString(*real));
    }
    return values;
  };
  Plan general =
      trace(withKinds("int", "float"), {int64_t{1}, int64_t{1}, 1.0, 1.0})
          ->plan;
  const std::vector<int64_t> wholes{-7, -1, 3, 64, INT64_MIN, INT64_MAX};
  const std::vector<double> reals{-2.5, 0, 3, 1e300, HUGE_VAL, NAN};
  for (size_t i = 0; i < wholes.size(); ++i)
    for (size_t j = 0; j < wholes.size(); ++j)
      EXPECT_EQ(results(general, {wholes[i], wholes[j], reals[i], reals[j]}),
                results(trace(withKinds("Const", "Const"),
                              {wholes[i], wholes[j], reals[i], reals[j]})
                            ->plan,
                        {}));
  std::vector<std::string> known =
      results(general, {int64_t{-7}, int64_t{3}, 0.0, 0.0});
  known.resize(5);
  EXPECT_THAT(known, ElementsAre("-4", "-10", "-21", "-3", "2"));
}
