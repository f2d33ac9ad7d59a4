// Builds the LLVM IR of one GPU thread.

#ifndef ATTILE_BACKENDS_NVPTX_THREAD_H
#define ATTILE_BACKENDS_NVPTX_THREAD_H

#include "dialect/Layout.h"
#include "dialect/Views.h"

#include "llvm/IR/IRBuilder.h"

namespace attile::nvptx {

using Register = llvm::Value *;
/// What one thread holds of a value: a scalar, or its elements of a tile.
using Registers = llvm::SmallVector<Register, 4>;

/// The order of a tile's elements in a thread's registers: row-major.
class Frame {
public:
  using Index = llvm::SmallVector<int64_t, 4>;

  /// A scalar has no axes and one register.
  explicit Frame(mlir::Type type);

  size_t rank() const { return counts.size(); }
  int64_t size() const { return mlir::ShapedType::getNumElements(counts); }
  int64_t count(size_t axis) const { return counts[axis]; }
  /// How far apart the registers of neighbours along `axis` are.
  int64_t stride(size_t axis) const {
    return llvm::product_of(llvm::drop_begin(counts, axis + 1));
  }
  /// How many adjacent elements of the last axis lie in adjacent registers.
  int64_t run() const { return maps.back().run(counts.back()); }
  const sched::AxisMap &map(size_t axis) const { return maps[axis]; }
  /// The bits of a thread's number that tell apart what threads hold.
  unsigned threadMask() const;

  Index indexOf(int64_t number) const;
  int64_t numberOf(llvm::ArrayRef<int64_t> index) const;
  /// How far along each axis a register's element is from the thread's first.
  Index stepsTo(int64_t number) const;

private:
  llvm::SmallVector<sched::AxisMap, 2> maps;
  Index counts;
};

class Thread : public llvm::IRBuilder<> {
public:
  Thread(llvm::LLVMContext &context, int capability)
      : IRBuilder(context), capability(capability) {}

  /// The GPU's compute capability, such as 90.
  const int capability;
  tile::TensorQuery isWritten{tile::isWritten};
  /// If the launch starts early: what a load must depend on, so that it comes
  /// after the launch before has ended.
  Register afterPredecessor = nullptr;

  /// An 8-bit float is its byte.
  llvm::Type *typeOf(mlir::Type scalar);
  Register i32(int64_t number) {
    return llvm::ConstantInt::getSigned(getInt32Ty(), number);
  }
  Register i64(int64_t number) {
    return llvm::ConstantInt::getSigned(getInt64Ty(), number);
  }
  Register f32(double number) {
    return llvm::ConstantFP::get(getFloatTy(), number);
  }

  /// Inline PTX whose results, and then inputs, are `$0`, `$1`, .... The first
  /// `tied` inputs are the results' initial values, and have no number.
  struct Assembly {
    std::string text;
    llvm::SmallVector<llvm::Type *> results;
    Registers inputs;
    size_t tied = 0;
  };
  /// `effect` keeps its place among memory accesses and other effects.
  Registers effect(const Assembly &assembly) { return emit(assembly, true); }
  Registers compute(const Assembly &assembly) { return emit(assembly, false); }
  void effect(const llvm::Twine &text, llvm::ArrayRef<Register> inputs = {}) {
    effect({text.str(), {}, Registers(inputs)});
  }
  /// `instruction result, inputs...`, with a result of the first input's type.
  Register compute(const llvm::Twine &instruction,
                   llvm::ArrayRef<Register> inputs);

  void when(Register condition, llvm::function_ref<void()> then,
            bool isRare = false);
  /// Merges what the two sides give. `isRare` says that `then` is seldom taken.
  Registers branch(Register condition, llvm::function_ref<Registers()> then,
                   llvm::function_ref<Registers()> otherwise,
                   bool isRare = false);
  llvm::BasicBlock *newBlock(llvm::StringRef name);

  Register id();
  Register lane() { return CreateAnd(id(), sched::ThreadsPerWarp - 1); }
  /// This thread's part of a position along an axis.
  Register positionIn(const sched::AxisMap &map);
  Registers positionIn(const Frame &frame);
  /// Whether this thread is the first of its group with its bits of `mask`.
  Register isFirstWith(unsigned mask);
  /// True in one lane of a warp, which the assembler knows to be alone.
  Register isElected();
  /// Lane 0's value, which the assembler then knows to be the whole warp's.
  Register uniform(Register value) { return shuffle("idx", value, 0); }
  /// The value of the lane that differs from this one in `mask`.
  Register fromLane(Register value, unsigned mask) {
    return shuffle("bfly", value, mask);
  }
  /// Combines `value` across the lanes that differ only in `mask`.
  Register
  combineLanes(Register value, unsigned mask,
               llvm::function_ref<Register(Register, Register)> combine);

  /// Converts between f32 and any float.
  Register widen(Register value, mlir::Type from);
  Register narrow(Register value, mlir::Type to);
  /// The same, in one instruction for two adjacent 16-bit values.
  Registers narrow(llvm::ArrayRef<Register> values, mlir::Type to);
  /// Converts 8-bit floats to f16, two at a time.
  Registers widenToHalves(llvm::ArrayRef<Register> bytes, mlir::Type from);
  /// Puts adjacent 16-bit floats in one register, as the hardware keeps them.
  Registers pack(llvm::ArrayRef<Register> values);
  Registers unpack(llvm::ArrayRef<Register> packed);
  /// Elements as they lie in memory, in words of at most 32 bits, and back.
  Registers toWords(llvm::ArrayRef<Register> elements);
  Registers fromWords(llvm::ArrayRef<Register> words, llvm::Type *element,
                      int64_t count);

  Register fma(Register a, Register b, Register c) {
    return CreateIntrinsic(llvm::Intrinsic::fma, a->getType(), {a, b, c});
  }
  Register exp2(Register x) { return compute("ex2.approx.ftz.f32", x); }
  Register min(Register a, Register b) {
    return extremum(llvm::Intrinsic::smin, a, b);
  }
  Register max(Register a, Register b) {
    return extremum(llvm::Intrinsic::smax, a, b);
  }

private:
  Register vectorOf(llvm::ArrayRef<Register> elements);
  Registers emit(const Assembly &assembly, bool hasEffect);
  Register shuffle(llvm::StringRef mode, Register value, unsigned lane);
  Register extremum(llvm::Intrinsic::ID which, Register a, Register b);
};

/// `{$first, ...}` for `count` operands of inline PTX.
std::string operandList(size_t first, size_t count);

/// How a load or a store of `bytes` ends its name, and its operand: `words`
/// operands of inline PTX from `first` on.
std::pair<std::string, std::string> accessOf(int64_t bytes, size_t words,
                                             size_t first);

} // namespace attile::nvptx

#endif // ATTILE_BACKENDS_NVPTX_THREAD_H
