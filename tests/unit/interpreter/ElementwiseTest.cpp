// The table of elementwise operations, against MLIR's folders and libm.

#include "runtime/Format.h"
#include "tests/unit/interpreter/Harness.h"

#include <cmath>
#include <numbers>
#include <random>

namespace attile::test {
namespace {

using enum DType;

constexpr std::array Integers{Bool, I8, I32, I64};
constexpr std::array Floats{F8E4M3, F8E5M2, F16, BF16, F32};

/// One operation. Its text has `$0`, `$1`, ... for the operands' types, and
/// `$R` for the result's; the value that it checks is `%r`.
struct Case {
  std::string text;
  std::vector<DType> operands;
  DType result;
  unsigned resultNumber = 0;

  std::string on(const std::string &shape) const {
    auto type = [&](DType dtype) {
      return shape.empty() ? mlirNameOf(dtype)
                           : "tensor<" + shape + "x" + mlirNameOf(dtype) + ">";
    };
    std::map<std::string, std::string> types{{"R", type(result)}};
    for (size_t i = 0; i < operands.size(); ++i)
      types[std::to_string(i)] = type(operands[i]);
    return fill(text, types);
  }

  /// Applies it to one tile, or to one scalar at each grid point.
  Array run(std::vector<Array> &given, bool onScalars) const {
    std::string size = std::to_string(given[0].size());
    Array out(result, {std::stoi(size)});
    std::string parameters, body;
    std::vector<Operand> views;
    std::map<std::string, std::string> names{
        {"AT", onScalars ? "%i" : "%c0 to %c" + size},
        {"TYPE", onScalars ? "$T" : "tensor<" + size + "x$T>"}};
    for (size_t i = 0; i < given.size(); ++i) {
      std::map<std::string, std::string> own{{"I", std::to_string(i)},
                                             {"T", mlirNameOf(operands[i])}};
      parameters += fill("%v$I: !tile.view<1 x $T>, ", own);
      body += fill(
          fill("%x$I = tile.load %v$I[$AT] : !tile.view<1 x $T> -> $TYPE\n",
               names),
          own);
      views.emplace_back(given[i].view());
    }
    views.emplace_back(out.view());
    std::string launch =
        "tile.launch @f(" + parameters +
        "%out: !tile.view<1 x $T>) {\n tile.grid (%i) in (%c" +
        (onScalars ? size : "1") + ") {\n" + body + on(onScalars ? "" : size) +
        "\ntile.store %r, %out[$AT] : $TYPE, !tile.view<1 x $T> }}";
    withThreads(1, [&] {
      EXPECT_EQ(
          outcomeOf(runText(
              fill(fill(launch, names), {{"T", mlirNameOf(result)}}), views)),
          "ok");
    });
    return out;
  }
};

bool isFloat(DType dtype) { return dtype >= F8E4M3; }

/// Edge values in all pairs, then random bits and ordinary numbers.
Array samples(DType dtype, size_t operand) {
  std::vector<double> edges{0, -0.0, 1, -1, 2, 7, -7, 127, -128};
  if (isFloat(dtype))
    edges.insert(edges.end(), {0.5, 1e-7, Infinity, -Infinity, NAN});
  else
    edges.insert(edges.end(), {3, 5, 31, 0x1p31 - 1, -0x1p31});
  Array array = Array::random(dtype, {333}, operand);
  std::mt19937_64 random(operand);
  size_t count = edges.size(), i = 0;
  for (; i < count * count; ++i)
    array.set(i, edges[operand % 2 == 0 ? i % count : i / count]);
  for (; i < 270; ++i) {
    array.setBits(i, random());
    // LLVM treats signalling NaNs apart, and a GPU does not.
    if (std::isnan(array[i]))
      array.set(i, NAN);
  }
  return array;
}

void expectToAgreeWithFolder(const Case &test) {
  SCOPED_TRACE(test.on(""));
  std::vector<Array> given;
  given.reserve(test.operands.size());
  for (DType dtype : test.operands)
    given.push_back(samples(dtype, given.size()));
  auto folded = foldEach(test.on(""), test.operands, given, test.resultNumber);
  EXPECT_LT(std::ranges::count(folded, std::optional<uint64_t>()), 310);
  auto check = [&](bool onScalars) {
    Array got = test.run(given, onScalars), wanted = got;
    for (size_t i = 0; i < got.size(); ++i) {
      wanted.setBits(i, folded[i].value_or(got.bits(i)));
      // The 8-bit floats saturate, which LLVM's do not.
      bool isSpecial = std::isnan(wanted[i]) && std::isnan(got[i]);
      if (sizeOf(test.result) == 1 && !std::isfinite(wanted[i]))
        isSpecial |= std::fabs(got[i]) == (test.result == F8E4M3 ? 448 : 57344);
      ASSERT_TRUE(isSpecial || got.bits(i) == wanted.bits(i))
          << got[i] << " is not " << wanted[i] << ", for " << given.front()[i]
          << " and " << given.back()[i];
    }
  };
  check(true);
  onEveryTarget([&] { check(false); });
}

TEST(Elementwise, IntegerArithmeticWraps) {
  for (DType type : Integers) {
    for (std::string name :
         {"addi",      "subi",  "muli",  "andi",       "ori",
          "xori",      "shli",  "shrsi", "shrui",      "divsi",
          "divui",     "remsi", "remui", "floordivsi", "ceildivsi",
          "ceildivui", "maxsi", "minsi", "maxui",      "minui"})
      expectToAgreeWithFolder(
          {"%r = arith." + name + " %x0, %x1 : $R", {type, type}, type});
    for (std::string predicate :
         {"eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"})
      expectToAgreeWithFolder(
          {"%r = arith.cmpi " + predicate + ", %x0, %x1 : $0",
           {type, type},
           Bool});
    expectToAgreeWithFolder({"%r = math.absi %x0 : $R", {type}, type});
  }
  for (DType type : {I32, I64})
    for (std::string name : {"mulsi_extended", "mului_extended"})
      expectToAgreeWithFolder({"%low, %r = arith." + name + " %x0, %x1 : $R",
                               {type, type},
                               type,
                               1});
}

TEST(Elementwise, FloatArithmeticRoundsToItsType) {
  for (DType type : Floats) {
    for (std::string name : {"addf", "subf", "mulf", "divf", "remf", "maximumf",
                             "minimumf", "maxnumf", "minnumf"})
      expectToAgreeWithFolder(
          {"%r = arith." + name + " %x0, %x1 : $R", {type, type}, type});
    for (std::string name :
         {"arith.negf", "math.absf", "math.floor", "math.ceil"})
      expectToAgreeWithFolder({"%r = " + name + " %x0 : $R", {type}, type});
    expectToAgreeWithFolder(
        {"%r = arith.select %x0, %x1, %x2 : $0, $R", {Bool, type, type}, type});
  }
  for (std::string predicate :
       {"oeq", "one", "olt", "ole", "ogt", "oge", "ord", "ueq", "une", "ult",
        "ule", "ugt", "uge", "uno"})
    expectToAgreeWithFolder(
        {"%r = arith.cmpf " + predicate + ", %x0, %x1 : $0", {F32, F32}, Bool});
  for (std::string name : {"isnan", "isinf", "isfinite"})
    expectToAgreeWithFolder({"%r = math." + name + " %x0 : $0", {F16}, Bool});
}

Case cast(const std::string &name, DType from, DType to) {
  return {"%r = arith." + name + " %x0 : $0 to $R", {from}, to};
}

TEST(Elementwise, CastsBetweenIntegersAndFloats) {
  for (DType narrow : Integers) {
    for (DType wide : Integers) {
      if (narrow >= wide)
        continue;
      expectToAgreeWithFolder(cast("extsi", narrow, wide));
      expectToAgreeWithFolder(cast("extui", narrow, wide));
      expectToAgreeWithFolder(cast("trunci", wide, narrow));
    }
    for (DType real : {F16, F32}) {
      expectToAgreeWithFolder(cast("sitofp", narrow, real));
      expectToAgreeWithFolder(cast("uitofp", narrow, real));
      if (narrow == Bool)
        continue;
      expectToAgreeWithFolder(cast("fptosi", real, narrow));
      expectToAgreeWithFolder(cast("fptoui", real, narrow));
    }
  }
  expectToAgreeWithFolder(cast("bitcast", F32, I32));
}

TEST(Elementwise, FloatsSaturateToIntegersAndNanGivesZero) {
  std::vector given{
      Array(F32, {6}, {NAN, Infinity, -1e30, 0x1p31, -200.9, 1.9})};
  onEveryTarget([&] {
    EXPECT_THAT(cast("fptosi", F32, I8).run(given, false).values(),
                testing::ElementsAre(0, 127, -128, 127, -128, 1));
    EXPECT_THAT(
        cast("fptosi", F32, I32).run(given, false).values(),
        testing::ElementsAre(0, 0x1p31 - 1, -0x1p31, 0x1p31 - 1, -200, 1));
    EXPECT_THAT(cast("fptosi", F32, I64).run(given, false).values(),
                testing::ElementsAre(0, 0x1p63, -0x1p63, 0x1p31, -200, 1));
  });
}

TEST(Elementwise, EveryNarrowFloatWidensExactlyAndTiesRoundToEven) {
  for (DType type : {F8E4M3, F8E5M2, F16, BF16}) {
    SCOPED_TRACE(nameOf(type));
    int64_t count = 1 << 8 * sizeOf(type);
    std::vector codes{Array(type, {count})};
    for (int64_t i = 0; i < count; ++i)
      codes[0].setBits(i, i);
    std::vector<double> exact = codes[0].values();
    // Each midpoint between two codes, and the f32 on either side of it.
    std::vector<double> probes{Infinity, -Infinity, 1e30, -1e30, NAN};
    for (int64_t i = 0; i + 1 < count; ++i) {
      auto middle = static_cast<float>((exact[i] + exact[i + 1]) / 2);
      probes.insert(probes.end(), {std::nextafter(middle, -HUGE_VALF), middle,
                                   std::nextafter(middle, HUGE_VALF)});
    }
    std::vector wide{Array(F32, {std::ssize(probes)}, probes)};
    double limit = type == F8E4M3 ? 448 : type == F8E5M2 ? 57344 : Infinity;
    for (double &probe : probes)
      probe = std::clamp(probe, -limit, limit);
    std::vector<double> rounded =
        Array(type, {std::ssize(probes)}, probes).values();

    auto same = [](double a, double b) {
      return std::isnan(a) ? std::isnan(b)
                           : a == b && std::signbit(a) == std::signbit(b);
    };
    onEveryTarget([&] {
      EXPECT_TRUE(std::ranges::equal(
          cast("extf", type, F32).run(codes, false).values(), exact, same));
      EXPECT_TRUE(std::ranges::equal(
          cast("truncf", F32, type).run(wide, false).values(), rounded, same));
    });
  }
}

TEST(Elementwise, FunctionsAreAccurateToAFewUnitsInTheLastPlace) {
  std::vector<double> probes{0,     Infinity, -Infinity, NAN,    1e30, -1e30,
                             1e-30, 88.7,     88.8,      127.9,  128,  87.5,
                             88.2,  127.4,    -87.3,     -125.9, -0.0};
  for (int i = -1500; i <= 1500; ++i)
    probes.insert(probes.end(), {i / 11.3, i / 997.0, i * std::numbers::pi / 2,
                                 i * 33 * std::numbers::pi / 2});
  std::vector given{Array(F32, {std::ssize(probes)}, probes)};
  const std::map<std::string, double (*)(double)> functions{
      {"exp", std::exp},
      {"exp2", std::exp2},
      {"tanh", std::tanh},
      {"log", std::log},
      {"log2", std::log2},
      {"sqrt", std::sqrt},
      {"erf", std::erf},
      {"sin", std::sin},
      {"cos", std::cos},
      {"rsqrt", [](double x) { return 1 / std::sqrt(x); }}};
  for (const auto &[name, function] : functions)
    onEveryTarget([&] {
      Array got =
          Case{"%r = math." + name + " %x0 : $R", {F32}, F32}.run(given, false);
      for (size_t i = 0; i < got.size(); ++i) {
        float wanted = static_cast<float>(function(given[0][i]));
        SCOPED_TRACE(text::format("{}({})", name, given[0][i]));
        if (given[0][i] == 0 && wanted == 0)
          ASSERT_TRUE(got[i] == 0 &&
                      std::signbit(got[i]) == std::signbit(wanted));
        else if (std::isfinite(wanted))
          ASSERT_NEAR(got[i], wanted, 0x1p-22 * std::fabs(wanted) + 0x1.1p-126);
        else
          ASSERT_THAT(got[i], testing::NanSensitiveDoubleEq(wanted));
      }
    });
}

TEST(Elementwise, AChainRoundsAfterEachStep) {
  // In bf16, 256 + 1 is 256.
  std::vector given{Array(BF16, {2}, {256, 8}), Array(BF16, {2}, {1, 1})};
  Case chain{R"(%sum = arith.addf %x0, %x1 : $0
                %less = arith.subf %sum, %x0 : $0
                %r = arith.extf %less : $0 to $R)",
             {BF16, BF16},
             F32};
  for (bool onScalars : {false, true})
    EXPECT_THAT(chain.run(given, onScalars).values(),
                testing::ElementsAre(0, 1));
}

} // namespace
} // namespace attile::test
