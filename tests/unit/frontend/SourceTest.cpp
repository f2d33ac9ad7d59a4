// Source text as people save it, imports, functions from Python, and text that
// is meant to break the front end.

#include "tests/unit/frontend/Harness.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <regex>

using namespace attile::frontend;
using testing::HasSubstr;

static std::string replaced(const std::string &text, const std::string &pattern,
                            const std::string &with) {
  return std::regex_replace(text, std::regex(pattern), with);
}

static const std::vector<Argument> linearArguments = {
    tensor({100, 64}), tensor({30, 64}), tensor({30})};

static std::vector<std::string> launchesOf(const std::string &linear) {
  Result<Traced> traced = trace(linear, linearArguments);
  EXPECT_TRUE(traced) << traced.error().message;
  return traced ? traced->launches : std::vector<std::string>();
}

TEST(Source, WorksHoweverItWasSaved) {
  std::string text = *readFile("kernels/linear.tile");
  std::vector<std::string> clean = launchesOf(text);
  ASSERT_EQ(clean.size(), 1);
  for (const std::string &variant : {
           replaced(text, "\n", "\r\n"),
           replaced(text, "\n", "\r"),
           "\xEF\xBB\xBF" + text,
           replaced(text, "    ", "\t"),
           replaced(text, "\n", "  \t\n   \n"),
           replaced(text, "\n", " # r\xE9sum\xE9, in Latin-1\n"),
           replaced(text, "acc", "résumé_和"),
           replaced(text, " @ ", " \\\r\n@ "),
           text.substr(0, text.size() - 1),
       })
    EXPECT_EQ(launchesOf(variant), clean) << variant;
}

TEST(Source, ColumnsCountCharacters) {
  Error error =
      trace("\xEF\xBB\xBF@kernel\r\ndef k():\r\n\té = 'à' + b\r\n", {}).error();
  EXPECT_EQ(error.where[0].line, 3);
  EXPECT_EQ(error.where[0].column, 12);
}

TEST(Source, RefusesUtf16) {
  EXPECT_THAT(trace(std::string("\xFF\xFE"
                                "d\0e\0f\0",
                                8),
                    {})
                  .error()
                  .message,
              HasSubstr("not UTF-8"));
}

TEST(Source, ALaunchHasAPlainName) {
  Traced traced = *trace("@kernel\ndef été():\n  for _ in grid(): print(1)\n"
                         "  for _ in grid(): print(2)",
                         {});
  EXPECT_EQ(traced.plan.launches[0].symbol, "__t__");
  EXPECT_EQ(traced.plan.launches[1].symbol, "__t___1");
}

static Result<std::shared_ptr<const Module>>
parseAmong(std::map<std::string, std::string> files) {
  return parseModule(
      {"dir/main.tile", files["dir/main.tile"]},
      [&](const std::string &path) -> std::optional<std::string> {
        if (!files.contains(path))
          return std::nullopt;
        return files[path];
      });
}

TEST(Source, ImportsFilesBesideIt) {
  auto module = *parseAmong({
      {"dir/main.tile",
       "from a import (twice as double,)\nimport b\nimport math\n"
       "@kernel\ndef k(n: Const = double(b.N) + math.sqrt(4)): pass"},
      {"dir/a.tile", "from b import *\ndef twice(x): return 2 * x + N"},
      {"dir/b.tile", "N = 7"},
  });
  EXPECT_EQ(sourcesOf(*module).size(), 3);
  Parameter n = (*parametersOf(*findFunction(module, "k")))[0];
  EXPECT_EQ(std::get<double>(*n.defaultValue), 23);
  EXPECT_THAT(findFunction(module, "other").error().message,
              HasSubstr("it has k"));
}

TEST(Source, RefusesACycleOfImports) {
  Error error = parseAmong({{"dir/main.tile", "import a"},
                            {"dir/a.tile", "\nimport main"}})
                    .error();
  EXPECT_THAT(error.message, HasSubstr("imports this file in turn"));
  EXPECT_EQ(error.where[0].file, "dir/a.tile");
}

TEST(Source, AFunctionFromPythonKeepsItsPlaceAndItsCaptures) {
  Function helper = *parseFunction({"model.py", "      lambda a: a + table", 3},
                                   {.parameters = {"table"}});
  Function kernel =
      *parseFunction({"model.py",
                      "    @anything(at_all)\n"
                      "    def k():\n"
                      "        '''What it does.'''\n"
                      "        assert False, f'{helper(SIZE, 1)} {tl.bf16}'\n",
                      10},
                     {{{"SIZE", std::int64_t{4}},
                       {"helper", helper},
                       {"tl", Builtin{"language"}}}});
  EXPECT_EQ(kernel.documentation(), "What it does.");
  Error error = trace(kernel, {}).error();
  EXPECT_EQ(error.message, "5 bf16");
  EXPECT_EQ(error.where[0].line, 13);
  EXPECT_EQ(error.where[0].column, 9);
}

static std::string repeated(const std::string &text, int count) {
  std::string result;
  while (count--)
    result += text;
  return result;
}

TEST(Source, DepthIsAnErrorAndNoCrash) {
  constexpr int Many = 20'000;
  for (const std::string &body : {
           "a = " + repeated("-", Many) + "n",
           "a = " + repeated("not ", Many) + "n",
           "a = n" + repeated(" + n", Many),
           "a = n" + repeated(" ** n", Many),
           "a = n" + repeated(".T", Many),
           "a = " + repeated("lambda: ", Many) + "n",
           "a = " + repeated("1 if n else ", Many) + "n",
           "a = " + repeated("f'{", Many),
           repeated("if n: ", Many) + "pass",
           "if n: pass" + repeated("\n    elif n: pass", Many),
           repeated("if i == n: continue\n    ", Many),
       }) {
    Result<Traced> traced =
        trace("@kernel\ndef k(n: int):\n  for i in grid(n):\n    " + body,
              {std::int64_t{1}});
    ASSERT_FALSE(traced);
    EXPECT_THAT(traced.error().message, HasSubstr("too deeply"));
  }
}

/// The harness verifies whatever still compiles.
TEST(Source, MutationsGiveValidIrOrAPlacedError) {
  std::string text = *readFile("tests/unit/frontend/everything.tile");
  std::vector<Argument> arguments = {tensor({40, 16}), tensor({40, 16}, "f16"),
                                     tensor({40}, "i32"), std::int64_t{5}, 0.5};
  ASSERT_TRUE(trace(text, arguments)) << trace(text, arguments).error().message;
  std::regex word(R"([\w.]+|[-+*/%&|^<>=!@~]+)");
  std::vector<std::smatch> words(
      std::sregex_iterator(text.begin(), text.end(), word), {});
  // With --gtest_shuffle, each run tries others.
  std::mt19937 random(GTEST_FLAG_GET(shuffle)
                          ? testing::UnitTest::GetInstance()->random_seed()
                          : 1);
  int compiled = 0;
  for (int round = 0; round < 1000; ++round) {
    const std::smatch &victim = words[random() % words.size()];
    const std::smatch *other = nullptr;
    do
      other = &words[random() % words.size()];
    while (!std::isalnum(other->str()[0]) != !std::isalnum(victim.str()[0]));
    std::string mutant = text;
    mutant.replace(victim.position(), victim.length(), other->str());
    SCOPED_TRACE(mutant.substr(victim.position(), 60));
    Result<Traced> traced = trace(mutant, arguments);
    compiled += traced.has_value();
    EXPECT_TRUE(traced || !traced.error().where.empty() ||
                traced.error().message == "there is no kernel");
  }
  EXPECT_GT(compiled, 100);
}
