// Memory, shapes, control flow, grids and errors.

#include "tests/unit/interpreter/Harness.h"

#include <sys/mman.h>

#include <cmath>
#include <filesystem>
#include <thread>

namespace attile::test {
namespace {

using enum DType;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr auto CopyRange = R"(
tile.launch @f(%x: !tile.view<2 x f32> {tile.name = "x"}, %y: !tile.view<1 x f32> {tile.name = "y"},
               %row: i32, %start: i32, %stop: i32, %room: i32) {
  %part = tile.load %x[%row, %start to %stop] : !tile.view<2 x f32> -> tensor<4xf32>
  tile.store %part, %y[%c0 to %room] : tensor<4xf32>, !tile.view<1 x f32>
})";

Expected<> copyRange(TensorView x, Array &y, int64_t row, int64_t start,
                     int64_t stop, int64_t room = 4) {
  return runText(CopyRange, {x, y.view(), row, start, stop, room});
}

TEST(Memory, PositionsThatAreNotValidReadAsZeroAndAreNotWritten) {
  Array x(F32, {1, 4}, {1, 2, 3, NAN}), y(F32, {4}, {9, 9, 9, 9});
  ASSERT_TRUE(copyRange(x.view(), y, 0, 1, 3, 3));
  EXPECT_THAT(y.values(), ElementsAre(2, 3, 0, 9));
  // With no valid position, no index is out of bounds.
  ASSERT_TRUE(copyRange(x.view(), y, 7, 9, 9));
  EXPECT_THAT(y.values(), Each(0));
}

TEST(Memory, AnAccessOutsideNamesTheTensorAxisIndexAndExtent) {
  Array x(F32, {2, 5}), y(F32, {3});
  EXPECT_EQ(outcomeOf(copyRange(x.view(), y, 2, 0, 4)),
            "4: index 2 is outside axis 0 of x, whose extent is 2");
  EXPECT_EQ(outcomeOf(copyRange(x.view(), y, 0, -1, 4)),
            "4: index -1 is outside axis 1 of x, whose extent is 5");
  EXPECT_EQ(outcomeOf(copyRange(x.view(), y, 0, 0x7FFFFFFE, 0x7FFFFFFF)),
            "4: index 2147483646 is outside axis 1 of x, whose extent is 5");
  Expected<> store = copyRange(x.view(), y, 0, 0, 4);
  EXPECT_EQ(outcomeOf(store),
            "5: index 3 is outside axis 0 of y, whose extent is 3");
  EXPECT_EQ(store.error().kind, ErrorKind::Index);
}

TEST(Memory, StridesMayBeNegativeZeroOrHuge) {
  Array x = Array::counting(F32, {2, 4}), y(F32, {4});
  TensorView view = x.view();
  view.data = static_cast<float *>(view.data) + 7;
  view.strides = {0, -2};
  ASSERT_TRUE(copyRange(view, y, 1, 0, 4));
  EXPECT_THAT(y.values(), ElementsAre(7, 5, 3, 1));

  constexpr size_t Stride = size_t{1} << 32, Bytes = 4 * (Stride + 4);
  view.data = mmap(nullptr, Bytes, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(view.data, MAP_FAILED);
  static_cast<float *>(view.data)[Stride + 1] = 5;
  view.strides = {Stride, 1};
  EXPECT_TRUE(copyRange(view, y, 1, 0, 4));
  EXPECT_THAT(y.values(), ElementsAre(0, 5, 0, 0));
  munmap(view.data, Bytes);
}

TEST(Memory, ALoadedTileKeepsItsValueWhenAnAliasIsStoredTo) {
  Array x(I32, {4}, {1, 2, 3, 4});
  ASSERT_EQ(outcomeOf(runText(R"(
tile.launch @f(%x: !tile.view<1 x i32>, %y: !tile.view<1 x i32>) {
  %a = tile.load %x[%c0 to %c2] : !tile.view<1 x i32> -> tensor<2xi32>
  %b = tile.load %x[%c2 to %c4] : !tile.view<1 x i32> -> tensor<2xi32>
  tile.store %b, %y[%c0 to %c2] : tensor<2xi32>, !tile.view<1 x i32>
  tile.store %a, %y[%c2 to %c4] : tensor<2xi32>, !tile.view<1 x i32>
})",
                              {x.view(), x.view()})),
            "ok");
  EXPECT_THAT(x.values(), ElementsAre(3, 4, 1, 2));
}

TEST(Memory, ASliceHasItsOwnBounds) {
  Array x = Array::counting(I32, {6});
  auto read = [&](int64_t start, int64_t stop) {
    return outcomeOf(runText(R"(
tile.launch @f(%x: !tile.view<1 x i32> {tile.name = "x"}, %start: i32, %stop: i32) {
  %part = tile.slice %x axis 0 [%start, %stop] : !tile.view<1 x i32>
  %size = tile.extent %part axis 0 : !tile.view<1 x i32>
  %second = tile.load %part[%c1] : !tile.view<1 x i32> -> i32
  %false = arith.constant false
  tile.assert %false, "{} of {}" (%second, %size : i32, i32)
})",
                             {x.view(), start, stop}));
  };
  EXPECT_EQ(read(2, 5), "7: 3 of 3");
  EXPECT_EQ(read(2, 3),
            "5: index 1 is outside axis 0 of a slice of x, whose extent is 1");
  EXPECT_EQ(read(2, 7),
            "3: 2:7 is not a slice of axis 0 of x, whose extent is 6");
}

