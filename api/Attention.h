// Attention from C++. docs/attention.md gives the meaning of each option, and
// kernels/attention.tile does all the checking, choosing and computing.
//
//   Results forward = attention(q, k, v, {.causal = true}, {.stream = stream});
//   Tensor out = forward.tensor("out");

#ifndef ATTILE_API_ATTENTION_H
#define ATTILE_API_ATTENTION_H

#include "api/Attile.h"

namespace attile {

/// How many keys a query sees on each side of its diagonal. Absent is all.
struct Window {
  std::optional<std::int64_t> left, right;
};

/// What is left empty keeps its default.
struct AttentionOptions {
  std::optional<std::string> layout;
  std::optional<double> scale;
  std::optional<bool> causal;
  std::optional<Window> window;
  /// An integer or a tensor.
  Value offset;

  std::optional<Tensor> qLengths, kvLengths, cuSeqlensQ, cuSeqlensKv, pageTable;
  std::optional<Tensor> keyRanges, qSegments, kvSegments, mask;
  std::optional<Function> keep;
  std::optional<Tuple> keepArgs;

  std::optional<Tensor> bias;
  std::optional<std::string> biasAt;
  std::optional<double> softcap;
  std::optional<Tensor> alibiSlopes, sinks;
  std::optional<Function> score;
  std::optional<Tuple> scoreArgs;

  std::optional<double> dropout;
  /// An integer or a tensor.
  Value seed;
  std::optional<Tensor> batchIds, headIds;
  /// Each a number or a tensor.
  Value qScale, kScale, vScale;

  std::optional<bool> deterministic, tf32;
  /// Two integers.
  std::optional<Tuple> tile;
  /// For the forward pass alone.
  std::optional<std::int64_t> splits;
  std::optional<DType> outDtype;
};

/// What the backward pass needs besides the forward pass's arguments.
struct AttentionUpstream {
  /// The forward pass's results. It has a third only with a bias or a score.
  Tensor out, lse;
  std::optional<Tensor> lseRest;
  Tensor dout;
  std::optional<Tensor> dlse;
  /// Which further gradients to compute; for `scoreArgs`, a bool for each.
  std::optional<bool> biasGrad, sinksGrad;
  std::optional<Tuple> scoreGrads;
};

/// Returns the tuple (out, lse, lse_rest).
ATTILE_API Results attention(const Tensor &q, const Tensor &k, const Tensor &v,
                             const AttentionOptions &options = {},
                             const CallOptions &call = {});

/// Returns the tuple (dq, dk, dv, dbias, dsinks, a tuple for `scoreArgs`).
ATTILE_API Results attentionBackward(const Tensor &q, const Tensor &k,
                                     const Tensor &v,
                                     const AttentionUpstream &upstream,
                                     const AttentionOptions &options = {},
                                     const CallOptions &call = {});

} // namespace attile

#endif // ATTILE_API_ATTENTION_H
