// Scheduled IR: a correct pipeline, and what each mistake in it is reported as.

#include "tests/unit/interpreter/Harness.h"

namespace attile::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

/// Squares five 64 x 64 matrices. Each of two groups takes half of the rows,
/// and the groups take turns.
constexpr auto Pipeline = R"(
tile.launch @square(%x: !tile.view<3 x bf16>, %y: !tile.view<3 x f32>) {
  %work = sched.ring "work" slots 2 writers 1 readers 8 at 0 : <4xi8>
  %in = sched.ring "in" slots 2 writers 1 readers 8 at 1024 : <64x64xbf16>
  %out = sched.ring "out" slots 1 writers 0 readers 0 at 17408 : <64x64xf32>
  sched.role "producer" groups 0 {
    scf.while : () -> () {
      %point = sched.draw %c64
      %ws, %wp = sched.advance %work : <4xi8>
      %wq = arith.xori %wp, %c1 : i32
      sched.wait free %work[%ws] phase %wq : <4xi8>
      sched.scatter %point, %work[%ws] at %c0 : i32, <4xi8>, i32
      sched.arrive full %work[%ws] : <4xi8>
      %more = arith.cmpi slt, %point, %c5 : i32
      scf.if %more {
        %s, %p = sched.advance %in : <64x64xbf16>
        %q = arith.xori %p, %c1 : i32
        sched.wait free %in[%s] phase %q : <64x64xbf16>
        sched.copy_in %x[%point, %c0 to %c64, %c0 to %c64] to %in[%s] : !tile.view<3 x bf16>, <64x64xbf16>
      }
      scf.condition(%more)
    } do {
      scf.yield
    }
  }
  sched.role "consumer" groups 2 {
    %group = sched.group_id
    %top = arith.muli %group, %c32 : i32
    %mine = arith.addi %group, %c1 : i32
    %theirs = arith.subi %c2, %group : i32
    %second = arith.cmpi eq, %group, %c1 : i32
    scf.if %second {
      sched.meet pass %c1 groups 2
    }
    %last = scf.while : () -> i32 {
      %ws, %wp = sched.advance %work : <4xi8>
      sched.wait full %work[%ws] phase %wp : <4xi8>
      %point = sched.gather %work[%ws] at %c0 : <4xi8>, i32 -> i32
      sched.arrive free %work[%ws] : <4xi8>
      %more = arith.cmpi slt, %point, %c5 : i32
      scf.condition(%more) %point : i32
    } do {
    ^bb0(%point: i32):
      %s, %p = sched.advance %in : <64x64xbf16>
      %a = sched.window %in[%s] at (%top, %c0) : <64x64xbf16> -> <32x64xbf16>
      %b = sched.window %in[%s] at (%c0, %c0) transposed : <64x64xbf16> -> <64x64xbf16>
      sched.wait full %in[%s] phase %p : <64x64xbf16>
      sched.meet %mine groups 2
      %started = sched.dot %a, %b : !sched.window<32x64xbf16>, !sched.window<64x64xbf16> -> tensor<32x64xf32>
      sched.meet pass %theirs groups 2
      %product = sched.dot_wait pending 0 (%started : tensor<32x64xf32>)
      sched.arrive free %in[%s] : <64x64xbf16>
      %staged = sched.window %out[%c0] at (%top, %c0) : <64x64xf32> -> <32x64xf32>
      sched.copy_wait // before writing
      sched.write %product, %staged : tensor<32x64xf32>, <32x64xf32>
      sched.fence
      sched.copy_out %staged, %y[%point, %top to %c64, %c0 to %c64] : <32x64xf32>, !tile.view<3 x f32>
      scf.yield
    }
    sched.copy_wait // at the end
  }
})";

/// The tensors end inside the tiles.
constexpr int Size = 50;

