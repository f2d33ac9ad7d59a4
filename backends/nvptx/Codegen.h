// Translates a scheduled launch to one LLVM function, an operation at a time.
// A tile becomes the registers that one thread holds of it.

#ifndef ATTILE_BACKENDS_NVPTX_CODEGEN_H
#define ATTILE_BACKENDS_NVPTX_CODEGEN_H

#include "backends/nvptx/Indexer.h"
#include "backends/nvptx/Thread.h"
#include "runtime/KernelImage.h"

#include <deque>

namespace attile::nvptx {

/// An elementwise operation of `arith` or `math`, if the back end has it.
std::optional<Registers> emitElementwise(Thread &thread, mlir::Operation *op,
                                         llvm::ArrayRef<Registers> operands);

class Codegen {
public:
  Codegen(tile::LaunchOp launch, int capability, llvm::Module &module,
          KernelImage &image);
  mlir::LogicalResult run();

private:
  using Value = mlir::Value;

  /// The words of the parameter that describe a tensor.
  struct View {
    Register address;
    Registers extents;
    Registers strides;
  };
  /// A thread's first element of an access.
  struct Corner {
    Register address;
    /// Whether the indices that are not ranges are inside the tensor.
    Register isInside;
    /// For each range: the element's index, and the limit of valid ones.
    Registers firsts, limits;
  };
  /// The words that follow the operands.
  enum class Extra : uint8_t { Counter, FaultRecord, KernelNumber, Count };

  struct Check {
    Register holds;
    size_t site;
    Registers shown;
  };

  /// Only Hopper has `wgmma`, and only there is the copy engine used.
  bool isHopper() const { return thread.capability == 90; }
  /// Whether this thread acts for its warp.
  Register leads() {
    return group || hasLanes ? thread.CreateIsNull(thread.lane())
                             : thread.getTrue();
  }
  /// False, though neither LLVM nor the assembler can tell.
  Register never() {
    return thread.CreateIsNull(word(Extra::FaultRecord, thread.getInt64Ty()));
  }
  const Registers &registers(Value value) const { return values.at(value); }
  Register scalar(Value value) const { return registers(value).front(); }
  void define(Value value, Registers held) { values[value] = std::move(held); }

  // Kernel.cpp: the function, its parameter and its roles.
  void declare();
  Register word(int64_t number, llvm::Type *type);
  Register word(Extra extra, llvm::Type *type);
  View viewOf(Value view);
  void awaitPredecessor();
  void emitRoles();
  void emitRole(sched::RoleOp role);

  // Checks.cpp
  void reportChecks();
  void check(Register holds, mlir::Location loc, ErrorKind kind,
             llvm::StringRef format, llvm::ArrayRef<Register> shown);
  void emit(tile::AssertOp op);

  // ControlFlow.cpp
  void emitBlock(mlir::Block &block);
  void emitAny(mlir::Operation *op);
  Registers flatten(mlir::ValueRange carried);
  void unflatten(mlir::ValueRange carriers, llvm::ArrayRef<Register> flat);
  void emitLoop(const Registers &initial,
                llvm::function_ref<Register(const Registers &)> test,
                llvm::function_ref<Registers()> step);
  void emit(mlir::scf::ForOp op);
  void emit(mlir::scf::WhileOp op);
  void emit(mlir::scf::IfOp op);

  // Lanes.cpp
  void emitOnLanes(mlir::scf::ForOp op);
  void emitOnLanes(mlir::scf::WhileOp op);
  void emitPoll(mlir::scf::ForOp op);

  // Shapes.cpp: operations that rearrange registers.
  void rearrange(mlir::Operation *op,
                 llvm::function_ref<Frame::Index(Frame::Index)> sourceIndex);
  void emit(mlir::arith::ConstantOp op);
  void emit(tile::IotaOp op);
  void emit(tile::SplatOp op);
  void emit(tile::BroadcastOp op);
  void emit(tile::ReshapeOp op);
  void emit(tile::TransposeOp op);
  void emit(tile::ExtractOp op);
  void emit(tile::ConcatOp op);

  // Reductions.cpp
  void emit(tile::ReduceOp op);
  void emit(tile::CumsumOp op);
  void emit(sched::RelayoutOp op);

  // Softmax.cpp
  bool postpone(mlir::Operation *op);
  void emit(tile::SoftmaxStepOp op);

  // GlobalMemory.cpp: between memory and registers.
  Corner cornerIn(tile::AccessOpInterface access, const View &view,
                  llvm::ArrayRef<Register> own);
  Registers forEachRun(tile::AccessOpInterface access, mlir::Type tile,
                       bool inWords, RunAccess act);
  int64_t runOf(Value view, mlir::ValueRange indices) const;
  Registers forEachRun(mlir::Operation *op, Value view, Value valid,
                       mlir::ValueRange indices, bool inWords, RunAccess act);
  void emit(tile::ExtentOp op);
  void emit(tile::LoadOp op);
  void emit(tile::StoreOp op);
  void emit(tile::GatherOp op);
  void emit(sched::GatherInOp op);
  void emit(tile::ScatterOp op);

