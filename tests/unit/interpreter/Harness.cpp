#include "tests/unit/interpreter/Harness.h"

#include "dialect/Sched.h"

#include "mlir/Parser/Parser.h"

#include <hwy/targets.h>
#include <omp.h>

#include <random>
#include <set>

using namespace mlir;

namespace attile::test {

static const llvm::fltSemantics *semanticsOf(DType dtype) {
  switch (dtype) {
  case DType::F8E4M3:
    return &APFloat::Float8E4M3FN();
  case DType::F8E5M2:
    return &APFloat::Float8E5M2();
  case DType::F16:
    return &APFloat::IEEEhalf();
  case DType::BF16:
    return &APFloat::BFloat();
  case DType::F32:
    return &APFloat::IEEEsingle();
  default:
    return nullptr;
  }
}

Array::Array(DType dtype, std::vector<int64_t> shape,
             const std::vector<double> &values)
    : layout{nullptr, dtype, static_cast<int>(shape.size())} {
  int64_t count = 1;
  for (int axis = layout.rank - 1; axis >= 0; count *= shape[axis--]) {
    layout.shape[axis] = shape[axis];
    layout.strides[axis] = count;
  }
  bytes.resize(count * sizeOf(dtype));
  for (size_t i = 0; i < values.size(); ++i)
    set(i, values[i]);
}

Array Array::random(DType dtype, std::vector<int64_t> shape, unsigned seed) {
  Array array(dtype, std::move(shape));
  std::mt19937 generator(seed);
  std::normal_distribution<double> normal(0, semanticsOf(dtype) ? 1 : 20);
  for (size_t i = 0; i < array.size(); ++i)
    array.set(i, normal(generator));
  return array;
}

Array Array::counting(DType dtype, std::vector<int64_t> shape) {
  Array array(dtype, std::move(shape));
  for (size_t i = 0; i < array.size(); ++i)
    array.set(i, i);
  return array;
}

uint64_t Array::bits(size_t i) const {
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[i * sizeOf(layout.dtype)], sizeOf(layout.dtype));
  return bits;
}

void Array::setBits(size_t i, uint64_t bits) {
  if (layout.dtype == DType::Bool)
    bits &= 1;
  std::memcpy(&bytes[i * sizeOf(layout.dtype)], &bits, sizeOf(layout.dtype));
}

double Array::operator[](size_t i) const {
  APInt raw(8 * sizeOf(layout.dtype), bits(i));
  const llvm::fltSemantics *semantics = semanticsOf(layout.dtype);
  return semantics ? APFloat(*semantics, raw).convertToDouble()
                   : static_cast<double>(raw.getSExtValue());
}

void Array::set(size_t i, double value) {
  const llvm::fltSemantics *semantics = semanticsOf(layout.dtype);
  if (!semantics)
    return setBits(i, static_cast<int64_t>(value));
  APFloat number(value);
  bool isInexact = false;
  number.convert(*semantics, APFloat::rmNearestTiesToEven, &isInexact);
  setBits(i, number.bitcastToAPInt().getZExtValue());
}

std::vector<double> Array::values() const {
  std::vector<double> all(size());
  for (size_t i = 0; i < all.size(); ++i)
    all[i] = (*this)[i];
  return all;
}

TensorView Array::view() {
  layout.data = bytes.data();
  return layout;
}

std::string mlirNameOf(DType dtype) {
  return dtype == DType::Bool     ? "i1"
         : dtype == DType::F8E4M3 ? "f8E4M3FN"
         : dtype == DType::F8E5M2 ? "f8E5M2"
                                  : std::string(nameOf(dtype));
}

std::string fill(std::string text,
                 const std::map<std::string, std::string> &values) {
  // In reverse, so that a name comes before its prefixes.
  for (const auto &[name, value] : llvm::reverse(values))
    for (size_t at; (at = text.find("$" + name)) != std::string::npos;)
      text.replace(at, name.size() + 1, value);
  return text;
}