TEST(Schedule, ACorrectPipelineGivesTheRightAnswerInEveryOrdering) {
  Array x = Array::random(DType::BF16, {5, Size, Size}, 1);
  std::vector<double> in = x.values(), wanted(in.size());
  for (int row = 0; row < 5 * Size; ++row)
    for (int column = 0; column < Size; ++column)
      for (int d = 0; d < Size; ++d)
        wanted[row * Size + column] +=
            in[row * Size + d] * in[(row / Size * Size + column) * Size + d];
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Array y(DType::F32, {5, Size, Size});
    ASSERT_EQ(outcomeOf(runText(Pipeline, {x.view(), y.view()},
                                {.blocks = 1 + int(seed % 3), .seed = seed})),
              "ok");
    EXPECT_THAT(y.values(),
                testing::Pointwise(testing::DoubleNear(1e-4), wanted));
  }
}

using Edits = std::vector<std::pair<std::string, std::string>>;

void expectFinding(const Edits &edits,
                   const testing::Matcher<std::string> &matcher) {
  std::string text = Pipeline;
  for (const auto &[before, after] : edits)
    text.replace(text.find(before), before.size(), after);
  SCOPED_TRACE(edits[0].first);
  Array x(DType::BF16, {5, Size, Size}), y(DType::F32, {5, Size, Size});
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Expected<> result =
        runText(text, {x.view(), y.view()}, {.blocks = 1, .seed = seed});
    ASSERT_THAT(outcomeOf(result), matcher);
    ASSERT_EQ(result.error().kind, ErrorKind::Schedule);
  }
}

TEST(Schedule, AMissingWaitIsFoundInEveryOrdering) {
  expectFinding({{"sched.wait full %in", "//"}},
                AllOf(StartsWith("49: "), HasSubstr("slot 0 of ring \"in\"")));
  expectFinding({{"sched.wait free %in", "//"}}, HasSubstr("ring \"in\""));
  expectFinding({{"sched.wait free %work", "//"}}, HasSubstr("ring \"work\""));
}

TEST(Schedule, AnEarlyReleaseIsARace) {
  std::string release = "sched.arrive free %in[%s] : <64x64xbf16>";
  expectFinding(
      {{release, ""},
       {"sched.meet pass %theirs", release + " sched.meet pass %theirs"}},
      AllOf(StartsWith(
                "19: race on slot 0 of ring \"in\": the copy engine writes"),
            HasSubstr("sched.dot (test.mlir:49) of group")));
}

TEST(Schedule, ADeadlockSaysWhoWaitsForWhat) {
  expectFinding(
      {{"sched.arrive free %in", "//"}},
      AllOf(StartsWith("18: deadlock:"),
            HasSubstr("\"producer\" waits in sched.wait (test.mlir:18) for the "
                      "free barrier of slot 0 of ring \"in\""),
            HasSubstr(
                "group 1 of \"consumer\" waits in sched.wait (test.mlir:47)")));
  expectFinding({{"sched.meet pass %c1", "//"}},
                HasSubstr("sched.meet (test.mlir:48) for meeting point 1"));
}

TEST(Schedule, WrongCountsAreFound) {
  expectFinding({{"readers 8 at 1024", "readers 6 at 1024"}},
                HasSubstr("too many arrivals at the free barrier of slot 0"));
  expectFinding({{"readers 8 at 1024", "readers 4 at 1024"}},
                HasSubstr("slot 0 of ring \"in\""));
  expectFinding({{"sched.meet %mine", "//"}},
                HasSubstr("too many arrivals at meeting point"));
}

TEST(Schedule, AsynchronousWorkMustBeFencedAndAwaited) {
  expectFinding({{"sched.fence", ""}},
                AllOf(StartsWith("57: "), HasSubstr("no sched.fence")));
  expectFinding({{"sched.copy_wait // before", "//"}},
                AllOf(StartsWith("55: race"), HasSubstr("is in flight")));
  expectFinding(
      {{"sched.copy_wait // at", "//"}},
      HasSubstr("ends while its sched.copy_out (test.mlir:57) is in flight"));
  expectFinding({{"sched.write %product", "sched.write %started"}},
                AllOf(StartsWith("55: "), HasSubstr("no sched.dot_wait")));
  expectFinding({{"pending 0", "pending 1"}},
                AllOf(StartsWith("51: "), HasSubstr("leaves in flight")));
}

