// Each diagnostic: its kind, its words and its place. A `$` marks the place.

#include "runtime/Format.h"
#include "tests/unit/frontend/Harness.h"

#include <gmock/gmock.h>

#include <algorithm>

using namespace attile::frontend;
using enum Error::Kind;
using testing::HasSubstr;

namespace {
struct Case {
  std::string text, message;
  Error::Kind kind = Error::Kind::Source;
};
} // namespace

/// Each case's lines go at `indent` after `prefix`.
static void expectErrors(const std::string &prefix, const std::string &indent,
                         const std::vector<Case> &cases) {
  for (const Case &each : cases) {
    SCOPED_TRACE(each.text);
    std::string text = prefix + indent;
    for (char c : each.text)
      text += c == '\n' ? "\n" + indent : std::string(1, c);
    size_t mark = text.find('$');
    text.erase(mark, 1);
    Result<Traced> traced =
        trace(text, {tensor({8, 16}), tensor({8, 16}, "f16"), std::int64_t{5}});
    EXPECT_FALSE(traced);
    if (traced)
      continue;
    const Error &error = traced.error();
    EXPECT_THAT(error.message, HasSubstr(each.message));
    EXPECT_EQ(error.kind, each.kind);
    ASSERT_FALSE(error.where.empty());
    EXPECT_EQ(error.where[0].line,
              1 + std::count(text.begin(), text.begin() + mark, '\n'));
    EXPECT_EQ(error.where[0].column,
              mark - (mark ? text.rfind('\n', mark - 1) : -1));
  }
}

static const std::string kernelHead = "@kernel\ndef k(x, y: InOut, n: int):\n";

static void inFile(const std::vector<Case> &cases) {
  expectErrors("", "", cases);
}
static void onHost(const std::vector<Case> &cases) {
  expectErrors(kernelHead, "  ", cases);
}
/// `t` is an (8, 16) tile of f32, `i` varies, and `rows` is a range of 4.
static void inGrid(const std::vector<Case> &cases) {
  expectErrors(kernelHead + "  for i, rows in grid(n, tiles(8, 4)):\n"
                            "    t = x[:, :]\n",
               "    ", cases);
}

TEST(Diagnostics, Tokens) {
  onHost({
      {"a = $'open", "this string is never closed"},
      {"a = $(1,\n2", "this '(' is never closed"},
      {"a = (1$]", "does not match the '(' of line 3"},
      {"a = 1$)", "closes nothing"},
      {"a = $1x", "'1x' is not a number"},
      {"a = $1.2.3", "is not a number"},
      {"a = $1e999", "beyond the range of a float"},
      {"a = $9223372036854775808", "does not fit in 64 bits"},
      {"a = n $? 1", "unexpected '?'"},
      {"a = $“x”", "unexpected character U+201C"},
      {"a = '\\$xZZ'", "names no character"},
      {"a = f'{n$:3}'", "format specifications are not supported"},
      {"if n:\n    a = 1\n  $b = 2", "matches no outer block"},
      {"a = " + std::string(50, '(') + "$(", "nested too deeply"},
  });
}

TEST(Diagnostics, Grammar) {
  onHost({
      {"a = 1 $2", "expected the end of the line, not '2'"},
      {"a = $", "expected an expression, not the end of the line"},
      {"if n$\n  pass", "expected ':'"},
      {"if n:\n$pass", "expected an indented block"},
      {"a = 1\n  $b = 2", "no block starts here"},
      {"$1 = a", "cannot be assigned to"},
      {"$*a, *b = x.shape", "only one target may have a '*'"},
      {"a, b $+= 1", "needs a single target"},
      {"$continue", "outside a loop"},
      {"$with x: pass", "'with' is not part of the kernel language"},
      {"a = ${1: 2}", "no dictionaries"},
      {"min(a=1, $2)", "cannot follow a keyword argument"},
      {"for a in (): pass\n$else: pass", "cannot have an 'else'"},
      {"def f(a, $a): pass", "'a' is named twice"},
      {"def f(a=1, $b): pass", "'b' needs a default"},
      {"def f($**a): pass", "'**' parameters"},
      {"raise $KeyError('a')", "expected ValueError or TypeError"},
      {"$import math", "imports belong at the top"},
  });
  inFile({
      {"$return", "outside a function"},
      {"$print(1)", "only imports, constants and functions"},
      {"@$kernal\ndef k(): pass", "did you mean 'kernel'?"},
      {"from $absent import a", "cannot read absent.tile", File},
      {"from attile.language import $tils\n" + kernelHead + "  pass",
       "did you mean 'tiles'?"},
      {"a = $zeros(4)\n" + kernelHead + "  pass", "only constants"},
  });
}

