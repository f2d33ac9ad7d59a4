// Products, reductions and the softmax step, against plain loops on doubles.

#include "interpreter/simd/Simd.h"
#include "tests/unit/interpreter/Harness.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

namespace attile::test {
namespace {

using enum DType;
using std::to_string;
using testing::ElementsAre;

TensorView transposed(TensorView view) {
  std::swap(view.shape[0], view.shape[1]);
  std::swap(view.strides[0], view.strides[1]);
  return view;
}

/// Three grid points, so that operands are packed, kept and found again.
constexpr auto Product = R"(
tile.launch @f(%a: !tile.view<2 x $T>, %b: !tile.view<2 x $T>, %acc: !tile.view<2 x f32>,
               %out: !tile.view<3 x f32>, %rows: i32, %depth: i32, %columns: i32) {
  tile.grid (%i) in (%c3) {
    %x = tile.load %a[%c0 to %rows, %c0 to %depth] : !tile.view<2 x $T> -> tensor<$Mx$Kx$T>
    %y = tile.load %b[%c0 to %depth, %c0 to %columns] : !tile.view<2 x $T> -> tensor<$Kx$Nx$T>
    %z = tile.load %acc[%c0 to %c$M, %c0 to %c$N] : !tile.view<2 x f32> -> tensor<$Mx$Nxf32>
    %once = tile.dot %x, %y : tensor<$Mx$Kx$T>, tensor<$Kx$Nx$T> -> tensor<$Mx$Nxf32>
    %sum = tile.dot %x, %y, %z : tensor<$Mx$Kx$T>, tensor<$Kx$Nx$T>, tensor<$Mx$Nxf32> -> tensor<$Mx$Nxf32>
    %r = arith.addf %once, %sum : tensor<$Mx$Nxf32>
    tile.store %r, %out[%i, %c0 to %c$M, %c0 to %c$N] : tensor<$Mx$Nxf32>, !tile.view<3 x f32>
  }
})";

TEST(Dot, MultipliesAnyShapeTypeAndOrientation) {
  std::mt19937 random(1);
  auto size = [&] { return std::array{1, 5, 16, 33, 64, 83}[random() % 6]; };
  for (int trial = 0; trial < 80; ++trial) {
    DType type = std::array{F32, BF16, F16, BF16, F8E4M3}[trial % 5];
    int m = size(), k = size(), n = size();
    bool flipsA = random() % 2, flipsB = random() % 2;
    auto valid = [&](int whole) {
      return random() % 3 ? whole : int(random() % (whole + 1));
    };
    int rows = valid(m), depth = valid(k), columns = valid(n);
    SCOPED_TRACE("trial " + to_string(trial));
    Array a = Array::random(type, {flipsA ? k : m, flipsA ? m : k}, 1);
    Array b = Array::random(type, {flipsB ? n : k, flipsB ? k : n}, 2);
    Array acc = Array::random(F32, {m, n}, 3);
    std::vector<double> x = a.values(), y = b.values(), wanted = acc.values();
    for (int i = 0; i < rows; ++i)
      for (int j = 0; j < columns; ++j)
        for (int d = 0; d < depth; ++d)
          wanted[i * n + j] += 2 * x[flipsA ? d * m + i : i * k + d] *
                               y[flipsB ? j * k + d : d * n + j];
    std::string text = fill(Product, {{"T", mlirNameOf(type)},
                                      {"M", to_string(m)},
                                      {"K", to_string(k)},
                                      {"N", to_string(n)}});
    onEveryTarget([&] {
      Array out(F32, {3, m, n});
      withThreads(1, [&] {
        ASSERT_EQ(
            outcomeOf(runText(text, {flipsA ? transposed(a.view()) : a.view(),
                                     flipsB ? transposed(b.view()) : b.view(),
                                     acc.view(), out.view(), int64_t{rows},
                                     int64_t{depth}, int64_t{columns}})),
            "ok");
      });
      for (size_t i = 0; i < out.size(); ++i)
        ASSERT_NEAR(out[i], wanted[i % wanted.size()], 1e-4) << i;
    });
  }
}

TEST(Dot, ZeroTimesInfinityIsNan) {
  Array a(F32, {2, 2}, {1, 0, 0, 0}), b(F32, {2, 2}, {1, 0, Infinity, 0});
  Array acc(F32, {2, 2}), out(F32, {3, 2, 2});
  std::string text =
      fill(Product, {{"T", "f32"}, {"M", "2"}, {"K", "2"}, {"N", "2"}});
  int64_t two = 2;
  ASSERT_TRUE(runText(
      text, {a.view(), b.view(), acc.view(), out.view(), two, two, two}));
  EXPECT_THAT(std::vector({out[0], out[1], out[2], out[3]}),
              ElementsAre(testing::IsNan(), 0, testing::IsNan(), 0));
}

/// The first of the three results of `Product`, with a whole depth and no sum.
Array productOf(const TensorView &a, Array &b) {
  int64_t m = a.shape[0], k = a.shape[1], n = b.view().shape[1];
  Array acc(F32, {m, n}), out(F32, {3, m, n});
  std::string text = fill(Product, {{"T", mlirNameOf(a.dtype)},
                                    {"M", to_string(m)},
                                    {"K", to_string(k)},
                                    {"N", to_string(n)}});
  EXPECT_EQ(
      outcomeOf(runText(text, {a, b.view(), acc.view(), out.view(), m, k, n})),
      "ok");
  std::vector<double> values = out.values();
  values.resize(m * n);
  return {F32, {m, n}, values};
}

TEST(Dot, LeavesOutZerosButNotWhatTheyMakeNan) {
  constexpr int Size = 70, Reach = 9;
  for (DType type : {F32, BF16}) {
    Array band = Array::random(type, {Size, Size}, 1);
    for (int i = 0; i < Size * Size; ++i)
      if (std::abs(i / Size - i % Size) > Reach)
        band.set(i, i % 3 ? 0.0 : -0.0);
    Array b = Array::random(type, {Size, Size}, 2);
    b.set(Size + 3, Infinity);
    b.set((Size - 2) * Size + 66, NAN);
    std::vector<double> x = band.values(), y = b.values();
    for (bool flips : {false, true})
      onEveryTarget([&] {
        Array out = productOf(flips ? transposed(band.view()) : band.view(), b);
        for (int i = 0; i < Size; ++i)
          for (int j = 0; j < Size; ++j) {
            double sum = 0;
            for (int d = 0; d < Size; ++d)
              sum +=
                  2 * x[flips ? d * Size + i : i * Size + d] * y[d * Size + j];
            ASSERT_THAT(out[i * Size + j],
                        testing::NanSensitiveDoubleNear(sum, 1e-4));
          }
      });
  }
}

TEST(Dot, ARowHasTheSameBitsAmongFewRowsOrMany) {
  for (DType type : {F32, F16, BF16}) {
    Array a = Array::random(type, {40, 75}, 1),
          b = Array::random(type, {75, 96}, 2);
    onEveryTarget([&] {
      std::vector<double> many = productOf(a.view(), b).values();
      for (int rows : {1, 2, 3, 4, 5, 16}) {
        TensorView few = a.view();
        few.shape[0] = rows;
        EXPECT_THAT(productOf(few, b).values(),
                    testing::ElementsAreArray(many.data(), rows * 96));
      }
    });
  }
}

TEST(Dot, ASecondRunSeesChangedOperands) {
  auto program = decodeText(
      fill(Product, {{"T", "f16"}, {"M", "1"}, {"K", "1"}, {"N", "1"}}));
  Array a(F16, {1, 1}), acc(F32, {1, 1}), out(F32, {3, 1, 1});
  int64_t one = 1;
  std::vector<Operand> operands{a.view(), a.view(), acc.view(), out.view(),
                                one,      one,      one};
  for (double value : {2, 3}) {
    a.set(0, value);
    ASSERT_TRUE(interpreter::run(**program, operands));
    EXPECT_THAT(out.values(), testing::Each(2 * value * value));
  }
}

TEST(Dot, AnAccumulatorThatIsReadAgainIsNotOverwritten) {
  Array out(F32, {2, 2, 2}, {1, 2, 3, 4});
  ASSERT_EQ(outcomeOf(runText(R"(
tile.launch @f(%out: !tile.view<3 x f32>) {
  %x = tile.load %out[%c0, %c0 to %c2, %c0 to %c2] : !tile.view<3 x f32> -> tensor<2x2xf32>
  %y = tile.dot %x, %x, %x : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32>
  %t = tile.transpose %y [1, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  %z = tile.dot %x, %x, %y : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32>
  tile.store %t, %out[%c0, %c0 to %c2, %c0 to %c2] : tensor<2x2xf32>, !tile.view<3 x f32>
  tile.store %z, %out[%c1, %c0 to %c2, %c0 to %c2] : tensor<2x2xf32>, !tile.view<3 x f32>
})",
                              {out.view()})),
            "ok");
  EXPECT_THAT(out.values(), ElementsAre(8, 18, 12, 26, 15, 22, 33, 48));
}

TEST(Shuffles, TransposeElementsOfEachSize) {
  for (int size : {1, 2, 4})
    for (auto [rows, columns] :
         {std::pair{3, 2}, {16, 16}, {67, 35}, {9, 263}}) {
      std::vector<std::byte> from(size_t{1} * rows * columns * size),
          wanted = from;
      std::ranges::generate(from, [random = std::mt19937(1)]() mutable {
        return std::byte(random());
      });
      for (int i = 0; i < std::ssize(from); ++i)
        wanted[(i / size % columns * rows + i / size / columns) * size +
               i % size] = from[i];
      onEveryTarget([&] {
        std::vector<std::byte> to(from.size());
        interpreter::simd::transpose({to.data(), rows * size},
                                     {from.data(), columns * size}, rows,
                                     columns, size);
        ASSERT_EQ(to, wanted);
      });
    }
}

TEST(Shuffles, PickWordsFromNearOrFar) {
  constexpr int Width = 50;
  std::vector<int> from(size_t{3} * Width + interpreter::simd::Padding),
      rows(21), columns(67);
  std::iota(from.begin(), from.end(), 0);
  for (int i = 0; i < std::ssize(rows); ++i)
    rows[i] = i % 3;
  for (int i = 0; i < std::ssize(columns); ++i)
    columns[i] = i < 32 ? (i ^ 2) / 2 : i * 7 % Width;
  onEveryTarget([&] {
    std::vector<int> to(rows.size() * columns.size());
    interpreter::simd::pickWords(
        {reinterpret_cast<std::byte *>(to.data()), 4 * std::ssize(columns)},
        {reinterpret_cast<std::byte *>(from.data()), 4 * Width}, rows, columns);
    for (size_t i = 0; i < to.size(); ++i)
      ASSERT_EQ(to[i],
                rows[i / columns.size()] * Width + columns[i % columns.size()]);
  });
}

TEST(ShortTiles, GiveWhatTheirPaddedFormsGive) {
  // Everything is stored whole, so that the repeats are compared too.
  constexpr auto Text = R"(
tile.launch @f(%x: !tile.view<2 x $T>, %y: !tile.view<2 x $T>, %flags: !tile.view<2 x i32>,
               %out: !tile.view<3 x f32>, %m: i32, %n: i32, %hidden: f32) {
  %a = tile.load %x[%c0 to %m, %c0 to %c24] : !tile.view<2 x $T> -> $IN
  %b = tile.load %y[%c0 to %n, %c0 to %c24] : !tile.view<2 x $T> -> $IN
  %t = tile.transpose %b [1, 0] : $IN -> $IN
  %s = tile.dot %a, %t : $IN, $IN -> $OUT
  %zeros = arith.constant dense<0> : tensor<24xi32>
  %f = tile.load %flags[%c0, %c0 to %m] : !tile.view<2 x i32> -> tensor<24xi32>
  %g = tile.load %flags[%c1, %c0 to %n] : !tile.view<2 x i32> -> tensor<24xi32>
  %fv = arith.cmpi $TEST, %f, %zeros : tensor<24xi32>
  %gv = arith.cmpi ne, %g, %zeros : tensor<24xi32>
  %column = tile.reshape %fv : tensor<24xi1> -> tensor<24x1xi1>
  %row = tile.reshape %gv : tensor<24xi1> -> tensor<1x24xi1>
  %rows = tile.broadcast %column : tensor<24x1xi1> -> tensor<24x24xi1>
  %columns = tile.broadcast %row : tensor<1x24xi1> -> tensor<24x24xi1>
  %bias = tile.load %out[%c0, %c0 to %c24, %c0 to %c24] : !tile.view<3 x f32> -> $OUT
  %others = tile.splat %hidden : f32 -> $OUT
  %keep = arith.$JOIN %rows, %columns : tensor<24x24xi1>
  %biased = arith.addf %s, %bias : $OUT
  %masked = arith.select %keep, %biased, %others : tensor<24x24xi1>, $OUT
  %none = arith.constant dense<0xFF800000> : tensor<24xf32>
  %nothing = arith.constant dense<0.0> : tensor<24xf32>
  %r:4 = tile.softmax_step %masked, %none, %nothing acc %s limit 8
      : ($OUT, tensor<24xf32>, tensor<24xf32>, $OUT) -> ($IN, tensor<24xf32>, tensor<24xf32>, $OUT)
  %o = tile.dot %r#0, %b, %r#3 : $IN, $IN, $OUT -> $OUT
  %square = tile.dot %r#0, %r#0 : $IN, $IN -> $OUT
  tile.store %o, %out[%c1, %c0 to %c24, %c0 to %c24] : $OUT, !tile.view<3 x f32>
  tile.store %square, %out[%c2, %c0 to %c24, %c0 to %c24] : $OUT, !tile.view<3 x f32>
  tile.store %r#2, %out[%c3, %c0, %c0 to %c24] : tensor<24xf32>, !tile.view<3 x f32>
})";
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE("trial " + to_string(trial));
    DType type = trial % 2 ? F32 : BF16;
    std::string text =
        fill(fill(Text, {{"IN", "tensor<24x24x$T>"},
                         {"OUT", "tensor<24x24xf32>"},
                         {"TEST", random() % 4 ? "ne" : "eq"},
                         {"JOIN", random() % 4 ? "andi" : "ori"}}),
             {{"T", mlirNameOf(type)}});
    auto length = [&] {
      return std::array{0, 1, 2, 7, 16, 23, 24}[random() % 7];
    };
    int64_t m = length(), n = length();
    Array x = Array::random(type, {24, 24}, 1),
          y = Array::random(type, {24, 24}, 2);
    Array flags = Array::counting(I32, {2, 24});
    for (int i = 0; i < 24 * 24; ++i) {
      x.set(i, i / 24 < m ? x[i] : 0);
      y.set(i, i / 24 < n ? y[i] : 0);
      if (i < 48 && i % 24 >= (i < 24 ? m : n))
        flags.set(i, 0);
    }

