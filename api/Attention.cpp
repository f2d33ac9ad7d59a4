#include "api/Attention.h"

namespace attile {

template <typename T>
static void add(Arguments &arguments, std::string_view name,
                const std::optional<T> &value) {
  if (value)
    arguments.named.emplace_back(name, *value);
}

static void add(Arguments &arguments, std::string_view name,
                const Value &value) {
  if (!std::holds_alternative<None>(value))
    arguments.named.emplace_back(name, value);
}

/// The options that both passes take.
static Arguments withOptions(Arguments all, const AttentionOptions &options) {
  add(all, "layout", options.layout);
  add(all, "scale", options.scale);
  add(all, "causal", options.causal);
  if (const std::optional<Window> &window = options.window)
    add(all, "window", Tuple{window->left, window->right});
  add(all, "offset", options.offset);
  add(all, "q_lengths", options.qLengths);
  add(all, "kv_lengths", options.kvLengths);
  add(all, "cu_seqlens_q", options.cuSeqlensQ);
  add(all, "cu_seqlens_kv", options.cuSeqlensKv);
  add(all, "page_table", options.pageTable);
  add(all, "key_ranges", options.keyRanges);
  add(all, "q_segments", options.qSegments);
  add(all, "kv_segments", options.kvSegments);
  add(all, "mask", options.mask);
  add(all, "keep", options.keep);
  add(all, "keep_args", options.keepArgs);
  add(all, "bias", options.bias);
  add(all, "bias_at", options.biasAt);
  add(all, "softcap", options.softcap);
  add(all, "alibi_slopes", options.alibiSlopes);
  add(all, "sinks", options.sinks);
  add(all, "score", options.score);
  add(all, "score_args", options.scoreArgs);
  add(all, "dropout", options.dropout);
  add(all, "seed", options.seed);
  add(all, "batch_ids", options.batchIds);
  add(all, "head_ids", options.headIds);
  add(all, "q_scale", options.qScale);
  add(all, "k_scale", options.kScale);
  add(all, "v_scale", options.vScale);
  add(all, "deterministic", options.deterministic);
  add(all, "tf32", options.tf32);
  add(all, "tile", options.tile);
  return all;
}

Results attention(const Tensor &q, const Tensor &k, const Tensor &v,
                  const AttentionOptions &options, const CallOptions &call) {
  static const Kernel forward = library("attention").kernel("forward");
  Arguments all = withOptions({{q, k, v}}, options);
  add(all, "splits", options.splits);
  add(all, "out_dtype", options.outDtype);
  add(all, "v_in_k", isPrefix(v, k));
  return forward(all, call);
}

Results attentionBackward(const Tensor &q, const Tensor &k, const Tensor &v,
                          const AttentionUpstream &upstream,
                          const AttentionOptions &options,
                          const CallOptions &call) {
  static const Kernel backward = library("attention").kernel("backward");
  Arguments all =
      withOptions({{q, k, v, upstream.out, upstream.lse, upstream.lseRest,
                    upstream.dout, upstream.dlse}},
                  options);
  add(all, "bias_grad", upstream.biasGrad);
  add(all, "sinks_grad", upstream.sinksGrad);
  add(all, "score_grads", upstream.scoreGrads);
  return backward(all, call);
}

} // namespace attile