  // Barriers.cpp
  void initializeBarriers();
  Register barrierAt(Value ring, sched::Barrier which, Register slot);
  void emit(sched::DrawOp op);
  void emit(sched::AdvanceOp op);
  void emit(sched::WaitOp op);
  void emit(sched::ArriveOp op);
  void emit(sched::MeetOp op);
  void emit(sched::FenceOp op);

  // SharedMemory.cpp: between shared memory and registers.
  using SharedAccess = llvm::function_ref<void(
      Register address, llvm::ArrayRef<int64_t> numbers, bool isMatrix)>;
  Register slotAt(Value ring, Value slot);
  Register cornerOf(Value window);
  Register addressIn(Value ring, Value slot, llvm::ArrayRef<Register> own,
                     llvm::ArrayRef<int64_t> steps);

  Register addressIn(sched::WindowOp window, Registers own,
                     llvm::ArrayRef<int64_t> steps);
  void forEachRun(Value window, mlir::Type tile, bool hasInstruction,
                  Register swaps, SharedAccess act);
  Registers heldFragment(Value tile, int64_t band, int64_t step);
  void writeRun(Register address, Register valid, mlir::Type element,
                llvm::ArrayRef<Register> elements, bool isMatrix = false);
  void emit(sched::ReadOp op);
  void emit(sched::WriteOp op);
  void emit(sched::GatherOp op);
  void emit(sched::ScatterOp op);

  // Tma.cpp: the copy engine.
  using BoxCopy =
      llvm::function_ref<void(Register shared, llvm::StringRef operands,
                              Registers inputs, Register isValid)>;
  void describeTensorMaps();
  Register tensorMapAt(size_t number);
  Registers placeWindow(tile::AccessOpInterface copy, Register firstRow,
                        int64_t rows);
  void forEachBox(tile::AccessOpInterface copy, size_t mapNumber,
                  sched::RingType ring, Register shared, Register firstRow,
                  int64_t rows, BoxCopy act);
  void startCopy(sched::CopyInOp op);
  void emit(sched::CopyInOp op);
  void emit(sched::CopyOutOp op);
  void emit(sched::CopyWaitOp op);

  // Wgmma.cpp: Hopper's tensor cores.
  void emit(sched::DotOp op);
  void emit(sched::DotWaitOp op);
  void outlive(mlir::Operation *loop);

  // CpAsync.cpp and Mma.cpp: copies and dots on other GPUs.
  void emitCpAsync(sched::CopyInOp op);
  Registers loadFragment(Value operand, bool isA, int64_t outer, int64_t inner);
  void emitMma(sched::DotOp op);

  tile::LaunchOp launch;
  llvm::Module &module;
  KernelImage &image;
  Thread thread;
  bool hasFailed = false;

  llvm::Function *function = nullptr;
  /// The first word of each operand, and then of the extras.
  llvm::SmallVector<int64_t> firstWords;
  llvm::DenseMap<mlir::Operation *, size_t> mapNumbers, wholeMapNumbers;
  llvm::DenseMap<Value, int64_t> barrierOffsets;
  Register sharedBase = nullptr;

  /// The state of the role that is being emitted. A lone thread has no group.
  llvm::DenseMap<Value, Registers> values;
  Register group = nullptr;
  Register warpInGroup = nullptr;
  /// Whether all the lanes of a warp run a role of one thread.
  bool hasLanes = false;
  /// Whether a scalar may differ between the lanes of a group's warp.
  bool lanesDiffer = false;
  llvm::DenseMap<Value, llvm::AllocaInst *> cursors;
  /// The register operands of each dot in flight, which must not be reused.
  std::deque<Registers> inFlight;
  llvm::SmallVector<Check, 0> unreported;
  /// What the next softmax step will emit, once it has made its weights.
  llvm::SmallVector<mlir::Operation *> postponed;
};

/// Whether `op` is a loop that only looks and checks, with steps that do not
/// depend on each other.
bool isForLanes(mlir::Operation *op);
bool needsLanes(sched::RoleOp role);

/// The rows of a dot's result that a group makes at a time.
constexpr int64_t BandRows = 64;

/// The four words of a 16-bit tile that make the 16 by 16 block `step` of the
/// 64-row band `band`, in the order of `stmatrix` and of an operand of `wgmma`:
/// the numbers of their eight elements.
llvm::SmallVector<int64_t, 8> blockOf(const Frame &frame, int64_t band,
                                      int64_t step);

} // namespace attile::nvptx

#endif // ATTILE_BACKENDS_NVPTX_CODEGEN_H
