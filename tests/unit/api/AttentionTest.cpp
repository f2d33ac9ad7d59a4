// Python's tests cover what attention computes. These cover how C++ reaches it.

#include "api/Attention.h"
#include "tests/unit/runtime/MockDriver.h"

#include <gmock/gmock.h>

using namespace attile;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

namespace {

/// With q = 0 and v[j] = j + 1, an output is the mean of the positions seen.
class AttentionTest : public testing::Test {
protected:
  static Tensor column(float *data, std::int64_t tokens) {
    return {data, DType::F32, {1, tokens, 1, 1}};
  }
  static auto isNear(const std::vector<float> &values) {
    return Pointwise(FloatNear(1e-5), values);
  }
  static std::vector<float> valuesOf(const Tensor &tensor) {
    auto *data = static_cast<float *>(tensor.data);
    return {data, data + tensor.elements()};
  }
  std::vector<float> attend(const AttentionOptions &options) const {
    return valuesOf(attention(q, k, v, options).tensor("out"));
  }

  std::array<float, 4> zeros{}, positions{1, 2, 3, 4};
  Tensor q = column(zeros.data(), 2), k = column(zeros.data(), 4),
         v = column(positions.data(), 4);
};

TEST_F(AttentionTest, TakesNamedOptions) {
  std::int32_t three = 3;
  EXPECT_THAT(attend({}), isNear({2.5, 2.5}));
  EXPECT_THAT(attend({.causal = true}), isNear({2, 2.5}));
  EXPECT_THAT(attend({.causal = true, .offset = 0}), isNear({1, 1.5}));
  EXPECT_THAT(attend({.window = Window{.left = 1}}), isNear({3, 3.5}));
  EXPECT_THAT(attend({.kvLengths = Tensor(&three, DType::I32, {1})}),
              isNear({2, 2}));
  EXPECT_THAT(
      attend({.sinks = Tensor(zeros.data(), DType::F32, {1}), .splits = 2}),
      isNear({2, 2}));
  Function below = Function::parse({"keep", "lambda b, h, i, j, n: j < n"}, {});
  EXPECT_THAT(attend({.keep = below, .keepArgs = Tuple{2}}),
              isNear({1.5, 1.5}));
  EXPECT_THAT([&] { attend({.softcap = -1}); },
              ThrowsMessage<Error>(HasSubstr("softcap is -1")));
}

TEST_F(AttentionTest, TheBackwardPassFillsTheCallersMemory) {
  AttentionOptions options{.bias = Tensor(zeros.data(), DType::F32, {4})};
  Results forward = attention(q, k, v, options);
  AttentionUpstream upstream{.out = forward.tensor("out"),
                             .lse = forward.tensor("lse"),
                             .lseRest = forward.tensor("lse_rest"),
                             .dout = column(positions.data(), 2),
                             .biasGrad = true};
  Results sizes =
      attentionBackward(q, k, v, upstream, options, {.shapesOnly = true});
  Tensor workspace = Tensor::empty(DType::I8, {sizes.workspaceBytes});
  CallOptions call{.workspace = workspace.data};
  for (const auto &[name, spec] : sizes.tensors)
    call.results.push_back(Tensor::empty(
        spec.dtype, {spec.extents().begin(), spec.extents().end()}));
  call.allocate = [](const Tensor &) -> Tensor { throw std::bad_alloc(); };
  attentionBackward(q, k, v, upstream, options, call);

  ASSERT_EQ(call.results.size(), 4U);
  EXPECT_THAT(valuesOf(call.results[0]), ElementsAre(0, 0));
  EXPECT_THAT(valuesOf(call.results[2]), isNear({0.75, 0.75, 0.75, 0.75}));
  EXPECT_THAT(valuesOf(call.results[3]),
              isNear({-1.125, -0.375, 0.375, 1.125}));
}

/// Before any test opens the GPU. With few, blocks must draw their work.
[[maybe_unused]] const int processors = mock::state().processors = 2;

/// The same probe in the simulator, with a length for each sequence.
class StreamsTest : public testing::Test {
protected:
  static constexpr int Batch = 5, Keys = 8, Queries = 40, Dim = 8;
  using Lengths = std::array<std::int32_t, Batch>;