    double hidden = random() % 3 ? -Infinity : 0.5;
    Array partial = Array::random(F32, {4, 24, 24}, 3), whole = partial;
    ASSERT_EQ(outcomeOf(runText(text, {x.view(), y.view(), flags.view(),
                                       partial.view(), m, n, hidden})),
              "ok");
    // Masks are shortened by their contents, but a concatenation is whole.
    std::string padded = text;
    for (std::string name : {"rows", "columns"}) {
      size_t at = padded.find("%" + name + " = ");
      padded.insert(at + 1, "short_");
      padded.insert(padded.find('\n', at),
                    fill(" %$X = tile.concat %short_$X axis 0 : "
                         "tensor<24x24xi1> -> tensor<24x24xi1>",
                         {{"X", name}}));
    }
    ASSERT_EQ(outcomeOf(runText(padded,
                                {x.view(), y.view(), flags.view(), whole.view(),
                                 int64_t{24}, int64_t{24}, hidden})),
              "ok");
    ASSERT_THAT(partial.values(),
                testing::Pointwise(testing::DoubleNear(1e-5), whole.values()));
  }
}

TEST(Reduce, CombinesAlongEachAxis) {
  constexpr auto Text = R"(
tile.launch @f(%in: !tile.view<3 x $T>, %out: !tile.view<1 x $T>) {
  %x = tile.load %in[%c0 to %c3, %c0 to %c17, %c0 to %c20] : !tile.view<3 x $T> -> tensor<3x17x20x$T>
  %y = $OP
  %r = tile.reshape %y : tensor<$SHAPEx$T> -> tensor<$COUNTx$T>
  tile.store %r, %out[%c0 to %c$COUNT] : tensor<$COUNTx$T>, !tile.view<1 x $T>
})";
  constexpr std::array Sizes{3, 17, 20}, Strides{340, 20, 1};
  for (DType type : {Bool, I32, I64, F32})
    for (std::string kind : {"sum", "max", "min", "cumsum"})
      for (int axis = 0; axis < 3; ++axis) {
        bool scans = kind == "cumsum", adds = scans || kind == "sum";
        if (type == Bool && adds)
          continue;
        SCOPED_TRACE(kind + to_string(axis) + mlirNameOf(type));
        Array in = Array::random(type, {3, 17, 20}, axis);
        if (type == F32)
          in.set(25, NAN);
        std::vector<double> running = in.values(), wanted;
        for (int i = 0; i < 1020; ++i) {
          int position = i / Strides[axis] % Sizes[axis];
          if (double now = running[i]; position > 0 && !std::isnan(now)) {
            double before = running[i - Strides[axis]];
            running[i] = adds            ? before + now
                         : kind == "max" ? std::max(before, now)
                                         : std::min(before, now);
          }
          if (scans || position == Sizes[axis] - 1)
            wanted.push_back(running[i]);
        }
        std::string op = scans
                             ? "tile.cumsum %x axis $AXIS : tensor<3x17x20x$T>"
                             : "tile.reduce " + kind +
                                   " %x axis $AXIS : tensor<3x17x20x$T> -> "
                                   "tensor<$SHAPEx$T>";
        std::string text = fill(
            fill(Text, {{"OP", op}}),
            {{"T", mlirNameOf(type)},
             {"AXIS", to_string(axis)},
             {"COUNT", to_string(wanted.size())},
             {"SHAPE",
              scans ? "3x17x20" : std::array{"17x20", "3x20", "3x17"}[axis]}});
        onEveryTarget([&] {
          Array out(type, {std::ssize(wanted)});
          ASSERT_EQ(outcomeOf(runText(text, {in.view(), out.view()})), "ok");
          for (size_t i = 0; i < wanted.size(); ++i)
            ASSERT_THAT(out[i],
                        testing::NanSensitiveDoubleNear(wanted[i], 1e-5));
        });
      }
}

