// Turns a launch into a Program. Nothing after this needs MLIR.

#include "dialect/Layout.h"
#include "dialect/Probes.h"
#include "interpreter/Interpreter.h"
#include "interpreter/ProgramBuilder.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;

namespace attile::interpreter {
namespace {

uint64_t bitsOf(Attribute constant) {
  if (auto number = dyn_cast<FloatAttr>(constant))
    return number.getValue().bitcastToAPInt().getZExtValue();
  return cast<IntegerAttr>(constant).getValue().getZExtValue();
}

unsigned stripOf(tile::Reduction kind, DType dtype) {
  using enum simd::Op;
  std::array ops = dtype == DType::F32 ? std::array{AddF, MaximumF, MinimumF}
                   : dtype == DType::Bool
                       ? std::array{AnyByte, AnyByte, AllByte}
                       : std::array{AddI, MaxS, MinS};
  return simd::stripIndex(ops[static_cast<size_t>(kind)], dtype == DType::I64);
}

class Decoder : ProgramBuilder {
public:
  Expected<std::shared_ptr<const Program>> run(tile::LaunchOp launch,
                                               Apart apart) {
    current = launch;
    keepApart(launch, apart);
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
      return std::unexpected(*failure);
    findLastUses(program);
    return std::make_shared<const Program>(std::move(program));
  }

private:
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
      if (defer(&op))
        continue;
      if (isa<sched::SchedDialect>(op.getDialect()))
        decodeSched(&op);
      else if (!op.hasTrait<OpTrait::IsTerminator>())
        decodeTile(&op);
    }
    finishChains();
  }

  void move(ValueRange to, ValueRange from) {
    if (to.empty())
      return;
    op::Move move{outs(to), ins(from)};
    move.overlaps =
        std::ranges::find_first_of(move.to, move.from) != move.to.end();
    emit(std::move(move));
  }

  void decodeAndYield(Block &block, ValueRange to) {
    decode(block);
    move(to, block.getTerminator()->getOperands());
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

  void noteWritten(Value view) {
    program.parameters[tile::rootOf(view).getArgNumber()].isWritten = true;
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
          emit(op::Dot{out(op), in(op.getA()), in(op.getB()), in(op.getAcc()),
                       op.getTf32()});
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
          auto probe = op->getAttrOfType<IntegerAttr>(tile::ProbeAttribute);
          program.prints |= !probe;
          emit(op::Print{op.getFormat().str(), ins(op.getValues()),
                         probe ? int(probe.getInt()) : -1});
        })
        // The debugger stops at the probe before it.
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

  void decode(sched::GatherInOp op) {
    RegisterType type = describe(op.getWindow());
    type.kind = RegisterType::Kind::Tile;
    Reg gathered = allocate(type);
    emit(op::Gather{out(gathered), positions(op)});
    emit(op::Sched{
        op::Sched::Kind::GatherIn, {}, {in(gathered), in(op.getWindow())}});
  }

  void decodeSched(mlir::Operation *operation) {
    if (auto op = dyn_cast<sched::RoleOp>(operation))
      return program.roles.push_back({op.getName().str(), int(op.getGroups())});
    if (auto op = dyn_cast<sched::RingOp>(operation)) {
      RegisterType slot = describe(op);
      rings[op] = static_cast<int>(program.rings.size());
      return program.rings.push_back(
          {op.getName().str(), slot.dtype, slot.rows, slot.columns,
           slot.shape.size() == 2, int(op.getSlots()), int(op.getWriters()),
           int(op.getReaders()), op.getOffset(),
           static_cast<size_t>(sched::slotBytes(op.getType()))});
    }
    if (auto op = dyn_cast<sched::RelayoutOp>(operation))
      return move(op.getResult(), op.getSource());

    if (auto op = dyn_cast<sched::GatherInOp>(operation))
      return decode(op);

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
        .Case([&](sched::WindowOp op) {
          result.flag = op.getTransposed();
          result.count = op.getPadded();
        })
        .Case([&](sched::ReadOp op) { result.count = layout(op); })
        .Case([&](sched::WriteOp op) { result.count = layout(op.getValue()); })
        .Case([&](sched::DotWaitOp op) { result.count = op.getPending(); })
        .Case([&](sched::CopyInOp op) {
          result.box = box(op);
          result.count = op.getRow();
        })
        .Case([&](sched::CopyOutOp op) {
          noteWritten(op.getView());
          result.box = box(op);
          result.flag = op.getAdd();
        });
    emit(std::move(result));
  }

  DenseMap<Value, int> rings;
  DenseMap<Type, int> layouts;
};

} // namespace

Expected<std::shared_ptr<const Program>> decode(tile::LaunchOp launch,
                                                Apart apart) {
  return Decoder().run(launch, apart);
}

} // namespace attile::interpreter