TEST(Diagnostics, Parameters) {
  inFile({
      {"@kernel\ndef k(x, y, $n: Cosnt): pass", "did you mean 'Const'?"},
      {"@kernel\ndef k(x, y, $n): pass", "'n' must be a tensor, not an int",
       Type},
      {"@kernel\ndef k(x, $y: float, n): pass", "must be a float, not a tensor",
       Type},
      {"@kernel\ndef k(x, y, $n: bool): pass", "must be a bool, not an int",
       Type},
      {"@kernel\ndef k($x: Const, y, n): pass", "cannot be compiled in", Type},
      {"@kernel\ndef $k(x, y): pass", "takes 2 arguments, but was given 3",
       Type},
      {"@kernel\ndef k(x, *$rest): pass", "no '*' parameter"},
      {"@kernel\ndef k(x, y, $n=range(3)): pass", "cannot be the default"},
      {"@kernel\ndef w(a: InOut): pass\n" + kernelHead + "  $w(x)",
       "x is read-only"},
  });
}

TEST(Diagnostics, NamesAndCalls) {
  onHost({
      {"batch = 1\na = $btach",
       "'btach' is not defined; did you mean 'batch'?"},
      {"a = $zeroes(4)", "did you mean 'zeros'?"},
      {"a = x.$shap", "has no 'shap'; did you mean 'shape'?"},
      {"a = x.$sum(0)", "index it in a grid to load a tile"},
      {"a = None.$shape", "None has no 'shape'", Type},
      {"a = record(size=1).$sise", "did you mean 'size'?"},
      {"$n()", "must be a function, not an int", Type},
      {"$zeros()", "zeros() needs the argument 'shape'", Type},
      {"$zeros(4, dtyp=f32)", "no parameter 'dtyp'; did you mean 'dtype'?",
       Type},
      {"$zeros(4, shape=4)", "was given 'shape' twice", Type},
      {"$exp(1, 2)", "takes at most 1 positional argument, but was given 2",
       Type},
      {"def f(): return $f()\nf()", "the limit is 48. Does 'f' call itself"},
      {"x.$shape = 1", "cannot be assigned to"},
  });
}

