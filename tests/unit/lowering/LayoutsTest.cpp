// Layouts of whole tiles, checked on random shapes by listing which element
// each register holds.

#include "lowering/Renamings.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

using namespace attile;
using namespace attile::lowering;
using Sizes = llvm::SmallVector<int64_t>;

namespace {

constexpr int64_t Padding = -1;

/// For each register of each thread, its element's number in row-major order.
std::vector<int64_t> holdings(Team team, Shape shape, const Layout &layout) {
  std::vector<int64_t> all;
  int64_t count = team.registers(shape, layout);
  for (int64_t thread : llvm::seq(team.groups * sched::ThreadsPerGroup)) {
    for (int64_t reg : llvm::seq(count)) {
      int64_t number = 0, below = count;
      for (auto [axis, size] : llvm::zip_equal(layout, shape)) {
        int64_t share = team.share(axis, size),
                held = axis.map.registers(share);
        below /= held;
        int64_t position =
            axis.map.registerPart(reg / below % held) +
            axis.map.threadPart(thread % sched::ThreadsPerGroup) +
            (axis.isSplit ? thread / sched::ThreadsPerGroup * share : 0);
        number = number == Padding || position >= size
                     ? Padding
                     : number * size + position;
      }
      all.push_back(number);
    }
  }
  return all;
}

class Layouts : public testing::Test {
protected:
  int64_t pick(Shape choices) { return choices[random() % choices.size()]; }
  Team anyTeam() {
    return {pick({1, 2, 3, 4}), static_cast<unsigned>(pick({0, 0, 2, 8, 32}))};
  }
  Sizes anyFactors(int64_t mostElements) {
    Sizes sizes;
    for (int64_t tries = pick({2, 3, 4, 6}); tries > 0; --tries)
      if (int64_t size = pick({1, 2, 2, 3, 4, 5, 8, 16, 24, 32, 64});
          size * llvm::product_of(sizes) <= mostElements)
        sizes.push_back(size);
    return sizes;
  }
  /// Multiplies some of the neighbours together.
  Sizes merged(Shape factors) {
    Sizes sizes;
    for (int64_t factor : factors)
      if (sizes.empty() || random() % 2 == 0)
        sizes.push_back(factor);
      else
        sizes.back() *= factor;
    return sizes;
  }

  std::mt19937 random{1};
};

TEST_F(Layouts, ASpreadTileHasEveryElementAndWastesLittle) {
  for (int round = 0; round < 300; ++round) {
    Team team = anyTeam();
    Sizes shape = merged(anyFactors(1 << 14));
    SCOPED_TRACE(testing::PrintToString(shape));
    std::vector<int64_t> all = holdings(team, shape, team.spread(shape));
    std::set<int64_t> held(all.begin(), all.end());
    held.erase(Padding);
    int64_t elements = llvm::product_of(shape),
            threads = team.groups * sched::ThreadsPerGroup;
    ASSERT_EQ(std::ssize(held), elements);
    EXPECT_LE(std::ssize(all) / threads, 2 * elements / threads + 4);
    size_t axis = random() % shape.size();
    EXPECT_FALSE(team.spread(shape, axis)[axis].crossesWarps());
  }
}

TEST_F(Layouts, AReshapeThatIsFreeMovesNoElement) {
  int free = 0;
  for (int round = 0; round < 600; ++round) {
    Team team = anyTeam();
    Sizes factors = anyFactors(1 << 12), from = merged(factors),
          to = merged(factors);
    Layout layout = round % 2 == 0 ? team.spread(from) : team.usual(from);
    Layout result = reshaped(team, layout, from, to);
    if (result.empty())
      continue;
    free += from != to;
    ASSERT_EQ(holdings(team, to, result), holdings(team, from, layout))
        << testing::PrintToString(from) << testing::PrintToString(to);
  }
  EXPECT_GT(free, 100);
}

} // namespace
