#include "interpreter/ProgramBuilder.h"

#include "dialect/Locations.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace attile::interpreter {

using Kind = RegisterType::Kind;

static std::optional<DType> dtypeOf(Type type) {
  constexpr std::array<std::pair<unsigned, DType>, 4> Integers{
      {{1, DType::Bool}, {8, DType::I8}, {32, DType::I32}, {64, DType::I64}}};
  for (auto [width, dtype] : Integers)
    if (type.isInteger(width))
      return dtype;
  return TypeSwitch<Type, std::optional<DType>>(type)
      .Case([](Float8E4M3FNType) { return DType::F8E4M3; })
      .Case([](Float8E5M2Type) { return DType::F8E5M2; })
      .Case([](Float16Type) { return DType::F16; })
      .Case([](BFloat16Type) { return DType::BF16; })
      .Case([](Float32Type) { return DType::F32; })
      .Default(std::nullopt);
}

void ProgramBuilder::refuse(const Twine &what) {
  if (!failure)
    failure =
        Failure{ErrorKind::Source, ("the interpreter cannot run " + what).str(),
                tile::placesOf<SourceLocation>(current->getLoc())};
}

RegisterType ProgramBuilder::describe(Value value) {
  RegisterType type;
  Type element = value.getType();
  auto shaped = [&](Kind kind, auto from) {
    type.kind = kind;
    type.shape = from.getShape().vec();
    element = from.getElementType();
  };
  if (auto tensor = dyn_cast<RankedTensorType>(element)) {
    shaped(Kind::Tile, tensor);
    if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
      type.constant = constant.getZExtValue();
    if (type.constant || value.getDefiningOp<tile::SplatOp>())
      type.pattern = RegisterType::Pattern::Uniform;
    else if (value.getDefiningOp<tile::BroadcastOp>())
      type.pattern = RegisterType::Pattern::Lines;
  } else if (auto window = dyn_cast<sched::WindowType>(element)) {
    shaped(Kind::Window, window);
  } else if (auto ring = dyn_cast<sched::RingType>(element)) {
    shaped(Kind::Window, ring);
  } else if (auto view = dyn_cast<tile::ViewType>(element)) {
    type.kind = Kind::View;
    type.shape.assign(view.getRank(), 1);
    type.view = static_cast<int>(program.views.size());
    element = view.getElementType();
    program.views.push_back(
        {static_cast<int>(tile::rootOf(value).getArgNumber()),
         !isa<BlockArgument>(value)});
  }
  int64_t count = llvm::product_of(type.shape);
  if (type.shape.size() > MaxRank || count < 1 || count > 1 << 28)
    refuse("a tile that is empty, or has more than 8 axes or 2^28 elements");
  else if (!type.shape.empty())
    type.rows = count / (type.columns = type.shape.back());
  if (!dtypeOf(element))
    refuse("an operation on this type");
  type.dtype = dtypeOf(element).value_or(DType::I32);
  return type;
}

Reg ProgramBuilder::allocate(const RegisterType &type) {
  program.types.push_back(type);
  program.scalars.push_back(0);
  return static_cast<Reg>(program.types.size() - 1);
}

Reg ProgramBuilder::define(Value value) {
  auto [entry, isNew] = regs.try_emplace(value);
  if (isNew)
    entry->second = allocate(describe(value));
  return entry->second;
}

void ProgramBuilder::share(ValueRange values, ValueRange holders) {
  for (auto [value, holder] : llvm::zip_equal(values, holders)) {
    Reg reg = define(holder);
    regs[value] = reg;
  }
}

Reg ProgramBuilder::in(Value value) {
  if (!value)
    return NoReg;
  for (Pending &chain : pending)
    if (chain.ops.contains(value.getDefiningOp()))
      finish(chain);
  return in(define(value));
}

Reg ProgramBuilder::out(Value value) {
  return value ? out(define(value)) : NoReg;
}

Regs ProgramBuilder::ins(ValueRange values) {
  Regs taken(values.size());
  for (auto [reg, value] : llvm::zip(taken, values))
    reg = in(value);
  return taken;
}

Regs ProgramBuilder::outs(ValueRange values) {
  Regs taken(values.size());
  for (auto [reg, value] : llvm::zip(taken, values))
    reg = out(value);
  return taken;
}

int ProgramBuilder::append(Operation operation, Regs read, Regs written,
                           Location location) {
  for (Regs *list : {&read, &written})
    std::erase_if(
        *list, [&](Reg reg) { return program.types[reg].kind != Kind::Tile; });
  program.code.push_back({std::move(operation),
                          std::move(read),
                          std::move(written),
                          {},
                          tile::placesOf<SourceLocation>(location)});
  return here() - 1;
}

int ProgramBuilder::emit(Operation operation) {
  return append(std::move(operation), std::exchange(reads, {}),
                std::exchange(writes, {}), current->getLoc());
}

