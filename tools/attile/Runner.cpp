#include "tools/attile/Runner.h"

#include "runtime/Format.h"
#include "tools/attile/Elements.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <thread>

namespace attile::cli {

Runner::Runner(SavedCall call, CallOptions options)
    : given(std::move(call)), placed(given.copiedTo(options.device)),
      options(std::move(options)) {
  for (auto [i, argument] : std::views::enumerate(given.arguments))
    for (const Parameter &parameter : given.kernel.parameters())
      if (parameter.name == argument.first &&
          parameter.kind == Parameter::Kind::InOut &&
          !std::holds_alternative<None>(argument.second))
        mutated.push_back(i);
}

Arguments Runner::freshArguments() {
  if (!mutated.empty() && std::exchange(hasRun, true))
    placed = given.copiedTo(options.device);
  return placed.named();
}

Runner::Outcome Runner::run() {
  Results results = given.kernel(freshArguments(), options);
  synchronize();

  NamedTensors outputs;
  auto has = [&](std::string_view name) {
    return std::ranges::contains(outputs, name,
                                 &NamedTensors::value_type::first);
  };
  for (const auto &[name, tensor] : results.tensors)
    outputs.emplace_back(name.empty() || has(name)
                             ? text::format("result{}", outputs.size())
                             : name,
                         tensor.to({}));
  for (std::size_t i : mutated)
    if (const auto &[name, value] = placed.arguments[i];
        std::holds_alternative<Tensor>(value) && !has(name))
      outputs.emplace_back(name, std::get<Tensor>(value).to({}));
  return {results.value, outputs};
}

Runner::Times Runner::time(double seconds) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  // Every call gets the memory that the first one asked for.
  std::vector<Tensor> memory;
  std::size_t used = 0;
  CallOptions how = options;
  how.allocate = [&](const Tensor &layout) {
    if (used == memory.size())
      memory.push_back(
          Tensor::empty(layout.dtype, shapeOf(layout), layout.device));
    return memory[used++];
  };
  auto secondsEach = [&](int calls) {
    Arguments arguments = freshArguments();
    Clock::time_point start = Clock::now();
    for (int i = 0; i < calls; ++i) {
      used = 0;
      given.kernel(arguments, how);
    }
    synchronize();
    return Seconds(Clock::now() - start).count() / calls;
  };

  // Calls come in bursts, between which a GPU rests: a hot one slows its clock.
  constexpr double Burst = 0.01;
  double first = secondsEach(1);
  int calls = mutated.empty() ? 1 + Burst / secondsEach(1) : 1;
  std::vector<double> rounds;
  for (auto end = Clock::now() + Seconds(seconds);
       rounds.size() < 3 || Clock::now() < end;) {
    if (how.device.isGpu())
      std::this_thread::sleep_for(Seconds(5 * Burst));
    rounds.push_back(secondsEach(calls));
  }
  std::ranges::sort(rounds);
  return {first, rounds[rounds.size() / 2], rounds.front(),
          rounds.size() * calls};
}

} // namespace attile::cli