TEST(Schedule, WindowsMustBeInsideWrittenAndTheGroupsOwn) {
  expectFinding({{"%out[%c0] at (%top, %c0)", "%out[%c0] at (%top, %c1)"}},
                HasSubstr("is outside slot 0 of ring \"out\""));
  expectFinding({{"%out[%c0]", "%out[%c1]"}},
                HasSubstr("53: there is no slot 1 of ring \"out\""));
  expectFinding({{"%out[%c0] at (%top, %c0)", "%out[%c0] at (%group, %c0)"}},
                HasSubstr("race on slot 0 of ring \"out\""));
  expectFinding({{"sched.write", "//"}},
                HasSubstr("where nothing has been written"));
  expectFinding({{"at 17408", "at 17280"}}, HasSubstr("ring \"out\""));
}

TEST(Schedule, AGroupNeedsABarrierToReadWhatItsOtherWarpsWrote) {
  constexpr auto Text = R"(
tile.launch @f(%y: !tile.view<1 x i32>) {
  %bytes = sched.ring "scratch" slots 1 writers 4 readers 4 : <16xi8>
  sched.role "all" groups 1 {
    %values = tile.iota : tensor<4xi32>
    %order = arith.constant dense<[3, -1, 1, 2]> : tensor<4xi32>
    sched.scatter %values, %bytes[%c0] at %values : tensor<4xi32>, <16xi8>, tensor<4xi32>
    sched.arrive full %bytes[%c0] : <16xi8>
    $SKIP sched.wait full %bytes[%c0] phase %c0 : <16xi8>
    %r = sched.gather %bytes[%c0] at %order : <16xi8>, tensor<4xi32> -> tensor<4xi32>
    tile.store %r, %y[%c0 to %c4] : tensor<4xi32>, !tile.view<1 x i32>
  }
})";
  Array y(DType::I32, {4});
  ASSERT_EQ(outcomeOf(runText(fill(Text, {{"SKIP", ""}}), {y.view()})), "ok");
  EXPECT_THAT(y.values(), testing::ElementsAre(3, 0, 1, 2));
  EXPECT_THAT(outcomeOf(runText(fill(Text, {{"SKIP", "//"}}), {y.view()})),
              StartsWith("10: race on slot 0 of ring \"scratch\""));
}

TEST(Schedule, AWaiterThatCanMissItsPhaseIsAnOverrun) {
  constexpr auto Text = R"(
tile.launch @f() {
  %ring = sched.ring "r" slots 1 writers 1 readers 1 : <4xi8>
  %back = sched.ring "back" slots 1 writers 1 readers 1 : <4xi8>
  sched.role "sender" groups 0 {
    sched.arrive full %ring[%c0] : <4xi8>
    sched.wait full %back[%c0] phase %c0 : <4xi8>
    sched.arrive full %ring[%c0] : <4xi8>
  }
  sched.role "receiver" groups 0 {
    sched.arrive full %back[%c0] : <4xi8>
    sched.wait full %ring[%c0] phase %c0 : <4xi8>
  }
})";
  int overruns = 0;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    std::string outcome =
        outcomeOf(runText(Text, {}, {.blocks = 1, .seed = seed}));
    EXPECT_THAT(outcome, testing::AnyOf(HasSubstr("phase overrun"),
                                        HasSubstr("deadlock")));
    overruns += outcome.starts_with("8: phase overrun");
  }
  EXPECT_GT(overruns, 0);
}

TEST(Schedule, ABlockMayNotEndWithACopyInFlight) {
  Array x(DType::F32, {4});
  EXPECT_THAT(outcomeOf(runText(R"(
tile.launch @f(%x: !tile.view<1 x f32>) {
  %ring = sched.ring "r" slots 1 writers 1 readers 1 : <4xf32>
  sched.role "producer" groups 0 {
    sched.copy_in %x[%cm2 to %c4] to %ring[%c0] : !tile.view<1 x f32>, <4xf32>
  }
})",
                                {x.view()})),
              StartsWith("5: the block ends while a copy is in flight"));
}

} // namespace
} // namespace attile::test
