// Blocks, branches and loops, and the choice of an emitter for each operation.

#include "backends/nvptx/Codegen.h"
#include "backends/nvptx/Lines.h"
#include "dialect/Scans.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;
namespace scf = mlir::scf;

void Codegen::emitBlock(mlir::Block &block) {
  for (mlir::Operation &op : block.without_terminator())
    if (!postpone(&op))
      emitAny(&op);
  reportChecks();
}

void Codegen::emitAny(mlir::Operation *op) {
  if (op->getNumRegions() ||
      !(isa<tile::AssertOp>(op) || isMemoryEffectFree(op)))
    reportChecks();
  setLine(thread, op->getLoc());
  auto result = [&](Register value) { define(op->getResult(0), {value}); };
  TypeSwitch<mlir::Operation *>(op)
      .Case<scf::ForOp, scf::WhileOp, scf::IfOp, mlir::arith::ConstantOp,
            tile::AssertOp, tile::IotaOp, tile::SplatOp, tile::BroadcastOp,
            tile::ReshapeOp, tile::TransposeOp, tile::ExtractOp, tile::ConcatOp,
            tile::ReduceOp, tile::CumsumOp, tile::SoftmaxStepOp, tile::ExtentOp,
            tile::LoadOp, tile::StoreOp, tile::GatherOp, tile::ScatterOp,
            sched::RelayoutOp, sched::DrawOp, sched::AdvanceOp, sched::WaitOp,
            sched::ArriveOp, sched::MeetOp, sched::FenceOp, sched::ReadOp,
            sched::WriteOp, sched::GatherOp, sched::ScatterOp, sched::CopyInOp,
            sched::GatherInOp, sched::CopyOutOp, sched::CopyWaitOp,
            sched::DotOp, sched::DotWaitOp>([&](auto known) { emit(known); })
      // Its users work out the addresses that they need.
      .Case([](sched::WindowOp) {})
      .Case([&](sched::GroupIdOp) { result(group); })
      .Case([&](sched::BlockIdOp) {
        result(
            thread.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}));
      })
      .Case([&](sched::BlockCountOp) {
        result(
            thread.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_nctaid_x, {}));
      })

      .Default([&](mlir::Operation *) {
        std::optional<Registers> made;
        if (op->hasTrait<mlir::OpTrait::Elementwise>())
          made = emitElementwise(
              thread, op, map_to_vector(op->getOperands(), [&](Value operand) {
                return registers(operand);
              }));
        if (made)
          return define(op->getResult(0), *made);
        emitError(op->getLoc()) << "a GPU cannot run '" << op->getName() << "'";
        hasFailed = true;
        for (Value value : op->getResults())
          define(value, Registers(Frame(value.getType()).size(),
                                  PoisonValue::get(thread.typeOf(
                                      getElementTypeOrSelf(value)))));
      });
  if (isa<scf::ForOp, scf::WhileOp>(op))
    outlive(op);
}

/// The registers that control flow carries for some values.
Registers Codegen::flatten(mlir::ValueRange carried) {
  Registers flat;
  for (Value value : carried)
    flat.append(thread.pack(registers(value)));
  return flat;
}

void Codegen::unflatten(mlir::ValueRange carriers, ArrayRef<Register> flat) {
  Registers all = thread.unpack(flat);
  ArrayRef<Register> rest = all;
  for (Value carrier : carriers) {
    int64_t size = Frame(carrier.getType()).size();
    define(carrier, Registers(rest.take_front(size)));
    rest = rest.drop_front(size);
  }
}

void Codegen::emit(scf::IfOp op) {
  auto side = [&](mlir::Block *block) {
    if (!block)
      return Registers();
    emitBlock(*block);
    return flatten(block->getTerminator()->getOperands());
  };
  unflatten(op.getResults(),
            thread.branch(
                scalar(op.getCondition()), [&] { return side(op.thenBlock()); },
                [&] { return side(op.elseBlock()); }));
}

void Codegen::emitLoop(const Registers &initial,
                       function_ref<Register(const Registers &)> test,
                       function_ref<Registers()> step) {
  BasicBlock *before = thread.GetInsertBlock(),
             *header = thread.newBlock("loop");
  thread.CreateBr(header);
  thread.SetInsertPoint(header);
  // A phi gets its inputs last. With only the first, LLVM's analyses would take
  // it for that value all through the body.
  Registers state;
  for (Register value : initial)
    state.push_back(thread.CreatePHI(value->getType(), 2));
  Register goesOn = test(state);
  BasicBlock *tested = thread.GetInsertBlock(), *body = thread.newBlock("body");
  thread.SetInsertPoint(body);
  Registers next = step();
  for (auto [phi, first, later] : zip_equal(state, initial, next)) {
    cast<PHINode>(phi)->addIncoming(first, before);
    cast<PHINode>(phi)->addIncoming(later, thread.GetInsertBlock());
  }

  // A step is already thousands of instructions; unrolling only slows assembly.
  LLVMContext &context = thread.getContext();
  MDNode *hints = MDNode::getDistinct(
      context,
      {nullptr,
       MDNode::get(context,
                   MDString::get(context, "llvm.loop.unroll.disable"))});
  hints->replaceOperandWith(0, hints);
  thread.CreateBr(header)->setMetadata(LLVMContext::MD_loop, hints);

  BasicBlock *after = thread.newBlock("done");
  BranchInst::Create(body, after, goesOn, tested);
  thread.SetInsertPoint(after);
}

void Codegen::emit(scf::ForOp op) {
  if (op->hasAttr(tile::PollAttribute))
    return emitPoll(op);
  if (hasLanes && isForLanes(op))
    return emitOnLanes(op);
  Registers initial = flatten(op.getInitArgs());
  initial.insert(initial.begin(), scalar(op.getLowerBound()));
  emitLoop(
      initial,
      [&](const Registers &state) {
        unflatten(op.getBody()->getArguments(), state);
        return thread.CreateICmpSLT(state.front(), scalar(op.getUpperBound()));
      },
      [&] {
        emitBlock(*op.getBody());
        Registers next = flatten(op.getYieldedValues());
        next.insert(next.begin(),
                    thread.CreateNSWAdd(scalar(op.getInductionVar()),
                                        scalar(op.getStep())));
        return next;
      });
  for (auto [result, last] : zip_equal(op.getResults(), op.getRegionIterArgs()))
    define(result, registers(last));
}

void Codegen::emit(scf::WhileOp op) {
  if (hasLanes && isForLanes(op))
    return emitOnLanes(op);
  scf::ConditionOp test = op.getConditionOp();
  emitLoop(
      flatten(op.getInits()),
      [&](const Registers &state) {
        unflatten(op.getBeforeArguments(), state);
        emitBlock(*op.getBeforeBody());
        for (auto [passed, argument, result] : zip_equal(
                 test.getArgs(), op.getAfterArguments(), op.getResults())) {
          define(argument, registers(passed));
          define(result, registers(passed));
        }
        return scalar(test.getCondition());
      },
      [&] {
        emitBlock(*op.getAfterBody());
        return flatten(op.getYieldOp().getOperands());
      });
}
