// A compiled library's package: decodes it, evaluates its launch plans, and
// builds each launch's parameter.

#include "runtime/Buffers.h"
#include "runtime/Package.h"
#include "runtime/Parameters.h"
#include "tests/fuzz/Fuzzer.h"

#include <algorithm>

using namespace attile;

static Operand operandFor(const Package &package,
                          const Package::Variant &variant,
                          const Package::Input &input) {
  using Kind = Package::Field::Kind;
  if (!input.field)
    return input.integer ? Operand(*input.integer) : Operand(input.real);
  if (Kind kind = package.fields[*input.field].kind; kind > Kind::Result)
    return kind == Kind::Int ? Operand(std::int64_t{5}) : Operand(0.5);
  TensorView view{reinterpret_cast<void *>(1 << 20),
                  DType::F32,
                  0,
                  {40, 16, 1, 1, 1, 1, 1, 1},
                  {16, 1}};
  for (const Package::Demand &demand : variant.demands)
    if (demand.field == input.field && demand.dtype) {
      view.dtype = *demand.dtype;
      view.rank = std::clamp(demand.rank, 0, MaxRank);
    }
  return view;
}

static void evaluate(const Package &package, const Package::Variant &variant) {
  std::vector<Operand> inputs, operands;
  for (const Package::Input &input : variant.inputs)
    inputs.push_back(operandFor(package, variant, input));
  Evaluation evaluation(variant.plan, inputs, {132});
  std::vector<TensorView> buffers;
  if (!evaluation.applies() ||
      !Workspace().layOut(variant.plan, evaluation, buffers))
    return;
  for (std::size_t i = 0; i < buffers.size(); ++i)
    if (std::optional<Operand> value = evaluation.fill(i)) {
      std::int64_t element = 0;
      (void)fill({&element, buffers[i].dtype}, *value, nullptr);
    }
  for (std::size_t i = 0; i < variant.launches.size(); ++i) {
    (void)evaluation.points(i);
    evaluation.operands(i, buffers, operands);
    for (const Package::Code &code : variant.launches[i]) {
      (void)code.runsOn(90, 227 << 10);
      for (std::uint32_t operand : code.aligned)
        (void)isAligned(std::get<TensorView>(operands[operand]));
      (void)packParameter(cuda::Driver::get().value(), code.image, operands,
                          {});
    }
  }
}

static void fuzz(std::string_view input) {
  // The runtime's entry points turn any exception into a message.
  try {
    if (Expected<Package> package = Package::decode(input))
      for (const Package::Variant &variant : package->variants)
        evaluate(*package, variant);
  } catch (const std::exception &) {
  }
}