TEST(SoftmaxStep, FollowsItsDefinition) {
  constexpr auto Text = R"(
tile.launch @f(%s: !tile.view<2 x f32>, %k: !tile.view<2 x i1>, %w: !tile.view<2 x $T>,
               %state: !tile.view<2 x f32>, %a: !tile.view<2 x f32>, %scale: f32) {
  %scores = tile.load %s[%c0 to %c19, %c0 to %c$N] : !tile.view<2 x f32> -> tensor<19x$Nxf32>
  %keep = tile.load %k[%c0 to %c19, %c0 to %c$N] : !tile.view<2 x i1> -> tensor<19x$Nxi1>
  %shift = tile.load %state[%c0, %c0 to %c19] : !tile.view<2 x f32> -> tensor<19xf32>
  %sum = tile.load %state[%c1, %c0 to %c19] : !tile.view<2 x f32> -> tensor<19xf32>
  %acc = tile.load %a[%c0 to %c19, %c0 to %c1] : !tile.view<2 x f32> -> tensor<19x1xf32>
  %r:4 = tile.softmax_step %scores, %shift, %sum acc %acc $KEEP scale %scale limit 8
      : (tensor<19x$Nxf32>, tensor<19xf32>, tensor<19xf32>, tensor<19x1xf32>, $MASK f32)
      -> (tensor<19x$Nx$T>, tensor<19xf32>, tensor<19xf32>, tensor<19x1xf32>)
  tile.store %r#0, %w[%c0 to %c19, %c0 to %c$N] : tensor<19x$Nx$T>, !tile.view<2 x $T>
  tile.store %r#1, %state[%c0, %c0 to %c19] : tensor<19xf32>, !tile.view<2 x f32>
  tile.store %r#2, %state[%c1, %c0 to %c19] : tensor<19xf32>, !tile.view<2 x f32>
  tile.store %r#3, %a[%c0 to %c19, %c0 to %c1] : tensor<19x1xf32>, !tile.view<2 x f32>
})";
  constexpr int Rows = 19;
  for (auto [type, n, masks] : {std::tuple{F32, 37, false},
                                {BF16, 64, false},
                                {F16, 3, true},
                                {BF16, 45, true}}) {
    Array scores = Array::random(F32, {Rows, n}, 1);
    Array keep = Array::random(Bool, {Rows, n}, 2);
    // Rows that have seen nothing, whose shift must move, and whose must not.
    Array before = Array::random(F32, {2, Rows}, 3);
    for (int row = 0; row < Rows; ++row)
      before.set(row, std::array{-Infinity, -9.0, 0.5, 1e4}[row % 4]);
    for (int i = 0; i < 2 * n; ++i)
      scores.set(i, Infinity);
    // And rows whose ends are hidden, by the negative scale.
    for (int row = 2; row < Rows; row += 2)
      for (int i = 3 * row; i < n; ++i)
        scores.set(row * n + i, Infinity);
    std::string text =
        fill(fill(Text, {{"KEEP", masks ? "keep %keep" : ""},
                         {"MASK", masks ? "tensor<19x$Nxi1>," : ""}}),
             {{"T", mlirNameOf(type)}, {"N", to_string(n)}});
    onEveryTarget([&] {
      Array weights(type, {Rows, n}), state = before;
      Array acc = Array::counting(F32, {Rows, 1});
      ASSERT_EQ(
          outcomeOf(runText(text, {scores.view(), keep.view(), weights.view(),
                                   state.view(), acc.view(), -2.0})),
          "ok");
      for (int row = 0; row < Rows; ++row) {
        std::vector<double> x(n, -Infinity);
        for (int i = 0; i < n; ++i)
          if (!masks || keep[row * n + i] != 0)
            x[i] = -2 * scores[row * n + i];
        double top = std::ranges::max(x), old = before[row];
        double shift = top - old > 8 * std::numbers::ln2 ? top : old;
        double fade = shift == old ? 1 : std::exp(old - shift);
        double sum = before[Rows + row] * fade;
        for (int i = 0; i < n; ++i) {
          double weight = x[i] == -Infinity ? 0 : std::exp(x[i] - shift);
          double unit = type == F32 ? 2e-6 : type == F16 ? 0x1p-11 : 0x1p-8;
          EXPECT_NEAR(weights[row * n + i], weight, weight * unit + 0x1p-25);
          sum += weight;
        }
        EXPECT_EQ(state[row], shift);
        EXPECT_NEAR(state[Rows + row], sum, 1e-6 * (1 + std::fabs(sum)));
        EXPECT_NEAR(acc[row], row * fade, 2e-6 * row * fade);
      }
    });
  }
}

} // namespace
} // namespace attile::test
