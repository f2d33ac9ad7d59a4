// Layouts as plain index functions.

#include "dialect/Layout.h"

#include <gmock/gmock.h>

using namespace attile::sched;

namespace {

constexpr unsigned Threads = 128;

int64_t positionOf(const AxisMap &map, unsigned thread, int64_t reg) {
  return map.threadPart(thread) + map.registerPart(reg);
}

/// Its parameter is the patterns of the rows and of the columns.
class Layout
    : public testing::TestWithParam<std::pair<const char *, const char *>> {
protected:
  AxisMap rows{GetParam().first};
  AxisMap columns{GetParam().second};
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
  int64_t size = 12 * columns.unit(), run = columns.run(size);
  for (int64_t reg = 0; reg < columns.registers(size); ++reg)
    EXPECT_EQ(columns.registerPart(reg),
              columns.registerPart(reg - reg % run) + reg % run);
  EXPECT_TRUE(columns.registerPart(run) != run || size % (2 * run) != 0);
}

TEST_P(Layout, DividesAnAxisWithoutMovingAnElement) {
  for (const AxisMap &map : {rows, columns})
    for (int64_t size = 1; size <= 4 * map.unit(); size *= 2) {
      AxisMap outer = map.outer(size), inner = map.inner(size);
      EXPECT_EQ(AxisMap::join(outer, inner, size), map);
      int64_t count = inner.registers(size);
      for (unsigned thread = 0; thread < Threads; ++thread)
        for (int64_t reg = 0; reg < 3 * count; ++reg)
          ASSERT_EQ(positionOf(outer, thread, reg / count) * size +
                        positionOf(inner, thread, reg % count),
                    positionOf(map, thread, reg));
    }
}

INSTANTIATE_TEST_SUITE_P(Patterns, Layout,
                         testing::Values(std::pair("234.56", ".01"),
                                         std::pair("3456", "...012"),
                                         std::pair("0123456", ""),
                                         std::pair("6..2", "01.345")));

TEST(AxisMap, HasARunForItsLowRegisterBits) {
  EXPECT_EQ(AxisMap::columns().run(64), 2);
  EXPECT_EQ(AxisMap("...012").run(64), 8);
}

TEST(AxisMap, GivesEachThreadAllOfAnAxisThatIsNotDealt) {
  AxisMap whole;
  ASSERT_EQ(whole.registers(5), 5);
  for (int64_t reg = 0; reg < 5; ++reg)
    EXPECT_EQ(positionOf(whole, Threads - 1, reg), reg);
}

// The PTX manual's accumulator of wgmma.m64nNk16. A warp has 16 rows, and each
// 8 columns take four registers, which lie as in mma.m16n8k16.
TEST(AxisMap, IsTheFragmentOfWgmma) {
  constexpr int N = 96;
  AxisMap rows = AxisMap::rows(), columns = AxisMap::columns();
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
