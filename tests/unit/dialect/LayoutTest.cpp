// Layouts as plain index functions.

#include "dialect/Layout.h"

#include <gmock/gmock.h>

using namespace attile::sched;

namespace {

constexpr unsigned Threads = 128;

int64_t positionOf(const AxisMap &map, unsigned thread, int64_t reg) {
  return map.threadPart(thread) + map.registerPart(reg);
}

/// Its parameter is a layout's `lanes`.
class Layout : public testing::TestWithParam<unsigned> {
protected:
  AxisMap rows{'r', GetParam()};
  AxisMap columns{'c', GetParam()};
};

TEST_P(Layout, CoversAMatrixOnce) {
  // Sizes need not be powers of two.
  int64_t height = 3 * rows.unit(), width = 5 * columns.unit();
  std::vector<int> holders(height * width);
  for (unsigned thread = 0; thread < Threads; ++thread)
    for (int64_t i = 0; i < rows.registers(height); ++i)
      for (int64_t j = 0; j < columns.registers(width); ++j) {
        int64_t column = positionOf(columns, thread, j);
        ASSERT_LT(column, width);
        ++holders.at(positionOf(rows, thread, i) * width + column);
      }
  EXPECT_THAT(holders, testing::Each(1));
}

TEST_P(Layout, SharesAVectorAmongTheThreadsOfTheOtherAxis) {
  EXPECT_EQ(rows.threadMask() ^ columns.threadMask(), Threads - 1);
  for (const AxisMap &map : {rows, columns})
    for (unsigned thread = 0; thread < Threads; ++thread)
      EXPECT_EQ(map.threadPart(thread),
                map.threadPart(thread & map.threadMask()));
}

TEST_P(Layout, KeepsARunInAdjacentRegisters) {
  EXPECT_EQ(columns.run(), GetParam() == 0 ? 2 : 8);
  for (int64_t reg = 0; reg < 4 * columns.run(); ++reg)
    EXPECT_EQ(columns.registerPart(reg) % columns.run(), reg % columns.run());
}

INSTANTIATE_TEST_SUITE_P(Lanes, Layout, testing::Values(0, 1, 2, 4, 8, 16, 32));

TEST(AxisMap, GivesEachThreadAllOfAnAxisThatIsNotDealt) {
  AxisMap whole('-', 0);
  ASSERT_EQ(whole.registers(5), 5);
  for (int64_t reg = 0; reg < 5; ++reg)
    EXPECT_EQ(positionOf(whole, Threads - 1, reg), reg);
}

// The PTX manual's accumulator of wgmma.m64nNk16. A warp has 16 rows, and each
// 8 columns take four registers, which lie as in mma.m16n8k16.
TEST(AxisMap, IsTheFragmentOfWgmma) {
  constexpr int N = 96;
  AxisMap rows('r', 0), columns('c', 0);
  ASSERT_EQ(rows.registers(64) * columns.registers(N), N / 2);
  for (unsigned thread = 0; thread < Threads; ++thread)
    for (int d = 0; d < N / 2; ++d) {
      int64_t warp = thread / 32, lane = thread % 32;
      EXPECT_EQ(positionOf(rows, thread, d / 2 % 2),
                16 * warp + lane / 4 + (d % 4 < 2 ? 0 : 8));
      EXPECT_EQ(positionOf(columns, thread, d / 4 * 2 + d % 2),
                8 * (d / 4) + 2 * (lane % 4) + d % 2);
    }
}

} // namespace
