#include "runtime/Gpu.h"
#include "runtime/Parameters.h"
#include "tests/unit/runtime/MockDriver.h"

#include <gmock/gmock.h>

#include <bit>
#include <cstring>
#include <thread>

using namespace attile;
using testing::ElementsAre;
using testing::HasSubstr;
using Extent = MapDimension::Extent;

namespace {

constexpr std::uint64_t Base = std::uint64_t{1} << 46;

TensorView viewOf(std::uint64_t address, std::vector<std::int64_t> shape,
                  std::vector<std::int64_t> strides) {
  TensorView view{reinterpret_cast<void *>(address), DType::BF16,
                  static_cast<int>(shape.size())};
  std::ranges::copy(shape, view.shape.begin());
  std::ranges::copy(strides, view.strides.begin());
  return view;
}

class GpuTest : public testing::Test {
protected:
  void TearDown() override {
    mock::state().onLaunch = nullptr;
    mock::state().capturing = false;
    EXPECT_EQ(mock::pushedContexts(), 0);
  }

  /// Launches `image` and keeps `count` words of its parameter.
  void launch(std::vector<Operand> operands, std::size_t count,
              std::int64_t points = 1) {
    mock::state().onLaunch = [&](const mock::Launch &launch) {
      last = launch;
      words.assign(launch.words, launch.words + count);
    };
    kernel = gpu.load(image).value();
    Expected<> done =
        Gpu::Queue(gpu, &stream)
            .launch({kernel, points, {std::from_range, operands}}, &counter);
    ASSERT_TRUE(done) << done.error().message;
  }

  mock::TensorMap map() const {
    mock::TensorMap map{};
    std::memcpy(&map, words.data(), sizeof(map));
    return map;
  }

  /// Plays a kernel that fails its second check.
  void fault() {
    image.sites = {{},
                   {ErrorKind::Index, "{} {} {}", "ibf", {{"a.tile", 3, 5}}}};
    launch({}, 3);
    *reinterpret_cast<FaultRecord *>(words[1]) = {
        1, 1, kernel->number, 1, {-7, 1, std::bit_cast<std::int64_t>(0.5)}};
  }