/// Defines the constants on the body's first line, so that no line moves.
static std::string withConstants(std::string text) {
  std::set<std::string> definitions;
  for (StringRef rest = text; !(rest = rest.split("%c").second).empty();) {
    StringRef name = rest.take_while(llvm::isAlnum), digits = name;
    bool isNegative = digits.consume_front("m");
    if (!digits.empty() && llvm::all_of(digits, llvm::isDigit))
      definitions.insert((" %c" + name + " = arith.constant " +
                          (isNegative ? "-" : "") + digits + " : i32")
                             .str());
  }
  return text.insert(text.find("{\n") + 1, llvm::join(definitions, ""));
}

static OwningOpRef<Operation *> parse(const std::string &text) {
  static MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<sched::SchedDialect>();
  return parseSourceString(withConstants(text), &context, "test.mlir");
}

Expected<std::shared_ptr<const interpreter::Program>>
decodeText(const std::string &text) {
  OwningOpRef<Operation *> launch = parse(text);
  if (!launch)
    return fail(ErrorKind::File, "the test's IR is not valid:\n" + text);
  return interpreter::decode(cast<tile::LaunchOp>(*launch));
}

Expected<> runText(const std::string &text,
                   const std::vector<Operand> &operands,
                   const interpreter::RunOptions &options) {
  return decodeText(text).and_then([&](const auto &program) {
    return interpreter::run(*program, operands, options);
  });
}

std::string outcomeOf(const Expected<> &result) {
  if (result)
    return "ok";
  const Failure &failure = result.error();
  return std::to_string(failure.where.empty() ? 0 : failure.where[0].line) +
         ": " + failure.message;
}

std::vector<std::optional<uint64_t>>
foldEach(const std::string &operation, const std::vector<DType> &types,
         const std::vector<Array> &operands, unsigned result) {
  // Loaded, because a launch takes no narrow floats.
  std::string parameters, loads;
  for (auto [i, dtype] : llvm::enumerate(types)) {
    std::map<std::string, std::string> names{{"I", std::to_string(i)},
                                             {"T", mlirNameOf(dtype)}};
    parameters +=
        (i == 0 ? "" : ", ") + fill("%v$I: !tile.view<1 x $T>", names);
    loads +=
        fill("%x$I = tile.load %v$I[%c0] : !tile.view<1 x $T> -> $T\n", names);
  }
  OwningOpRef<Operation *> launch = parse("tile.launch @f(" + parameters +
                                          ") {\n" + loads + operation + "\n}");
  Operation &op = launch->getRegion(0).front().back();

  std::vector<std::optional<uint64_t>> folded;
  for (size_t i = 0; i < operands[0].size(); ++i) {
    SmallVector<Attribute> given;
    for (auto [type, array] : llvm::zip(op.getOperandTypes(), operands)) {
      APInt bits(type.getIntOrFloatBitWidth(), array.bits(i));
      if (auto real = dyn_cast<FloatType>(type))
        given.push_back(
            FloatAttr::get(type, APFloat(real.getFloatSemantics(), bits)));
      else
        given.push_back(IntegerAttr::get(type, bits));
    }
    SmallVector<OpFoldResult> results;
    Attribute value;
    if (succeeded(op.fold(given, results)) && !results.empty()) {
      value = dyn_cast<Attribute>(results[result]);
      for (auto [operand, constant] : llvm::zip(op.getOperands(), given))
        if (results[result] == OpFoldResult(operand))
          value = constant;
    }
    if (auto real = dyn_cast_if_present<FloatAttr>(value))
      folded.emplace_back(real.getValue().bitcastToAPInt().getZExtValue());
    else if (auto integer = dyn_cast_if_present<IntegerAttr>(value))
      folded.emplace_back(integer.getValue().getZExtValue());
    else
      folded.emplace_back();
  }
  return folded;
}

void onEveryTarget(const std::function<void()> &test) {
  for (int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

void withThreads(int threads, const std::function<void()> &test) {
  SCOPED_TRACE(std::to_string(threads) + " threads");
  int before = omp_get_max_threads();
  omp_set_num_threads(threads);
  test();
  omp_set_num_threads(before);
}

} // namespace attile::test