TEST(Diagnostics, HostPart) {
  onHost({
      {"$assert n == 4, f'{n=} and {x.shape} {{}}'", "n=5 and (8, 16) {}",
       Value},
      {"$assert n < 0", "this assertion failed", Value},
      {"$raise TypeError(f'not {y.dtype}')", "not f16", Type},
      {"$a, b, c = x.shape",
       "expected 3 values to unpack, but there are 2: (8, 16)", Value},
      {"a = x.$shape[2]", "a tuple of 2 has no index 2", Value},
      {"a = 1 $// (n - 5)", "division by zero", Value},
      {"a = x $+ 1", "not a tensor of f32 with 2 axes; index it in a grid",
       Type},
      {"a = 1.5 $& n", "'&' needs integers or bools, not a float", Type},
      {"$if x: pass", "did you mean 'is not None'?", Type},
      {"a = n $is 5", "compare numbers with '=='"},
      {"a = $empty((n, -n), f32)", "shape (5, -5), but extents must be from 0",
       Value},
      {"a = $empty((2**30, 2**30, n), f32)", "is too large", Value},
      {"a = $empty((1,) * 9, f32)", "at most 8 axes", Value},
      {"a = $empty(2.5, f32)", "an extent must be an integer, not a float",
       Type},
      {"a = $empty(2, 'f32')", "must be an element type", Type},
      {"a = $x[n:9]",
       "the slice 5:9 is outside axis 0 of x, which has extent 8", Value},
      {"a = $x[0, -1]", "the index -1 is outside axis 1 of x", Value},
      {"a = $x[::-1]", "step must be positive", Value},
      {"a = $x[span(0, 4)]", "loaded only inside a grid"},
      {"a = x.$permute(0, 0)", "(0, 0) does not name each of 2 axes once",
       Value},
      {"a = $broadcast_to(x, (3, 16))",
       "x has shape (8, 16), which does not broadcast to (3, 16)", Value},
      {"a = x.$unflatten(1, (n, 3))",
       "has extent 16, which does not split into (5, 3)", Value},
      {"$y[0, 0] = 1", "stored to only inside a grid"},
      {"a = $arange(4)", "arange() works only inside a grid"},
      {"a = span(0, 4).$index", "tiles exist only inside a grid"},
      {"a = $range(0, 4, n - 5)", "step cannot be zero", Value},
      {"a = 'bshd'.$index('t')", "t is not in bshd", Value},
      {"$for a in n: pass", "must be a tuple, range(...) or tiles(...)", Type},
      {"$for a in range(2000): pass", "cannot unroll 2000 iterations", Value},
      {"while $True: pass", "the limit is 200000"},
      {"a = (1,)\nwhile True: a = $(a, a)", "at most 1024 items", Value},
      {"a = 'a'\nwhile True: a $+= a", "this string is too long", Value},
      {"$return x.T", "cannot return a view of x"},
      {"$return 'a'", "not a string", Type},
  });
}

TEST(Diagnostics, Grids) {
  onHost({
      {"$for a, b in grid(2**20, 2**20): pass", "has too many points", Value},
      {"$for a in grid(tiles(2**31, 128)): pass", "beyond the limit", Value},
      {"for a in grid($tiles(n, 0)): pass", "has no elements", Value},
      {"for a in grid($ragged(x, 4)): pass", "a vector of integers", Type},
      {"for a in grid(n): b = a\nreturn $b",
       "'b' is set inside the grid on line 3"},
      {"$for a in grid(n): break", "none can break or return"},
  });
  inGrid({
      {"$for a in grid(2): pass", "a grid cannot start inside another"},
      {"a = $zeros((i, 4), f32)", "a tile's size is compiled in"},
      {"a = $zeros((4096, 4096), f32)", "too large", Value},
      {"a = $empty(4, f32)", "only the host part allocates"},
      {"a = $const(i)", "varies inside the grid"},
      {"$raise ValueError('a')", "only the host part raises"},
      {"$assert len(t) == 7, 'seven'", "seven", Value},
      {"$assert i > 0, f'{t}'", "shows only scalars", Type},
  });
}

TEST(Diagnostics, Accesses) {
  inGrid({
      {"$x[i] = 0", "x is read-only; annotate the parameter with InOut"},
      {"a = $x[i, i, i]", "x has 2 axes, but this gives 3 indices", Value},
      {"a = $x[..., ...]", "only one '...'"},
      {"a = $x[t]", "an index must be an integer, a range or a slice", Type},
      {"a = $x[rows, ::2]", "takes no step"},
      {"a = $x[rows, i:]", "this slice of x varies inside the grid"},
      {"a = $x[i:, None]", "only the host part can add axes"},
      {"a = $x[arange(3), arange(4)]",
       "the shapes (3,) and (4,) do not broadcast", Value},
      {"$y[rows] = t",
       "cannot store a (8, 16) tile of f32 in a (4, 16) box of y", Value},
      {"$y[i, i] = t", "in one element of y", Value},
      {"$t[0] = 1", "a tile is a value", Type},
      {"a = rows $* 2", "its indices are its .index", Type},
      {"a = t.$only(True)", "made of integers", Type},
  });
  onHost({{"b = zeros(4, bool)\nfor i in grid(4): $atomic_add(b, i, True)",
           "cannot add to b, a tensor of bool", Type}});
}