TEST(Memory, GathersAndScattersFollowTheirMask) {
  constexpr auto Text = R"(
tile.launch @f(%x: !tile.view<2 x f16> {tile.name = "x"}, %r: !tile.view<2 x i32>, %m: !tile.view<2 x i1>,
               %y: !tile.view<2 x f16>, %z: !tile.view<2 x f16>) {
  %rows = tile.load %r[%c0 to %c2, %c0 to %c3] : !tile.view<2 x i32> -> tensor<2x3xi32>
  %valid = tile.load %m[%c0 to %c2, %c0 to %c3] : !tile.view<2 x i1> -> tensor<2x3xi1>
  %iota = tile.iota : tensor<3xi32>
  %line = tile.reshape %iota : tensor<3xi32> -> tensor<1x3xi32>
  %columns = tile.broadcast %line : tensor<1x3xi32> -> tensor<2x3xi32>
  %got = tile.gather %x[%rows, %columns] where %valid
      : (!tile.view<2 x f16>, tensor<2x3xi1>, tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xf16>
  tile.store %got, %y[%c0 to %c2, %c0 to %c3] : tensor<2x3xf16>, !tile.view<2 x f16>
  tile.scatter add %got, %z[%rows, %columns] where %valid
      : tensor<2x3xf16>, !tile.view<2 x f16>, tensor<2x3xi1>, tensor<2x3xi32>, tensor<2x3xi32>
})";
  Array x = Array::counting(F16, {3, 3}), y(F16, {2, 3}), z(F16, {3, 3});
  Array rows(I32, {2, 3}, {2, 2, 2, 2, 99, 0}),
      valid(Bool, {2, 3}, {1, 1, 1, 1, 0, 1});
  std::vector<Operand> operands{x.view(), rows.view(), valid.view(), y.view(),
                                z.view()};
  ASSERT_EQ(outcomeOf(runText(Text, operands)), "ok");
  EXPECT_THAT(y.values(), ElementsAre(6, 7, 8, 6, 0, 2));
  EXPECT_THAT(z.values(), ElementsAre(0, 0, 2, 0, 0, 0, 12, 7, 8));
  rows.set(0, 1);
  rows.set(2, 3);
  EXPECT_EQ(outcomeOf(runText(Text, operands)),
            "9: index 3 is outside axis 0 of x, whose extent is 3");
}

TEST(Memory, AtomicAddsFromManyThreadsAndRunsAllCount) {
  for (DType type : {I32, F32, I64}) {
    auto program = decodeText(fill(R"(
tile.launch @f(%x: !tile.view<1 x $T>, %sum: !tile.view<1 x $T>) {
  tile.grid (%i) in (%c2000) {
    %ones = tile.load %x[%c0 to %c1500] : !tile.view<1 x $T> -> tensor<1500x$T>
    tile.store add %ones, %sum[%c0 to %c1500] : tensor<1500x$T>, !tile.view<1 x $T>
  }
})",
                                   {{"T", mlirNameOf(type)}}));
    Array ones(type, {1500}, std::vector<double>(1500, 1)), sum(type, {1500});
    std::vector<Operand> operands{ones.view(), sum.view()};
    auto add = [&] {
      withThreads(2,
                  [&] { EXPECT_TRUE(interpreter::run(**program, operands)); });
    };
    std::thread other(add);
    add();
    other.join();
    EXPECT_THAT(sum.values(), Each(4000));
  }
}

