// Turns a launch into a Program. This is the interpreter's only use of MLIR.

#include "dialect/Locations.h"
#include "dialect/Sched.h"
#include "interpreter/ChainBuilder.h"
#include "interpreter/Interpreter.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;

namespace attile::interpreter {
namespace {

using Kind = RegisterType::Kind;

std::optional<DType> dtypeOf(Type type) {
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

uint64_t bitsOf(Attribute constant) {
  if (auto number = dyn_cast<FloatAttr>(constant))
    return number.getValue().bitcastToAPInt().getZExtValue();
  return cast<IntegerAttr>(constant).getValue().getZExtValue();
}

/// The row of Elementwise.def for one result of an operation.
std::optional<simd::Op> rowOf(OpResult result) {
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

unsigned stripOf(tile::Reduction kind, DType dtype) {
  using enum simd::Op;
  std::array ops = dtype == DType::F32 ? std::array{AddF, MaximumF, MinimumF}
                   : dtype == DType::Bool
                       ? std::array{AnyByte, AnyByte, AllByte}
                       : std::array{AddI, MaxS, MinS};
  return simd::stripIndex(ops[static_cast<size_t>(kind)], dtype == DType::I64);
}

class Decoder {
public:
  Expected<std::shared_ptr<const Program>> run(tile::LaunchOp launch) {
    current = launch;
    for (BlockArgument argument : launch.getArguments()) {
      int index = static_cast<int>(argument.getArgNumber());
      auto name = launch.getArgAttrOfType<StringAttr>(index, "tile.name");
      program.parameters.push_back(
          {define(argument),
           name ? name.str() : "operand " + std::to_string(index)});
    }
    decode(*launch.getBody());
    if (!program.roles.empty())
      decodeRoles(launch);
    else if (launch.getOps<tile::GridOp>().empty())
      emit(op::End{});
    if (failure)
      return tl::unexpected(*failure);
    findLastUses(program);
    return std::make_shared<const Program>(std::move(program));
  }

private:
  //===--------------------------------------------------------------------===//
  // Registers and instructions
  //===--------------------------------------------------------------------===//

  void refuse(const Twine &what) {
    if (!failure)
      failure = Failure{ErrorKind::Source,
                        ("the interpreter cannot run " + what).str(),
                        tile::placesOf<SourceLocation>(current->getLoc())};
  }

  RegisterType describe(Value value) {
    RegisterType type;
    Type element = value.getType();
    auto shaped = [&](Kind kind, auto from) {
      type.kind = kind;
      type.shape = from.getShape().vec();
      element = from.getElementType();
    };
    if (auto tensor = dyn_cast<RankedTensorType>(element)) {
      shaped(Kind::Tile, tensor);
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

  Reg define(Value value) {
    auto [entry, isNew] = regs.try_emplace(value, program.types.size());
    Reg reg = entry->second;
    if (isNew) {
      program.types.push_back(describe(value));
      program.scalars.push_back(0);
    }
    return reg;
  }

  /// The register that the next instruction reads for `value`, if it is given.
  Reg in(Value value) {
    if (!value)
      return NoReg;
    for (Pending &chain : pending)
      if (chain.ops.contains(value.getDefiningOp()))
        finish(chain);
    return reads.emplace_back(define(value));
  }
  Reg out(Value value) {
    return value ? writes.emplace_back(define(value)) : NoReg;
  }
  Regs ins(ValueRange values) { return each(values, &Decoder::in); }
  Regs outs(ValueRange values) { return each(values, &Decoder::out); }
  Regs each(ValueRange values, Reg (Decoder::*take)(Value)) {
    Regs taken;
    for (Value value : values)
      taken.push_back((this->*take)(value));
    return taken;
  }

  void noteWritten(Value view) {
    program.parameters[tile::rootOf(view).getArgNumber()].isWritten = true;
  }

  int here() const { return static_cast<int>(program.code.size()); }

  int append(Operation operation, Regs read, Regs written, Location location) {
    for (Regs *list : {&read, &written})
      std::erase_if(*list, [&](Reg reg) {
        return program.types[reg].kind != Kind::Tile;
      });
    program.code.push_back({std::move(operation),
                            std::move(read),
                            std::move(written),
                            {},
                            tile::placesOf<SourceLocation>(location)});
    return here() - 1;
  }

  int emit(Operation operation) {
    return append(std::move(operation), std::exchange(reads, {}),
                  std::exchange(writes, {}), current->getLoc());
  }

  template <typename Op>
  Op &at(int position) {
    return std::get<Op>(program.code[position].operation);
  }

  //===--------------------------------------------------------------------===//
  // Elementwise operations. Each waits in the chain for its shape, until
  // something else needs a value from that chain or its block ends.
  //===--------------------------------------------------------------------===//

  struct Pending {
    ArrayRef<int64_t> shape;
    ChainBuilder builder;
    llvm::SetVector<mlir::Operation *> ops;
  };

  void defer(mlir::Operation *op) {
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
  }

  void finish(Pending &chain) {
    Regs outputs;
    for (mlir::Operation *op : chain.ops)
      for (Value result : op->getResults())
        if (llvm::any_of(result.getUsers(), [&](mlir::Operation *user) {
              return !chain.ops.contains(user);
            }))
          outputs.push_back(define(result));
    if (!outputs.empty()) {
      op::Chain fused = chain.builder.finish(outputs);
      append(fused, fused.inputs, outputs, chain.ops.back()->getLoc());
    }
    chain = {chain.shape, ChainBuilder(program), {}};
  }

  void finishChains() {
    for (Pending &chain : pending)
      finish(chain);
  }

  //===--------------------------------------------------------------------===//
  // Structure
  //===--------------------------------------------------------------------===//

  /// Leaves the terminator, if there is one, to the caller.
  void decode(Block &block) {
    llvm::SaveAndRestore outer(current);
    for (mlir::Operation &op : block) {
      current = &op;
      if (op.getNumRegions() != 0)
        finishChains();
      if (op.getNumResults() != 0 && rowOf(op.getResult(0)))
        defer(&op);
      else if (isa<sched::SchedDialect>(op.getDialect()))
        decodeSched(&op);
      else if (!op.hasTrait<OpTrait::IsTerminator>())
        decodeTile(&op);
    }
    finishChains();
  }

  void move(ValueRange to, ValueRange from) {
    if (!to.empty())
      emit(op::Move{outs(to), ins(from)});
  }

  void decodeAndYield(Block &block, ValueRange to) {
    decode(block);
    move(to, block.getTerminator()->getOperands());
  }

  /// Gives each of `values` the register of its counterpart in `holders`.
  void share(ValueRange values, ValueRange holders) {
    for (auto [value, holder] : llvm::zip_equal(values, holders)) {
      Reg reg = define(holder);
      regs[value] = reg;
    }
  }

  void decode(scf::IfOp op) {
    int branch = emit(op::Branch{in(op.getCondition())});
    emit(op::Drop{});
    decodeAndYield(*op.thenBlock(), op.getResults());
    int jump = emit(op::Jump{});
    int otherwise = emit(op::Drop{});
    at<op::Branch>(branch).otherwise = otherwise;
    if (op.elseBlock())
      decodeAndYield(*op.elseBlock(), op.getResults());
    at<op::Jump>(jump).target = here();
  }

  void decode(scf::ForOp op) {
    Value counter = op.getInductionVar();
    if (!counter.getType().isInteger(32) || op.getUnsignedCmp())
      return refuse("a loop whose counter is not a signed i32");
    share(op.getResults(), op.getRegionIterArgs());
    move(counter, op.getLowerBound());
    move(op.getResults(), op.getInitArgs());
    int test = emit(op::LoopTest{in(counter), in(op.getUpperBound())});
    emit(op::Drop{});
    decodeAndYield(*op.getBody(), op.getResults());
    emit(op::LoopStep{in(counter), in(op.getStep()), test});
    int exit = emit(op::Drop{});
    at<op::LoopTest>(test).otherwise = exit;
  }

  void decode(scf::WhileOp op) {
    share(op.getResults(), op.getAfterArguments());
    move(op.getBeforeArguments(), op.getInits());
    int top = here();
    decode(*op.getBeforeBody());
    move(op.getResults(), op.getConditionOp().getArgs());
    int branch = emit(op::Branch{in(op.getConditionOp().getCondition())});
    emit(op::Drop{});
    decodeAndYield(*op.getAfterBody(), op.getBeforeArguments());
    emit(op::Jump{top});
    int exit = emit(op::Drop{});
    at<op::Branch>(branch).otherwise = exit;
  }

  void decode(tile::GridOp op) {
    emit(op::Grid{outs(op.getBody()->getArguments()), ins(op.getExtents()),
                  op.getTrend().value_or(0)});
    decode(*op.getBody());
    emit(op::End{});
  }

  //===--------------------------------------------------------------------===//
  // The tile dialect
  //===--------------------------------------------------------------------===//

  void decode(arith::ConstantOp op) {
    Reg reg = define(op);
    if (isa<IntegerAttr, FloatAttr>(op.getValue())) {
      program.scalars[reg] = failure ? 0 : bitsOf(op.getValue());
      return;
    }
    auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
    if (!dense || failure)
      return refuse("this constant");
    std::vector<std::byte> bytes;
    for (Attribute element : dense.getValues<Attribute>()) {
      for (int i = 0; i < sizeOf(program.types[reg].dtype); ++i)
        bytes.push_back(static_cast<std::byte>(bitsOf(element) >> 8 * i));
      if (dense.isSplat())
        break;
    }
    emit(op::Constant{out(op), std::move(bytes)});
  }

  template <typename Op>
  op::Restride restride(Op op) {
    size_t rank = op.getSource().getType().getRank();
    op::Restride result{out(op), in(op.getSource()), std::vector<int>(rank),
                        std::vector<int64_t>(rank, 1)};
    std::iota(result.axes.begin(), result.axes.end(), 0);
    return result;
  }

  void decode(tile::ReshapeOp op) {
    RegisterType from = describe(op.getSource()), to = describe(op);
    if (from.columns == to.columns)
      move(op.getResult(), op.getSource());
    else if (from.columns == to.rows && (from.rows == 1 || to.rows == 1))
      emit(op::Transpose{out(op), in(op.getSource())});
    else
      emit(op::Reshape{out(op), in(op.getSource())});
  }

  void decode(tile::BroadcastOp op) {
    // The source is already the result, stored short.
    if (op.getType().getRank() <= 2)
      return move(op.getResult(), op.getSource());
    op::Restride result = restride(op);
    for (auto [step, size] :
         llvm::zip(result.steps, op.getSource().getType().getShape()))
      step = size == 1 ? 0 : 1;
    emit(result);
  }

  void decode(tile::TransposeOp op) {
    if (op.getOrder() == ArrayRef{1, 0}) {
      emit(op::Transpose{out(op), in(op.getSource())});
      return;
    }
    op::Restride result = restride(op);
    result.axes = op.getOrder().vec();
    emit(result);
  }

  void decode(tile::ExtractOp op) {
    op::Restride result = restride(op);
    result.steps = op.getSteps().vec();
    result.offsets = op.getOffsets().vec();
    emit(result);
  }

  void decode(tile::IotaOp op) {
    std::vector<int32_t> values(op.getType().getNumElements());
    std::iota(values.begin(), values.end(), 0);
    auto bytes = std::as_bytes(std::span(values));
    emit(op::Constant{out(op), {bytes.begin(), bytes.end()}});
  }

  Box box(tile::AccessOpInterface op) {
    return {in(op.getView()), ins(op.getIndices()), ins(op.getStops()),
            op.getAxes().vec(), op.getBox().vec()};
  }

  template <typename Op>
  op::Positions positions(Op op) {
    return {in(op.getView()), in(op.getValid()), ins(op.getIndices())};
  }

  void decodeTile(mlir::Operation *operation) {
    auto dtype = [&](Value value) {
      return program.types[define(value)].dtype;
    };
    TypeSwitch<mlir::Operation *>(operation)
        .Case<scf::IfOp, scf::ForOp, scf::WhileOp, tile::GridOp,
              arith::ConstantOp, tile::ReshapeOp, tile::BroadcastOp,
              tile::TransposeOp, tile::ExtractOp, tile::IotaOp>(
            [&](auto op) { decode(op); })
        .Case([&](tile::ExtentOp op) {
          emit(op::Extent{out(op), in(op.getView()), int(op.getAxis())});
        })
        .Case([&](tile::SliceOp op) {
          emit(op::Slice{out(op), in(op.getView()), int(op.getAxis()),
                         in(op.getStart()), in(op.getStop())});
        })
        .Case([&](tile::LoadOp op) { emit(op::Load{out(op), box(op)}); })
        .Case([&](tile::StoreOp op) {
          noteWritten(op.getView());
          emit(op::Store{in(op.getValue()), box(op), op.getAdd()});
        })
        .Case([&](tile::GatherOp op) {
          emit(op::Gather{out(op), positions(op)});
        })
        .Case([&](tile::ScatterOp op) {
          noteWritten(op.getView());
          emit(op::Scatter{in(op.getValue()), positions(op), op.getAdd()});
        })
        .Case([&](tile::SplatOp op) {
          emit(op::Splat{out(op), in(op.getSource())});
        })

        .Case([&](tile::ConcatOp op) {
          emit(op::Concat{out(op), ins(op.getParts()), int(op.getAxis())});
        })
        .Case([&](tile::DotOp op) {
          emit(op::Dot{out(op), in(op.getA()), in(op.getB()), in(op.getAcc())});
        })
        .Case([&](tile::ReduceOp op) {
          emit(op::Reduce{out(op), in(op.getSource()), int(op.getAxis()),
                          stripOf(op.getKind(), dtype(op))});
        })
        .Case([&](tile::CumsumOp op) {
          emit(op::Cumsum{out(op), in(op.getSource()), int(op.getAxis()),
                          stripOf(tile::Reduction::Sum, dtype(op))});
        })
        .Case([&](tile::SoftmaxStepOp op) {
          emit(op::SoftmaxStep{
              out(op.getWeights()), out(op.getNewShift()), out(op.getNewSum()),
              out(op.getNewAcc()), in(op.getScores()), in(op.getShift()),
              in(op.getSum()), in(op.getAcc()), in(op.getKeep()),
              in(op.getScale()), int(op.getLimit())});
        })
        .Case([&](tile::AssertOp op) {
          emit(op::Assert{
              in(op.getCondition()), op.getFormat().str(), ins(op.getValues()),
              op.getBounds() ? ErrorKind::Index : ErrorKind::Value});
        })
        .Case([&](tile::PrintOp op) {
          program.prints = true;
          emit(op::Print{op.getFormat().str(), ins(op.getValues())});
        })
        // No debugger is attached.
        .Case([](tile::BreakpointOp) {})
        .Default(
            [&](mlir::Operation *op) { refuse(op->getName().getStringRef()); });
  }

  //===--------------------------------------------------------------------===//
  // The sched dialect
  //===--------------------------------------------------------------------===//

  /// All the scalar code outside the roles runs before any of them.
  void decodeRoles(tile::LaunchOp launch) {
    emit(op::Fork{});
    for (auto [op, role] :
         llvm::zip(launch.getOps<sched::RoleOp>(), program.roles)) {
      current = op;
      role.entry = here();
      decode(*op.getBody());
      emit(op::End{});
    }
  }

  void decodeSched(mlir::Operation *operation) {
    if (auto op = dyn_cast<sched::RoleOp>(operation))
      return program.roles.push_back({op.getName().str(), int(op.getGroups())});
    if (auto op = dyn_cast<sched::RingOp>(operation)) {
      RegisterType slot = describe(op);
      rings[op] = static_cast<int>(program.rings.size());
      return program.rings.push_back({op.getName().str(), slot.dtype, slot.rows,
                                      slot.columns, slot.shape.size() == 2,
                                      int(op.getSlots()), int(op.getWriters()),
                                      int(op.getReaders()), op.getOffset()});
    }
    if (auto op = dyn_cast<sched::RelayoutOp>(operation))
      return move(op.getResult(), op.getSource());

    const auto *name =
        llvm::find(op::Sched::Names,
                   std::string_view(operation->getName().stripDialect()));
    if (name == op::Sched::Names.end())
      return refuse(operation->getName().getStringRef());
    op::Sched result{
        static_cast<op::Sched::Kind>(name - op::Sched::Names.begin()),
        outs(operation->getResults())};
    for (Value operand : operation->getOperands())
      if (isa<sched::RingType>(operand.getType()))
        result.ring = rings.lookup(operand);
      else
        result.operands.push_back(in(operand));
    auto layout = [&](Value tile) {
      return layouts.try_emplace(tile.getType(), layouts.size()).first->second;
    };
    TypeSwitch<mlir::Operation *>(operation)
        .Case<sched::WaitOp, sched::ArriveOp>([&](auto op) {
          result.flag = op.getBarrier() == sched::Barrier::Free;
        })
        .Case([&](sched::MeetOp op) {
          result.flag = op.getPass();
          result.count = op.getGroups();
        })
        .Case([&](sched::WindowOp op) { result.flag = op.getTransposed(); })
        .Case([&](sched::ReadOp op) { result.count = layout(op); })
        .Case([&](sched::WriteOp op) { result.count = layout(op.getValue()); })
        .Case([&](sched::DotWaitOp op) { result.count = op.getPending(); })
        .Case([&](sched::CopyInOp op) { result.box = box(op); })
        .Case([&](sched::CopyOutOp op) {
          noteWritten(op.getView());
          result.box = box(op);
          result.flag = op.getAdd();
        });
    emit(std::move(result));
  }

  Program program;
  std::optional<Failure> failure;
  mlir::Operation *current = nullptr;
  DenseMap<Value, Reg> regs;
  DenseMap<Value, int> rings;
  DenseMap<Type, int> layouts;
  std::vector<Pending> pending;
  /// Those of the instruction that is being put together.
  Regs reads, writes;
};

} // namespace

Expected<std::shared_ptr<const Program>> decode(tile::LaunchOp launch) {
  return Decoder().run(launch);
}

} // namespace attile::interpreter
