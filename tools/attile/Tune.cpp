// `attile tune`: tries each combination of constants, and then each option of
// the schedule on the best of them. A candidate counts only if `diff` finds its
// results to be those of the defaults.

#include "api/Tuning.h"
#include "runtime/Format.h"
#include "tools/attile/Commands.h"
#include "tools/attile/Runner.h"

#include <algorithm>

namespace attile::cli {
namespace {

/// The values to try for one parameter.
struct Axis {
  std::string name;
  Tuple values;
};

class Search {
public:
  Search(SavedCall call, const Options &options)
      : call(std::move(call)), options(options),
        device(parseDevice(options.device)),
        key(TuningKey::of(this->call.kernel, this->call.named(), device,
                          options.arch)) {}

  void run(const std::vector<Tuning> &candidates);

private:
  NamedValues argumentsFor(const Tuning &tuning) const {
    NamedValues all = call.arguments;
    all.insert(all.end(), tuning.constants.begin(), tuning.constants.end());
    return all;
  }
  std::string archFor(const Tuning &tuning) const {
    return tuning.arch.empty() ? options.arch : tuning.arch;
  }
  Runner runnerFor(const Tuning &tuning) const {
    return {{call.kernel, argumentsFor(tuning)},
            {.device = device, .arch = archFor(tuning), .plain = true}};
  }
  /// Makes `tuning` the best, if it is right and is faster.
  void consider(const Tuning &tuning);

  const SavedCall call;
  const Options &options;
  const Device device;
  const TuningKey key;
  NamedTensors expected;
  std::size_t tried = 0, total = 0;
  Tuning best;
  double bestSeconds = 0;
};

} // namespace

/// A candidate must be this much faster, which noise seldom makes it.
static constexpr double WorthwhileShare = 0.98;

static std::string textOf(const Tuning &tuning) {
  std::vector<std::string> words;
  words.reserve(tuning.constants.size() + 1);
  for (const auto &[name, value] : tuning.constants)
    words.push_back(name + "=" + wordFor(value));
  if (!tuning.arch.empty())
    words.push_back(tuning.arch);
  return words.empty() ? "the defaults" : text::join(words, " ");
}

void Search::consider(const Tuning &tuning) {
  text::print(stderr, "[{}/{}] {:<32} ", ++tried, total, textOf(tuning));
  try {
    Difference difference = attile::diff(
        {call.kernel, argumentsFor(tuning)},
        {.expected = expected, .device = device, .arch = archFor(tuning)});
    if (const std::optional<Finding> &finding = difference.finding)
      return text::print(stderr, "wrong: {}\n", finding->message);
    double seconds = runnerFor(tuning).time(options.seconds).median;
    text::print(stderr, "{:.4g} ms\n", 1e3 * seconds);
    if (seconds < WorthwhileShare * bestSeconds)
      best = tuning, bestSeconds = seconds;
  } catch (const Error &error) {
    text::print(stderr, "refused: {}\n", error.message());
  }
}

void Search::run(const std::vector<Tuning> &candidates) {
  std::vector<std::string_view> choices;
  if (device.isGpu())
    choices = {":cache=8", ":cache=128"};
  if (key.target == "sm_90a")
    choices.insert(choices.end(), {":slots=2", ":slots=3", ":rotate=0"});
  if (candidates.empty() && choices.empty())
    call.kernel.reject({}, ErrorKind::Value,
                       "there is nothing to tune: name a Const parameter and "
                       "its values, as in --try M=64,128");
  total = candidates.size() + choices.size();

  Runner defaults = runnerFor({});
  expected = defaults.run().tensors;
  bestSeconds = defaults.time(options.seconds).median;
  text::print(stderr, "{} on {}: {:.4g} ms\n", textOf(Tuning()), key.target,
              1e3 * bestSeconds);
  for (const Tuning &candidate : candidates)
    consider(candidate);
  for (std::string_view choice : choices)
    consider({best.constants,
              text::format("{}{}", best.arch.empty() ? key.target : best.arch,
                           choice)});

  // The fastest of many is likely to have been lucky, so it runs again.
  double before = bestSeconds, after = bestSeconds;
  if (!best.constants.empty() || !best.arch.empty()) {
    before = defaults.time(options.seconds).median;
    after = runnerFor(best).time(options.seconds).median;
  }
  if (after >= WorthwhileShare * before)
    best = {}, after = before;
  std::string path = key.save(best);
  text::print("{}: {:.4g} ms, {:.2f} times as fast as the defaults\n"
              "saved in {}, for {} on {} with {}\n",
              textOf(best), 1e3 * after, before / after, path, key.kernel,
              key.target, key.arguments);
}

/// Those of `--try`; or else half, all and twice each integer default.
static std::vector<Axis> axesOf(const SavedCall &call, const Options &options) {
  auto isFree = [&](const Parameter &parameter) {
    return parameter.kind == Parameter::Kind::Const && parameter.defaultValue &&
           !std::ranges::contains(call.arguments, parameter.name,
                                  &NamedValues::value_type::first);
  };
  const std::vector<Parameter> &parameters = call.kernel.parameters();
  std::vector<Axis> axes;
  for (auto &[name, value] : parseArguments(call.kernel, {options.trials})) {
    auto parameter = std::ranges::find(parameters, name, &Parameter::name);
    if (parameter == parameters.end() || !isFree(*parameter) ||
        std::ranges::contains(axes, name, &Axis::name))
      call.kernel.reject(
          name, ErrorKind::Type,
          text::format("--try takes a Const parameter that has a default and "
                       "is given no other value, not '{}'",
                       name));
    const auto *listed = std::get_if<Tuple>(&value);
    axes.push_back({name, listed ? *listed : Tuple{value}});
  }
  for (const Parameter &parameter : parameters)
    if (options.trials.empty() && isFree(parameter))
      if (const auto *size =
              std::get_if<std::int64_t>(&*parameter.defaultValue);
          size && *size > 1 && *size < INT32_MAX)
        axes.push_back({parameter.name, {*size / 2, *size, *size * 2}});
  return axes;
}

static std::vector<Tuning> combinationsOf(const std::vector<Axis> &axes) {
  constexpr std::size_t Most = 4096;
  std::vector<Tuning> all(axes.empty() ? 0 : 1);
  for (const Axis &axis : axes) {
    if (all.size() * axis.values.size() > Most)
      throw Error(
          ErrorKind::Value,
          text::format(
              "there are more than {} combinations; choose fewer with --try",
              Most));
    std::vector<Tuning> longer;
    for (const Tuning &shorter : all)
      for (const Value &value : axis.values)
        longer.emplace_back(shorter).constants.emplace_back(axis.name, value);
    all = std::move(longer);
  }
  return all;
}

void tune(const Options &options) {
  if (!options.arch.empty() && !parseDevice(options.device).isGpu())
    throw Error(
        ErrorKind::Value,
        "only a GPU can time its own code, so --arch needs --device cuda");
  SavedCall call = loadCall(options);
  // A saved call spells out every default.
  for (const Parameter &parameter : call.kernel.parameters())
    std::erase_if(call.arguments, [&](const auto &argument) {
      const auto &[name, value] = argument;
      return name == parameter.name && isDefault(parameter, value) &&
             std::ranges::none_of(
                 options.arguments.words, [&](const std::string &word) {
                   return word.starts_with(parameter.name + "=");
                 });
    });
  std::vector<Tuning> candidates = combinationsOf(axesOf(call, options));
  requireRecordable({});
  std::ranges::for_each(candidates, requireRecordable);
  Search(std::move(call), options).run(candidates);
}

} // namespace attile::cli