  Gpu &gpu = *Gpu::get(0).value();
  KernelImage image{"k", ".entry k()", 384, 200000};
  const GpuKernel *kernel = nullptr;
  int stream = 0;
  std::uint32_t counter = 99;
  mock::Launch last{};
  std::vector<std::uint64_t> words;
};

TEST_F(GpuTest, DescribesTheDevice) {
  EXPECT_EQ(gpu.capability(), 90);
  EXPECT_EQ(gpu.multiprocessors(), 132);
  EXPECT_THAT(Gpu::get(3).error().message, HasSubstr("cannot open GPU 3"));
}

TEST_F(GpuTest, LaysOutTheParameter) {
  launch({viewOf(Base, {5, 7}, {-9, 2}), std::int64_t{-3}, 1.5}, 10, 1000);
  EXPECT_THAT(words, ElementsAre(Base, 5, 7, -9, 2, -3,
                                 std::bit_cast<std::uint32_t>(1.5F),
                                 reinterpret_cast<std::uint64_t>(&counter),
                                 testing::Ne(0), kernel->number));
  EXPECT_EQ(last.blocks, 1000U);
  EXPECT_EQ(last.threads, 384U);
  EXPECT_EQ(last.sharedBytes, 200000U);
  EXPECT_EQ(last.stream, &stream);
  EXPECT_EQ(counter, 99U);
}

TEST_F(GpuTest, AStreamKeepsOneCounterUnlessItIsCapturedOrOneOfVeryMany) {
  image.drawsWork = true;
  GpuLaunch few{gpu.load(image).value(), gpu.multiprocessors()},
      many{few.kernel, few.points + 1};
  auto spare = [&] { return &counter; };
  EXPECT_EQ(Gpu::Queue(gpu, &stream).counterFor({&few, 1}, spare).value(),
            nullptr);
  auto counterOf = [&](void *own) {
    return static_cast<std::uint32_t *>(
        Gpu::Queue(gpu, own).counterFor({&many, 1}, spare).value());
  };
  std::uint32_t *kept = counterOf(&stream);
  EXPECT_EQ(*kept, 0U);
  EXPECT_EQ(counterOf(&stream), kept);
  EXPECT_NE(counterOf(nullptr), kept);
  EXPECT_EQ(counter, 99U);
  mock::state().capturing = true;
  EXPECT_EQ(counterOf(&stream), &counter);
  mock::state().capturing = false;
  std::vector<char> streams(300);
  for (char &fresh : streams)
    ASSERT_EQ(*counterOf(&fresh), 0U);
  EXPECT_EQ(counterOf(&streams.back()), &counter);
}

TEST_F(GpuTest, MemoryLetGoDuringACaptureIsReleasedAfterIt) {
  Gpu::Queue queue(gpu, &stream);
  int before = mock::state().liveAllocations;
  std::shared_ptr<void> memory = queue.allocate(8).value();
  mock::state().capturing = true;
  memory.reset();
  mock::state().capturing = false;
  EXPECT_TRUE(queue.allocate(8));
  EXPECT_EQ(mock::state().liveAllocations, before);
}

TEST_F(GpuTest, EachThreadsOwnStreamHasItsOwnFaults) {
  auto *own = reinterpret_cast<void *>(cuda::StreamPerThread);
  mock::state().onLaunch = [](const mock::Launch &launch) {
    reinterpret_cast<FaultRecord *>(launch.words[1])->ready = 1;
  };
  ASSERT_TRUE(
      Gpu::Queue(gpu, own).launch({gpu.load(image).value(), 1}, nullptr));
  std::jthread([&] { EXPECT_TRUE(Gpu::Queue(gpu, own).takeFault()); }).join();
  EXPECT_FALSE(Gpu::Queue(gpu, own).takeFault());
}

TEST_F(GpuTest, APersistentKernelGetsFewBlocks) {
  image.persistent = image.drawsWork = true;
  launch({}, 0, 1000);
  EXPECT_EQ(last.blocks, 132U);
  launch({}, 0, 5);
  EXPECT_EQ(last.blocks, 5U);
}

TEST_F(GpuTest, MapsComeFirst) {
  image.maps = {{0,
                 {{2, Extent::Fixed, 64, 64},
                  {0, Extent::Operand, 1, 128},
                  {1, Extent::Tensor, 0, 1}}}};
  launch({viewOf(Base, {300, 4, 128}, {512, 128, 1}), std::int64_t{200}}, 17);
  EXPECT_EQ(map().address, Base);
  EXPECT_EQ(map().rank, 3);
  EXPECT_EQ(map().type, cuda::MapTypeBF16);
  EXPECT_EQ(map().swizzle, cuda::MapSwizzle128);
  EXPECT_EQ(map().promotion, cuda::MapPromotion128);
  EXPECT_THAT(map().extents, ElementsAre(64, 200, 4, 0, 0));
  EXPECT_THAT(map().strides, ElementsAre(1024, 256, 0, 0));
  EXPECT_THAT(map().box, ElementsAre(64, 128, 1, 0, 0));
  EXPECT_EQ(words[16], Base);
}

TEST_F(GpuTest, AWindowStartsInTheTensorAndReachesAnyOffset) {
  image.maps = {{0,
                 {{1, Extent::Tensor, 0, 64},
                  {0, Extent::Window, 128, 128},
                  {0, Extent::Offset, 4, 1},
                  {0, Extent::Offset, 34, 1}}}};
  launch({viewOf(Base, {300, 64}, {64, 1})}, 16);
  EXPECT_EQ(map().address, Base);
  EXPECT_THAT(map().extents, ElementsAre(64, 128, 1 << 30, 1 << 30, 0));
  EXPECT_THAT(map().strides, ElementsAre(128, 16, std::uint64_t{1} << 34, 0));
}

TEST_F(GpuTest, MapsAreLegalForEmptyRangesAndAxesOfOne) {
  image.maps = {
      {0, {{1, Extent::Operand, 1, 8}, {0, Extent::Tensor, 0, 1}}, false}};
  launch({viewOf(Base, {1, 64}, {-3, 1}), std::int64_t{-5}}, 16);
  EXPECT_THAT(map().extents, ElementsAre(1, 1, 0, 0, 0));
  EXPECT_EQ(map().swizzle, cuda::MapSwizzleNone);
}

TEST(Alignment, FollowsTheCopyEngine) {
  EXPECT_TRUE(isAligned(viewOf(Base, {3, 5}, {8, 1})));
  EXPECT_TRUE(isAligned(viewOf(Base, {3, 5}, {0, 1})));
  EXPECT_TRUE(isAligned(viewOf(Base, {1, 5}, {3, 1})));
  EXPECT_TRUE(isAligned(viewOf(Base, {3, 1}, {8, 7})));
  EXPECT_FALSE(isAligned(viewOf(Base + 2, {3, 5}, {8, 1})));
  EXPECT_FALSE(isAligned(viewOf(Base, {3, 5}, {5, 1})));
  EXPECT_FALSE(isAligned(viewOf(Base, {3, 5}, {-8, 1})));
  EXPECT_FALSE(isAligned(viewOf(Base, {3, 5}, {16, 2})));
  EXPECT_FALSE(isAligned(viewOf(Base, {0, 5}, {8, 1})));
  EXPECT_FALSE(isAligned(viewOf(Base, {3, 0}, {8, 1})));
  EXPECT_FALSE(isAligned(viewOf(Base, {}, {})));
}

TEST_F(GpuTest, AFaultIsRaisedOnceAndOnItsOwnStream) {
  fault();
  EXPECT_TRUE(Gpu::Queue(gpu, nullptr).takeFault());
  Failure failure = Gpu::Queue(gpu, &stream).takeFault().error();
  EXPECT_EQ(failure.kind, ErrorKind::Index);
  EXPECT_EQ(failure.message, "-7 True 0.5");
  EXPECT_EQ(failure.where.at(0).line, 3U);
  EXPECT_TRUE(Gpu::Queue(gpu, &stream).takeFault());
  EXPECT_EQ(reinterpret_cast<FaultRecord *>(words[1])->claimed, 0U);
}

TEST_F(GpuTest, SynchronizeRaisesAFaultOfAnyStream) {
  fault();
  EXPECT_EQ(Gpu::synchronizeAll().error().message, "-7 True 0.5");
  EXPECT_TRUE(Gpu::synchronizeAll());
}

TEST_F(GpuTest, AFirstCallMayBeCaptured) {
  mock::state().capturing = true;
  std::vector<char> streams(600);
  for (char &fresh : streams)
    ASSERT_TRUE(Gpu::Queue(gpu, &fresh).takeFault());
  fault();
  EXPECT_EQ(Gpu::Queue(gpu, &stream).takeFault().error().kind,
            ErrorKind::Index);
}

TEST_F(GpuTest, ThreadsKeepTheirOwnParameters) {
  kernel = gpu.load(image).value();
  std::atomic<int> matched = 0;
  mock::state().onLaunch = [&](const mock::Launch &launch) {
    std::this_thread::yield();
    matched += launch.words[0] == launch.blocks;
  };
  auto work = [&](std::int64_t points) {
    for (int i = 0; i < 100; ++i)
      EXPECT_TRUE(
          Gpu::Queue(gpu, nullptr).launch({kernel, points, {points}}, nullptr));
  };
  {
    std::jthread first(work, 1), second(work, 2);
  }
  EXPECT_EQ(matched, 200);
}

TEST_F(GpuTest, TheAssemblersLogIsInTheError) {
  image.ptx = "nonsense";
  EXPECT_THAT(gpu.load(image).error().message, HasSubstr("fatal: no entry"));
}

TEST_F(GpuTest, FillsElementsOfEverySize) {
  Gpu::Queue queue(gpu, nullptr);
  auto filled = [&](int size, std::uint64_t bits) {
    std::array<std::uint64_t, 3> data{};
    EXPECT_TRUE(queue.fill(data.data(), 16 / size, size, bits));
    EXPECT_EQ(data[0], data[1]);
    EXPECT_EQ(data[2], 0U);
    return data[0];
  };
  EXPECT_EQ(filled(1, 0xFF12), 0x1212121212121212U);
  EXPECT_EQ(filled(2, 0x1234), 0x1234123412341234U);
  EXPECT_EQ(filled(4, -2), 0xFFFFFFFEFFFFFFFEU);
  EXPECT_EQ(filled(8, -1), ~0ULL);
  EXPECT_EQ(filled(8, 0x500000007), 0x500000007U);
}

TEST_F(GpuTest, MemoryIsReleasedWithItsLastOwner) {
  std::shared_ptr<void> memory = Gpu::Queue(gpu, nullptr).allocate(0).value();
  EXPECT_EQ(mock::state().liveAllocations, 1);
  memory.reset();
  EXPECT_EQ(mock::state().liveAllocations, 0);
}

} // namespace