  StreamsTest() {
    setenv("ATTILE_CACHE_DIR", "", 1);
    driver.simulating = true;
    std::fill_n(static_cast<float *>(q.data), q.elements(), 0);
    for (int i = 0; i < v.elements(); ++i)
      static_cast<float *>(v.data)[i] = i / Dim % Keys + 1;
  }
  ~StreamsTest() override {
    driver.simulating = driver.capturing = false;
    driver.mostAllocations = INT_MAX;
    driver.graph.clear();
  }

  Tensor attend(void *stream) const {
    return attention(q, v, v, {.kvLengths = lengths, .tf32 = true},
                     {.stream = stream})
        .tensor("out");
  }
  std::pair<Tensor, std::vector<std::function<int()>>> capture(void *stream) {
    driver.capturing = true;
    Tensor out = attend(stream);
    driver.capturing = false;
    return {out, std::exchange(driver.graph, {})};
  }
  void setLengths(Lengths values) const {
    *static_cast<Lengths *>(lengths.data) = values;
  }
  static void expectLengths(const Tensor &out, Lengths values) {
    for (int i = 0; i < out.elements(); ++i)
      ASSERT_NEAR(static_cast<float *>(out.data)[i],
                  (values[i / (Queries * Dim)] + 1) / 2.0, 1e-3)
          << i;
  }

  mock::State &driver = mock::state();
  Tensor q = Tensor::empty(DType::F32, {Batch, Queries, 1, Dim}, {0}),
         v = Tensor::empty(DType::F32, {Batch, Keys, 1, Dim}, {0}),
         lengths = Tensor::empty(DType::I32, {Batch}, {0});
  int first = 0, second = 0;
};

TEST_F(StreamsTest, AGraphReplaysWithNewLengths) {
  auto [out, graph] = capture(&first);
  for (Lengths values : {Lengths{8, 1, 2, 3, 4}, Lengths{5, 6, 7, 8, 1}}) {
    setLengths(values);
    for (const auto &work : graph)
      ASSERT_EQ(work(), 0);
    expectLengths(out, values);
  }
}

TEST_F(StreamsTest, CallsThatOverlapShareNoCounter) {
  setLengths({8, 1, 2, 3, 4});
  auto [one, early] = capture(&first);
  auto [other, late] = capture(&second);
  ASSERT_EQ(early.size(), late.size());
  // Both counters are cleared before either kernel starts.
  for (std::size_t i = 0; i < early.size(); ++i)
    ASSERT_EQ(early[i]() | late[i](), 0);
  expectLengths(one, {8, 1, 2, 3, 4});
  expectLengths(other, {8, 1, 2, 3, 4});
}

TEST_F(StreamsTest, ExhaustedMemoryLeaksNothingAndPasses) {
  setLengths({8, 1, 2, 3, 4});
  int before = driver.liveAllocations;
  // The output and the log-sum-exp.
  for (int room = 0; room < 2; ++room) {
    driver.mostAllocations = before + room;
    EXPECT_THAT(
        [&] { attend(&first); },
        ThrowsMessage<Error>(HasSubstr("bytes of GPU memory: out of memory")));
    EXPECT_EQ(driver.liveAllocations, before);
  }
  driver.mostAllocations = before + 2;
  // The first call leaves the stream's counter ready for the second.
  for (int call = 0; call < 2; ++call)
    expectLengths(attend(&first), {8, 1, 2, 3, 4});
}

TEST(Prefix, IsTheStartOfTheLastAxis) {
  float data = 0;
  Tensor whole(&data, DType::F32, {4, 8}), part = whole;
  part.shape[1] = 5;
  EXPECT_TRUE(isPrefix(part, whole));
  EXPECT_FALSE(isPrefix(whole, part));
  EXPECT_FALSE(isPrefix(Tensor(&data, DType::F32, {4, 5}), whole));
  EXPECT_FALSE(isPrefix(Tensor(&data, DType::F32, {3, 8}), whole));
}

} // namespace