/// The row of Elementwise.def for one result of an operation.
static std::optional<simd::Op> rowOf(OpResult result) {
  mlir::Operation *op = result.getOwner();
  Type element = getElementTypeOrSelf(result);
  std::string name = op->getName().getStringRef().str();
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    name += ":" + stringifyEnum(compare.getPredicate()).str();
  else if (auto compare = dyn_cast<arith::CmpFOp>(op))
    name += ":" + stringifyEnum(compare.getPredicate()).str();
  else if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    name += ":i" + std::to_string(element.getIntOrFloatBitWidth());
  else if (op->getNumResults() > 1)
    name += ":" + std::to_string(result.getResultNumber());
  std::optional<simd::Op> row = findElementwise(name);
  // These would show that a narrow type is computed in a wider lane.
  if (row && (op->getNumResults() > 1 || isa<arith::BitcastOp>(op)) &&
      getElementTypeOrSelf(op->getOperand(0)).getIntOrFloatBitWidth() < 32)
    return std::nullopt;
  return row;
}

void ProgramBuilder::keepApart(tile::LaunchOp launch, Apart which) {
  apart = which;
  if (apart == Apart::None)
    return;
  auto add = [&](ValueRange values) {
    for (Value value : values)
      if (getElementTypeOrSelf(value).isInteger())
        indexing.insert(value);
  };
  launch.walk([&](mlir::Operation *op) {
    if (isa<tile::LoadOp, tile::GatherOp, tile::SliceOp>(op))
      add(op->getOperands());
    else if (isa<tile::StoreOp, tile::ScatterOp>(op))
      add(op->getOperands().drop_front());
  });
  // NOLINTNEXTLINE(modernize-loop-convert): it grows.
  for (size_t next = 0; next < indexing.size(); ++next) {
    Value value = indexing[next];
    mlir::Operation *op = value.getDefiningOp();
    if (!op)
      op = value.getParentBlock()->getParentOp();
    // A hash wraps on purpose, and then keeps some of its bits.
    if (isa<arith::AndIOp, arith::XOrIOp, arith::CmpIOp, tile::LaunchOp,
            tile::GridOp>(op))
      continue;
    add(op->getOperands());
    for (mlir::Region &region : op->getRegions())
      for (Block &block : region)
        add(block.getTerminator()->getOperands());
  }
}

static bool mayWrap(mlir::Operation *op) {
  return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp,
             arith::TruncIOp>(op) &&
         !cast<arith::ArithIntegerOverflowFlagsInterface>(op).hasNoSignedWrap();
}

static bool mayOverflowNarrow(mlir::Operation *op) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  if (isa<arith::FPToSIOp>(op))
    return type.isInteger(8);
  return isa<FloatType>(type) && !type.isF32() && !type.isBF16() &&
         !isa<arith::SelectOp, arith::BitcastOp, arith::ExtFOp>(op);
}

bool ProgramBuilder::defer(mlir::Operation *op) {
  if (op->getNumResults() == 0 || !rowOf(op->getResult(0)))
    return false;
  bool indexes = indexing.contains(op->getResult(0)) && mayWrap(op);
  bool isLone = apart == Apart::All ||
                (apart == Apart::Risky && (indexes || mayOverflowNarrow(op)));
  if (isLone)
    finishChains();
  ArrayRef<int64_t> shape = tile::shapeOf(op->getResult(0).getType());
  Regs operands;
  for (Value operand : op->getOperands())
    operands.push_back(tile::shapeOf(operand.getType()) == shape
                           ? define(operand)
                           : in(operand));
  reads.clear();
  if (isa<arith::SelectOp>(op))
    std::ranges::rotate(operands, operands.begin() + 1);
  auto chain = std::ranges::find(pending, shape, &Pending::shape);
  if (chain == pending.end())
    chain = pending.insert(chain, {shape, ChainBuilder(program), {}});
  for (OpResult result : op->getResults())
    chain->builder.add(*rowOf(result), define(result), operands);
  chain->ops.insert(op);
  if (int position = here(); isLone) {
    finishChains();
    if (here() > position && op->getNumResults() == 1)
      program.code.back().lone = {*rowOf(op->getResult(0)),
                                  define(op->getResult(0)), operands, indexes};
  }
  return true;
}

void ProgramBuilder::moveToRegisters(op::Chain &chain) {
  while (std::ssize(temporaries) < chain.temporaries) {
    temporaries.push_back(static_cast<Reg>(program.types.size()));
    program.types.emplace_back();
    program.scalars.push_back(0);
  }
  auto slots = llvm::to_vector(
      llvm::concat<Reg>(chain.inputs, chain.outputs, temporaries));
  for (op::Chain::Step &step : chain.steps)
    for (int *slot : {&step.result, &step.a, &step.b, &step.c})
      *slot = slots[*slot];
  chain.isOnScalars = true;
}

void ProgramBuilder::finish(Pending &chain) {
  Regs outputs;
  for (mlir::Operation *op : chain.ops)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUsers(), [&](mlir::Operation *user) {
            return !chain.ops.contains(user);
          }))
        outputs.push_back(define(result));
  if (!outputs.empty())
    for (op::Chain &fused : chain.builder.finish(outputs)) {
      if (program.types[outputs[0]].kind == Kind::Scalar)
        moveToRegisters(fused);
      append(fused, fused.inputs, fused.outputs, chain.ops.back()->getLoc());
    }
  chain = {chain.shape, ChainBuilder(program), {}};
}

void ProgramBuilder::finishChains() {
  for (Pending &chain : pending)
    finish(chain);
}

} // namespace attile::interpreter
