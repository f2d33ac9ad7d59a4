// Finds or makes the specialisation that serves a call, and chooses where the
// call runs.

#include "api/Call.h"
#include "api/Locks.h"
#include "api/Records.h"
#include "api/debug/Inspection.h"
#include "runtime/Try.h"

#include <unordered_map>

namespace attile {

/// `processors()` when there is no GPU to ask: an H100's.
static constexpr int AssumedProcessors = 132;

static Expected<Placement> place(Device device, const CallOptions &options) {
  Placement placement;
  if (device.isGpu() || (options.offload && !options.interpret)) {
    ATTILE_ASSIGN(placement.gpu, Gpu::get(std::max(device.gpu, 0)));
    placement.interpreted = options.interpret;
  }
  if (options.blocks < 1)
    return fail(ErrorKind::Value, "a schedule needs at least one block");
  auto &[count, areGpu] = placement.processors = options.processors;
  areGpu |= !placement.interpreted || !options.arch.empty();
  if (count > 0)
    return placement;
  if (!placement.interpreted)
    count = placement.gpu->multiprocessors();
  else if (options.arch.empty() || options.check)
    count = interpreter::processors();
  else
    count = options.blocks;
  return placement;
}

class Kernel::State {
public:
  explicit State(Function kernel)
      : function(std::move(kernel)), records(function) {
    const frontend::Function &parsed = function.parsed();
    signature.name = parsed.name();
    signature.where = convert(parsed.location());
    for (const frontend::Parameter &parameter :
         orRaise(frontend::parametersOf(parsed), sourcesOf({}))) {
      Parameter &own = signature.parameters.emplace_back(Parameter{
          parameter.name, static_cast<Parameter::Kind>(parameter.kind)});
      if (parameter.defaultValue)
        own.defaultValue = convert(*parameter.defaultValue);
      signature.places.push_back(convert(parameter.location));
    }
  }

  std::vector<const frontend::Source *>
  sourcesOf(const Arguments &arguments) const {
    return attile::sourcesOf(function, arguments);
  }

  template <typename T>
  T orRaiseFor(const Arguments &arguments, Expected<T> result) const {
    if (!result)
      raise(std::move(result.error()), sourcesOf(arguments));
    return std::move(*result);
  }

  Expected<Results> call(const Kernel &kernel, const Arguments &arguments,
                         const CallOptions &options,
                         const debug::Settings &settings) {
    Binding binding;
    ATTILE_TRY(binding.bind(signature, arguments, options.device));
    ATTILE_ASSIGN(Placement placement, place(binding.device, options));
    if (!records.isEmpty() && !options.plain) [[unlikely]] {
      Binding tuned;
      CallOptions changed = options;
      if (std::optional<Call> call =
              prepareTuned(binding, placement, tuned, changed.arch))
        return run(kernel, tuned, *call, placement, changed, settings);
    }
    ATTILE_ASSIGN(Call call, prepare(binding, placement.processors));
    return run(kernel, binding, call, placement, options, settings);
  }

  Expected<Results> run(const Kernel &kernel, Binding &binding, Call &call,
                        const Placement &placement, const CallOptions &options,
                        const debug::Settings &settings) {
    if (options.shapesOnly)
      return call.shapes();
    if (options.check || options.debug || !settings.debug.empty() ||
        !settings.dump.empty() || call.specialization().hasBreakpoint() ||
        call.specialization().hasPrint()) [[unlikely]]
      return debug::inspect(kernel, call, placement, options, settings);
    ATTILE_TRY(call.run(placement.gpu, placement.interpreted, options));
    return call.results();
  }

  Expected<Compiled> compile(const Arguments &arguments, std::string_view arch,
                             Stage last) {
    Binding binding;
    ATTILE_TRY(binding.bind(signature, arguments, {}));
    Processors processors{AssumedProcessors, true};
    if (binding.device.isGpu()) {
      ATTILE_ASSIGN(Gpu * gpu, Gpu::get(binding.device.gpu));
      processors.count = gpu->multiprocessors();
    }
    // A library serves every size, and its GPUs share one host part.
    Binding tuned;
    std::string target(arch);
    if (last != Stage::Library)
      if (std::optional<Call> call =
              prepareTuned(binding, {.processors = processors}, tuned, target))
        return call->compile(target, last, sourcesOf(arguments));
    ATTILE_ASSIGN(Call call, prepare(binding, processors));
    return call.compile(arch, last, sourcesOf(arguments));
  }

  const Function function;
  Signature signature;

private:
  Expected<Call> prepare(Binding &binding, Processors processors) {
    ATTILE_ASSIGN(Call call, specialize(binding, processors));
    ATTILE_TRY(call.layOut());
    return call;
  }

