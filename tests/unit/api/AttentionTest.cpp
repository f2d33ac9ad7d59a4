// Python's tests cover what attention computes. These cover how C++ reaches it.

#include "api/Attention.h"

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
