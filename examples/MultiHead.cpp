// Multi-head attention as FlexFlow asks cuDNN for it: f32, a scale of 1,
// projections of independent sizes, a length for each sample, a range of keys
// for each row, and weight gradients that are added to a buffer.
//
//   multi-head [cuda]
//
// It checks the output against loops in double precision, and each gradient
// against their finite differences.

#include "api/Attile.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

using attile::DType;
using attile::Tensor;
using Doubles = std::vector<double>;

constexpr int Batch = 2, Queries = 12, Keys = 20, Heads = 3;
constexpr int QkSize = 8, VSize = 6, Outputs = 10;
constexpr std::array Features{14, 9, 11};

static std::array<std::int32_t, Batch> qLengths{12, 7}, kvLengths{20, 15};
static std::array<std::array<std::int32_t, 2>, Queries> keyRanges;

static Doubles valuesOf(const Tensor &tensor) {
  Tensor near = tensor.to({});
  auto *data = static_cast<const float *>(near.data);
  return {data, data + near.elements()};
}

/// `x` times the transpose of `weight`, whose rows have `inputs` elements.
static Doubles project(const Doubles &x, const Doubles &weight, int inputs) {
  Doubles y;
  for (auto row = x.begin(); row != x.end(); row += inputs)
    for (auto output = weight.begin(); output != weight.end(); output += inputs)
      y.push_back(std::inner_product(row, row + inputs, output, 0.0));
  return y;
}

/// `in` holds the query, the key, the value, and the four weights.
static Doubles reference(const std::vector<Doubles> &in) {
  Doubles q = project(in[0], in[3], Features[0]);
  Doubles k = project(in[1], in[4], Features[1]);
  Doubles v = project(in[2], in[5], Features[2]);
  Doubles out(Batch * Queries * Heads * VSize);
  for (int row = 0; row < Batch * Queries * Heads; ++row) {
    int b = row / Heads / Queries, i = row / Heads % Queries, h = row % Heads;
    int stop = i < qLengths[b] ? std::min(keyRanges[i][1], kvLengths[b]) : 0;
    double total = 0;
    for (int j = keyRanges[i][0]; j < stop; ++j) {
      int key = (b * Keys + j) * Heads + h;
      const double *query = &q[row * QkSize];
      double weight = std::exp(
          std::inner_product(query, query + QkSize, &k[key * QkSize], 0.0));
      total += weight;
      for (int d = 0; d < VSize; ++d)
        out[row * VSize + d] +=
            (v[key * VSize + d] - out[row * VSize + d]) * weight / total;
    }
  }
  return project(out, in[6], Heads * VSize);
}

/// The gradient of `dy` times the output by `in[which]`, plus `before`.
static Doubles differences(std::vector<Doubles> in, int which,
                           const Doubles &dy, Doubles before) {
  constexpr double Step = 1e-5;
  auto loss = [&](std::size_t i, double value) {
    in[which][i] = value;
    return std::inner_product(dy.begin(), dy.end(), reference(in).begin(), 0.0);
  };
  before.resize(in[which].size());
  for (std::size_t i = 0; i < before.size(); ++i) {
    double value = in[which][i];
    before[i] += (loss(i, value + Step) - loss(i, value - Step)) / (2 * Step);
    in[which][i] = value;
  }
  return before;
}

static bool check(const char *name, const Tensor &actual,
                  const Doubles &truth) {
  Doubles values = valuesOf(actual);
  double largest = 0;
  for (double value : truth)
    largest = std::max(largest, std::abs(value));
  bool good = std::ranges::equal(values, truth, [&](double a, double b) {
    return std::abs(a - b) <= 1e-5 * largest;
  });
  std::printf("%-7s %s\n", name, good ? "ok" : "WRONG");
  return good;
}

static bool run(attile::Device device) {
  std::mt19937 bits(0);
  auto random = [&](const std::vector<std::int64_t> &shape) {
    Tensor tensor = Tensor::empty(DType::F32, shape);
    std::generate_n(static_cast<float *>(tensor.data), tensor.elements(), [&] {
      return std::normal_distribution<float>(0, 0.5)(bits);
    });
    return tensor.to(device);
  };
  for (int i = 0; i < Queries; ++i)
    keyRanges[i] = {i / 2, i + 6};
  std::array inputs{random({Batch, Queries, Features[0]}),
                    random({Batch, Keys, Features[1]}),
                    random({Batch, Keys, Features[2]}),
                    random({Heads * QkSize, Features[0]}),
                    random({Heads * QkSize, Features[1]}),
                    random({Heads * VSize, Features[2]}),
                    random({Outputs, Heads * VSize})};
  attile::Arguments arguments{
      {inputs.begin(), inputs.end()},
      {{"heads", Heads},
       {"scale", 1.0},
       {"q_lengths", Tensor(&qLengths, DType::I32, {Batch}).to(device)},
       {"kv_lengths", Tensor(&kvLengths, DType::I32, {Batch}).to(device)},
       {"key_ranges",
        Tensor(&keyRanges, DType::I32, {Queries, 2}).to(device)}}};

  attile::Module module = attile::library("multi_head");
  attile::Results forward = module.kernel("forward")(arguments);

  // The backward pass takes the same arguments, what the forward pass saved,
  // the output's gradient, and the buffers.
  for (const char *name : {"q", "k", "v", "out", "lse"})
    arguments.named.emplace_back(name, forward.tensor(name));
  Tensor dy = random({Batch, Queries, Outputs});
  arguments.named.emplace_back("dy", dy);
  constexpr std::array Names{"dquery", "dkey", "dvalue", "dwq",
                             "dwk",    "dwv",  "dwo"};
  std::array<Tensor, Names.size()> gradients;
  std::array<Doubles, Names.size()> before;
  for (int i = 3; i < 7; ++i) {
    gradients[i] = random({inputs[i].shape[0], inputs[i].shape[1]});
    before[i] = valuesOf(gradients[i]);
    arguments.named.emplace_back(Names[i], gradients[i]);
  }
  attile::Results backward = module.kernel("backward")(arguments);
  attile::synchronize();

  std::vector<Doubles> in(inputs.size());
  std::ranges::transform(inputs, in.begin(), valuesOf);
  bool passed = check("y", forward.tensor("y"), reference(in));
  for (int i = 0; i < 7; ++i)
    passed &= check(Names[i], i < 3 ? backward.tensor(Names[i]) : gradients[i],
                    differences(in, i, valuesOf(dy), before[i]));
  return passed;
}

int main(int argc, char **argv) {
  try {
    bool onGpu = argc > 1 && std::string_view(argv[1]) == "cuda";
    return run({onGpu ? 0 : -1}) ? 0 : 1;
  } catch (const attile::Error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