  /// The call as a tuning record would have it, if one serves it. That call
  /// refers to `tuned`, and is for the new `arch`.
  std::optional<Call> prepareTuned(const Binding &given,
                                   const Placement &placement, Binding &tuned,
                                   std::string &arch) {
    const Tuning *tuning =
        records.find(signature, given,
                     placement.interpreted ? nullptr : placement.gpu, arch);
    if (!tuning)
      return std::nullopt;
    std::vector<const Value *> values = given.values;
    for (const auto &[name, value] : tuning->constants) {
      auto parameter =
          std::ranges::find(signature.parameters, name, &Parameter::name);
      if (parameter == signature.parameters.end() || !parameter->defaultValue)
        return std::nullopt;
      const Value *&own = values[parameter - signature.parameters.begin()];
      if (own != &*parameter->defaultValue &&
          !std::holds_alternative<None>(*own))
        return std::nullopt;
      own = &value;
    }
    // Constants that suit one size may be refused at another.
    Expected<Call> call =
        tuned.bind(signature, std::move(values), given.device).and_then([&] {
          return prepare(tuned, placement.processors);
        });
    if (!call)
      return std::nullopt;
    if (!tuning->arch.empty())
      arch = tuning->arch;
    return std::move(*call);
  }

  Expected<Call> specialize(Binding &binding, Processors processors) {
    {
      std::shared_lock lock(locks().tables);
      if (auto found = known.find(binding.key); found != known.end())
        for (const std::unique_ptr<Specialization> &code : found->second)
          if (Evaluation evaluation(code->plan(), binding.inputs, processors);
              evaluation.applies())
            return Call(binding, *code, std::move(evaluation));
    }

    ATTILE_ASSIGN(std::unique_ptr<Specialization> code,
                  Specialization::create(function.parsed(),
                                         binding.forFrontend(), processors));
    Evaluation evaluation(code->plan(), binding.inputs, processors);
    if (!evaluation.applies())
      return fail(ErrorKind::Source,
                  "the host part does not give the same values when it is "
                  "compiled and when it is run",
                  {signature.where});
    // Threads that race to here each add a copy, and later calls use the first.
    std::unique_lock lock(locks().tables);
    return Call(binding, *known[binding.key].emplace_back(std::move(code)),
                std::move(evaluation));
  }

  std::unordered_map<std::string, std::vector<std::unique_ptr<Specialization>>>
      known;
  const Records records;
};

Kernel::Kernel(Function function)
    : state(std::make_shared<State>(std::move(function))) {}

const Function &Kernel::function() const { return state->function; }

const std::vector<Parameter> &Kernel::parameters() const {
  return state->signature.parameters;
}

Results Kernel::operator()(const Arguments &arguments,
                           const CallOptions &options) const {
  auto settings = options.plain ? debug::Settings() : debug::Settings::read();
  auto isOn = debug::Settings::isOn;
  std::optional<CallOptions> changed;
  auto change = [&]() -> CallOptions & {
    return changed ? *changed : changed.emplace(options);
  };
  bool checks = options.check || isOn(settings.check);
  if (checks || isOn(settings.interpret)) [[unlikely]] {
    change().interpret = true;
    change().check = checks;
  }
  if (isOn(settings.offload)) [[unlikely]]
    change().offload = true;
  // Each may name a GPU, in place of 1.
  for (std::string_view arch :
       {changed && !changed->interpret ? settings.offload : "",
        settings.interpret, settings.check})
    if (isOn(arch) && arch != "1") [[unlikely]]
      change().arch = arch;
  return state->orRaiseFor(
      arguments,
      state->call(*this, arguments, changed ? *changed : options, settings));
}

Compiled Kernel::compile(const Arguments &arguments, const std::string &arch,
                         Stage last) const {
  return state->orRaiseFor(arguments, state->compile(arguments, arch, last));
}

void Kernel::reject(std::string_view parameter, ErrorKind kind,
                    std::string message) const {
  SourceLocation place = state->signature.where;
  for (std::size_t i = 0; i < parameters().size(); ++i)
    if (parameters()[i].name == parameter)
      place = state->signature.places[i];
  raise({kind, std::move(message), {place}}, state->sourcesOf({}));
}

const Tensor &Results::tensor(std::string_view name) const {
  for (const auto &[variable, tensor] : tensors)
    if (name.empty() || variable == name)
      return tensor;
  throw Error(ErrorKind::Value,
              "the kernel returned no tensor '" + std::string(name) + "'");
}

Interruptible::Interruptible(void (*check)())
    : outer(interpreter::exchangeCheck(check)) {}

Interruptible::~Interruptible() { interpreter::exchangeCheck(outer); }

void synchronize() { orRaise(Gpu::synchronizeAll()); }

std::string_view version() { return ATTILE_VERSION; }

} // namespace attile
