#include "api/Attile.h"
#include "tests/unit/runtime/MockDriver.h"

#include <gmock/gmock.h>

using namespace attile;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

namespace {

constexpr const char *Text = R"(
@kernel
def affine(x, factor: float = 2.0, N: Const = 8):
    ones = full(x.shape, 1.0, f32)
    y = empty(x.shape, f32)
    for part in grid(tiles(x.shape[0], N)):
        y[part] = x[part] * factor + ones[part]
    return y, x.shape[0]

@kernel
def add_to(total: InOut, x):
    for i in grid(x.shape[0]):
        assert x[i] >= 0, f"x is {x[i]}"
        total[i] = total[i] + x[i]
)";

class KernelTest : public testing::Test {
protected:
  KernelTest() { setenv("ATTILE_CACHE_DIR", "", 1); }
  ~KernelTest() override { mock::state().onLaunch = nullptr; }

  static std::vector<float> valuesOf(const Tensor &tensor) {
    Tensor near = tensor.to({});
    std::vector<float> values(near.shape[0]);
    for (std::int64_t i = 0; i < near.shape[0]; ++i)
      values[i] = static_cast<float *>(near.data)[i * near.strides[0]];
    return values;
  }

  Module module = Module::parse({"test.tile", Text});
  Kernel affine = module.kernel("affine"), addTo = module.kernel("add_to");
  std::array<float, 4> data{1, 2, 3, 4};
  Tensor x{data.data(), DType::F32, {4}};
  Device gpu{0};
};

TEST_F(KernelTest, TakesPositionalAndNamedArguments) {
  Results results = affine({{x}, {{"factor", 3}, {"N", 3}}});
  EXPECT_THAT(valuesOf(results.tensor("y")), ElementsAre(4, 7, 10, 13));
  EXPECT_EQ(std::get<std::int64_t>(std::get<Tuple>(results.value)[1]), 4);
  EXPECT_THAT(
      [&] { affine({{x}, {{"x", x}}}); },
      ThrowsMessage<Error>(HasSubstr("test.tile:3:12: error: affine() "
                                     "was given 'x' twice\ndef affine")));
}

TEST_F(KernelTest, TakesDLPack) {
  std::int64_t shape = 2, stride = -2;
  DLTensor view{data.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1},
                &shape,      &stride,     12};
  Tensor y = affine({{view}}).tensor();
  EXPECT_THAT(valuesOf(y.toDLPack()), ElementsAre(9, 5));
  EXPECT_EQ(Tensor(data.data(), DType::F32, {0}).toDLPack().data, nullptr);
  view.dtype.bits = 64;
  EXPECT_THAT([&] { affine({{view}}); },
              ThrowsMessage<Error>(HasSubstr("64 bits")));
}

TEST_F(KernelTest, TheCallerMayOwnAllMemory) {
  Results sizes =
      affine({{Tensor(nullptr, DType::F32, {4})}}, {.shapesOnly = true});
  EXPECT_THAT(sizes.tensor().extents(), ElementsAre(4));
  ASSERT_EQ(sizes.workspaceBytes, 256);

  alignas(256) std::array<std::byte, 256> workspace{};
  std::array<float, 8> memory{};
  Tensor y(memory.data(), DType::F32, {4});
  y.strides[0] = 2;
  CallOptions options{.results = {y}, .workspace = workspace.data()};
  options.allocate = [](const Tensor &) -> Tensor { throw std::bad_alloc(); };
  affine({{x}}, options);
  EXPECT_THAT(memory, ElementsAre(3, 0, 5, 0, 7, 0, 9, 0));

  options.results[0].shape[0] = 3;
  EXPECT_THAT(
      [&] { affine({{x}}, options); },
      ThrowsMessage<Error>(HasSubstr("'y' must be f32[4], not f32[3]")));
  options.results[0].device = {0};
  EXPECT_THAT([&] { affine({{x}}, options); },
              ThrowsMessage<Error>(HasSubstr("'y' must be on the CPU")));
}

TEST_F(KernelTest, AGpuLaunchesOnTheCallersStream) {
  int stream = 0;
  std::vector<mock::Launch> launches;
  mock::state().onLaunch = [&](const mock::Launch &launch) {
    launches.push_back(launch);
  };
  int before = mock::state().modulesLoaded;
  for (std::int64_t length : {20, 100, 0})
    affine({{Tensor::empty(DType::F32, {length}, gpu)}}, {.stream = &stream});
  ASSERT_EQ(launches.size(), 2U);
  EXPECT_EQ(launches[0].blocks, 3U);
  EXPECT_EQ(launches[1].blocks, 13U);
  EXPECT_EQ(launches[1].stream, &stream);
  EXPECT_EQ(mock::state().modulesLoaded, before + 1);
  EXPECT_EQ(mock::state().liveAllocations, 0);
}

TEST_F(KernelTest, TheInterpreterCopiesOverlappingTensorsFromAGpu) {
  Tensor whole = x.to(gpu), even = whole;
  even.shape[0] = even.strides[0] = 2;
  Tensor odd = even;
  odd.data = static_cast<float *>(whole.data) + 1;
  addTo({{even, odd}}, {.interpret = true});
  EXPECT_THAT(valuesOf(whole), ElementsAre(3, 2, 7, 4));
  EXPECT_THAT(valuesOf(affine({{odd}}, {.interpret = true}).tensor()),
              ElementsAre(5, 9));
}

TEST_F(KernelTest, TensorsShareADevice) {
  EXPECT_THAT([&] { addTo({{x, x.to(gpu)}}); },
              ThrowsMessage<Error>(
                  HasSubstr("'x' is on GPU 0, but 'total' is on the CPU")));
}

} // namespace