/// Flattens `%y`, which `body` makes from a 2 x 3 x 4 tile of 0, 1, 2, ...
std::vector<double> rearranged(const std::string &body,
                               const std::string &shape, int count) {
  Array in = Array::counting(BF16, {2, 3, 4}), out(BF16, {count});
  EXPECT_EQ(outcomeOf(runText(fill(R"(
tile.launch @f(%in: !tile.view<3 x bf16>, %out: !tile.view<1 x bf16>) {
  %x = tile.load %in[%c0 to %c2, %c0 to %c3, %c0 to %c4] : !tile.view<3 x bf16> -> tensor<2x3x4xbf16>
  $BODY -> tensor<$SHAPExbf16>
  %r = tile.reshape %y : tensor<$SHAPExbf16> -> tensor<$Nxbf16>
  tile.store %r, %out[%c0 to %c$N] : tensor<$Nxbf16>, !tile.view<1 x bf16>
})",
                                   {{"BODY", body},
                                    {"SHAPE", shape},
                                    {"N", std::to_string(count)}}),
                              {in.view(), out.view()})),
            "ok");
  return out.values();
}

TEST(Shapes, RearrangeTilesOfThreeAxes) {
  EXPECT_THAT(
      rearranged("%y = tile.transpose %x [1, 0, 2] : tensor<2x3x4xbf16>",
                 "3x2x4", 24),
      ElementsAre(0, 1, 2, 3, 12, 13, 14, 15, 4, 5, 6, 7, 16, 17, 18, 19, 8, 9,
                  10, 11, 20, 21, 22, 23));
  std::string corner = R"(
      %a = tile.extract %x from [0, 2, 3] step [1, 1, -2] : tensor<2x3x4xbf16> -> tensor<2x1x2xbf16>
      )";
  EXPECT_THAT(rearranged(corner + "%y = tile.broadcast %a : tensor<2x1x2xbf16>",
                         "2x2x2", 8),
              ElementsAre(11, 9, 11, 9, 23, 21, 23, 21));
  EXPECT_THAT(rearranged(corner + R"(
      %one = tile.extract %x from [1, 0, 1] step [1, 1, 1] : tensor<2x3x4xbf16> -> bf16
      %b = tile.splat %one : bf16 -> tensor<2x1x1xbf16>
      %y = tile.concat %a, %b axis 2 : tensor<2x1x2xbf16>, tensor<2x1x1xbf16>)",
                         "2x1x3", 6),
              ElementsAre(11, 9, 13, 23, 21, 13));
}

TEST(Shapes, ChainsBroadcastRowsColumnsAndScalarsOverManyStrips) {
  for (auto [m, n] : {std::pair{70, 50}, {3, 2500}, {1300, 1}}) {
    Array out(I32, {m, n});
    ASSERT_EQ(outcomeOf(runText(
                  fill(R"(
tile.launch @f(%out: !tile.view<2 x i32>) {
  %i = tile.iota : tensor<$Mxi32>
  %j = tile.iota : tensor<$Nxi32>
  %column = tile.reshape %i : tensor<$Mxi32> -> tensor<$Mx1xi32>
  %row = tile.reshape %j : tensor<$Nxi32> -> tensor<1x$Nxi32>
  %rows = tile.broadcast %column : tensor<$Mx1xi32> -> tensor<$Mx$Nxi32>
  %columns = tile.broadcast %row : tensor<1x$Nxi32> -> tensor<$Mx$Nxi32>
  %width = tile.splat %c$N : i32 -> tensor<$Mx$Nxi32>
  %start = arith.muli %rows, %width : tensor<$Mx$Nxi32>
  %sum = arith.addi %start, %columns : tensor<$Mx$Nxi32>
  %yes = arith.cmpi slt, %c0, %c1 : i32
  %r = arith.select %yes, %sum, %rows : tensor<$Mx$Nxi32>
  tile.store %r, %out[%c0 to %c$M, %c0 to %c$N] : tensor<$Mx$Nxi32>, !tile.view<2 x i32>
})",
                       {{"M", std::to_string(m)}, {"N", std::to_string(n)}}),
                  {out.view()})),
              "ok");
    EXPECT_EQ(out.values(), Array::counting(I32, {m, n}).values());
  }
}