TEST(Diagnostics, Tiles) {
  inGrid({
      {"a = t $+ t.T", "the shapes (8, 16) and (16, 8) do not broadcast",
       Value},
      {"a = t $@ t", "cannot multiply the shapes (8, 16) and (8, 16)", Value},
      {"a = t $@ y[:, :].T", "floats of one type, not f32 and f16", Type},
      {"a = t $@ t[0]", "needs two matrices", Value},
      {"a = t.$sum(2)", "there is no axis 2 among 2 axes", Value},
      {"a = t.$reshape(3, -1)",
       "cannot reshape a (8, 16) tile of f32 to (3, -1)", Value},
      {"a = $t[8]", "has no index 8", Value},
      {"a = $t[i]", "is compiled in"},
      {"a = $t[4:4]", "has no elements", Value},
      {"a = $concat((t, t.T))", "cannot join the shapes (8, 16) and (16, 8)",
       Value},
      {"a = $stack((t, t[0]))", "cannot stack the shapes (8, 16) and (16,)",
       Value},
      {"a = $broadcast_to(t, (16, 16))", "does not broadcast to (16, 16)",
       Value},
      {"$if t > 0: pass", "a condition must be a scalar", Type},
      {"a = $hidden(t)", "a tile of bool", Type},
      {"a = $Softmax(8, i32)", "weights are floats", Type},
      {"a = Softmax(4).$step(t)", "scores must be a matrix of 4 rows", Value},
      {"a = Softmax(8).$step(t, keep=t)", "keep must be a tile of bool", Type},
      {"a = Softmax(4).$normalize(t)", "acc must be a matrix of 4 rows", Value},
      {"a = $random(1.5, i)", "an integer seed", Value},
      {"a = $vjp(exp, i)", "made of floats", Type},
      {"vjp(lambda a: a.$sum(0), t)[1](1)", "only elementwise operations"},
      {"$vjp(lambda a, b: a, t, x)[1](t, y.T)",
       "a view made in a grid has no gradient"},
  });
}

TEST(Diagnostics, ControlFlow) {
  inGrid({
      {"if i: a = 1\nb = $a",
       "'a' is set on only one side of the branch on line 5"},
      {"if i: t = t.T\nb = $t",
       "is a (16, 8) tile of f32 on one side of the branch on line 5 and a (8, "
       "16) tile of f32 on the other"},
      {"a = x[i:] $if i else x[:i]", "and another on the other", Type},
      {"for _ in range(n): t = $t.to(f16)",
       "'t' is a (8, 16) tile of f32 before the loop on line 5, but a (8, 16) "
       "tile of f16 after"},
      {"for _ in range(n): a = 1\nb = $a",
       "'a' is set only inside the loop on line 5"},
      {"def f():\n  $for _ in range(n): return 1\nf()",
       "cannot return from inside this loop"},
      {"def $f():\n  if i: return 1\nf()",
       "returns a value on some paths only"},
      {"def $f():\n  if i: return t\n  return t.T\nf()", "what 'f' returns is",
       Type},
  });
}

TEST(Diagnostics, NameTheChainOfCalls) {
  Result<Traced> traced = trace("def inner(a): return a.b\n"
                                "outer = lambda a: inner(a)\n"
                                "@kernel\n"
                                "def k(): outer(1)\n",
                                {});
  ASSERT_FALSE(traced);
  std::string chain;
  for (const Location &place : traced.error().where)
    chain +=
        attile::text::format("{}:{}:{} ", place.file, place.line, place.column);
  EXPECT_EQ(chain, "test.tile:1:24 test.tile:2:19 test.tile:4:10 ");
}