TEST(ControlFlow, CarriesTilesThroughLoopsAndBranches) {
  // Fibonacci numbers, skipping the step at 3; and the first power of 2
  // past 40.
  Array out(I32, {2, 2});
  ASSERT_EQ(outcomeOf(runText(R"(
tile.launch @f(%out: !tile.view<2 x i32>) {
  %ones = arith.constant dense<[1, 10]> : tensor<2xi32>
  %twos = arith.addi %ones, %ones : tensor<2xi32>
  tile.grid (%p) in (%c2) {
    %r:2 = scf.for %i = %c0 to %c6 step %c1 iter_args(%a = %ones, %b = %twos)
        -> (tensor<2xi32>, tensor<2xi32>) : i32 {
      %skip = arith.cmpi eq, %i, %c3 : i32
      %sum = scf.if %skip -> tensor<2xi32> {
        scf.yield %a : tensor<2xi32>
      } else {
        %added = arith.addi %a, %b : tensor<2xi32>
        scf.yield %added : tensor<2xi32>
      }
      scf.yield %b, %sum : tensor<2xi32>, tensor<2xi32>
    }
    %power = scf.while (%n = %c1) : (i32) -> i32 {
      %small = arith.cmpi slt, %n, %c40 : i32
      scf.condition(%small) %n : i32
    } do {
    ^bb0(%n: i32):
      %twice = arith.addi %n, %n : i32
      scf.yield %twice : i32
    }
    %powers = tile.splat %power : i32 -> tensor<2xi32>
    %total = arith.addi %r#1, %powers : tensor<2xi32>
    tile.store %total, %out[%p, %c0 to %c2] : tensor<2xi32>, !tile.view<2 x i32>
  }
})",
                              {out.view()})),
            "ok");
  EXPECT_THAT(out.values(), ElementsAre(82, 244, 82, 244));
}

TEST(ControlFlow, ACounterDoesNotWrap) {
  std::vector<std::string> lines;
  ASSERT_TRUE(
      runText(R"(
tile.launch @f() {
  scf.for %i = %c2147483600 to %c2147483647 step %c40 : i32 {
    tile.print "{}" (%i : i32)
  }
})",
              {}, {[&](std::string_view line) { lines.emplace_back(line); }}));
  EXPECT_THAT(lines, ElementsAre("2147483600", "2147483640"));
}

TEST(Grid, ReportsTheFirstFailingPointWhateverTheThreads) {
  Array x(I32, {3});
  for (int threads : {1, 2, 5})
    withThreads(threads, [&] {
      EXPECT_EQ(outcomeOf(runText(R"(
tile.launch @f(%x: !tile.view<1 x i32> {tile.name = "x"}) {
  tile.grid (%i, %j) in (%c9, %c7) attributes {trend = 1 : si32} {
    %at = arith.muli %i, %j : i32
    %value = tile.load %x[%at] : !tile.view<1 x i32> -> i32
  }
})",
                                  {x.view()})),
                "5: index 3 is outside axis 0 of x, whose extent is 3, at grid "
                "point (1, 3)");
    });
}

TEST(Grid, RunsEachPointOnceOnSeveralThreads) {
  auto countThreads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                         {});
  };
  for (int64_t extent : {0, 13}) {
    Array visits(I32, {5, extent});
    withThreads(8, [&] {
      ASSERT_EQ(outcomeOf(runText(R"(
tile.launch @f(%visits: !tile.view<2 x i32>, %n: i32) {
  tile.grid (%i, %j) in (%c5, %n) attributes {trend = 1 : si32} {
    tile.store add %c1, %visits[%i, %j] : i32, !tile.view<2 x i32>
  }
})",
                                  {visits.view(), extent})),
                "ok");
    });
    EXPECT_THAT(visits.values(), Each(1));
  }
  EXPECT_GE(countThreads(), 8);
}

TEST(Print, ShowsScalarsAndTilesInTheGridsOrder) {
  std::vector<std::string> lines;
  ASSERT_EQ(outcomeOf(runText(R"(
tile.launch @f() {
  %half = arith.constant 0.5 : bf16
  %flags = arith.constant dense<[[true], [false]]> : tensor<2x1xi1>
  %long = tile.iota : tensor<2000xi32>
  tile.print "{} {} {}" (%half, %flags, %long : bf16, tensor<2x1xi1>, tensor<2000xi32>)
  tile.grid (%i) in (%c3) {
    tile.print "{{{}}}" (%i : i32)
  }
})",
                              {}, {[&](std::string_view line) {
                                lines.emplace_back(line);
                              }})),
            "ok");
  EXPECT_THAT(
      lines,
      ElementsAre("0.5 [[True],\n [False]] [0, 1, 2, ..., 1997, 1998, 1999]",
                  "{0}", "{1}", "{2}"));
}

TEST(Errors, WrongOperandsAndUnknownOperationsAreRefused) {
  Array y(F32, {4});
  EXPECT_EQ(outcomeOf(runText(CopyRange, {y.view()})),
            "0: the launch takes 6 operands, not 1");
  EXPECT_EQ(outcomeOf(copyRange(y.view(), y, 0, 0, 0)),
            "0: x must be a 2-axis tensor of f32");
  EXPECT_THAT(outcomeOf(runText(R"(
tile.launch @f(%x: f32) {
  %y = math.acosh %x : f32
})",
                                {1.0})),
              HasSubstr("3: the interpreter cannot run math.acosh"));
}

} // namespace
} // namespace attile::test
