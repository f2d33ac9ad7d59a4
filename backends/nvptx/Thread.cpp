#include "backends/nvptx/Thread.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

Frame::Frame(mlir::Type type) {
  for (auto [axis, size] : enumerate(tile::shapeOf(type))) {
    maps.push_back(sched::axisMapOf(cast<mlir::RankedTensorType>(type), axis));
    counts.push_back(maps.back().registers(size));
  }
}

unsigned Frame::threadMask() const {
  unsigned mask = 0;
  for (const sched::AxisMap &map : maps)
    mask |= map.threadMask();
  return mask;
}

Frame::Index Frame::indexOf(int64_t number) const {
  Index index(rank());
  for (size_t axis : reverse(seq(rank()))) {
    index[axis] = number % counts[axis];
    number /= counts[axis];
  }
  return index;
}

Frame::Index Frame::stepsTo(int64_t number) const {
  Index steps = indexOf(number);
  for (auto [axis, step] : enumerate(steps))
    step = map(axis).registerPart(step);
  return steps;
}

int64_t Frame::numberOf(ArrayRef<int64_t> index) const {
  int64_t number = 0;
  for (auto [part, count] : zip_equal(index, counts))
    number = number * count + part;
  return number;
}

std::string nvptx::operandList(size_t first, size_t count) {
  std::string list = "{";
  for (size_t number : seq(first, first + count))
    list += (number == first ? "$" : ", $") + std::to_string(number);
  return list + "}";
}

std::pair<std::string, std::string> nvptx::accessOf(int64_t bytes, size_t words,
                                                    size_t first) {
  if (words == 1)
    return {formatv("b{0}", 8 * bytes), formatv("${0}", first)};
  return {formatv("v{0}.b32", words), operandList(first, words)};
}

Type *Thread::typeOf(mlir::Type scalar) {
  if (scalar.isF32())
    return getFloatTy();
  if (scalar.isF16())
    return getHalfTy();
  if (scalar.isBF16())
    return getBFloatTy();
  return getIntNTy(scalar.getIntOrFloatBitWidth());
}

static StringRef constraintOf(Type *type) {
  if (type->isFloatTy())
    return "f";
  if (type->isPointerTy() || type->isIntegerTy(64))
    return "l";
  if (type->isIntegerTy(1))
    return "b";
  return type->isIntegerTy(16) ? "h" : "r";
}

Registers Thread::emit(const Assembly &assembly, bool hasEffect) {
  SmallVector<std::string> constraints;
  for (Type *result : assembly.results)
    constraints.push_back("=" + constraintOf(result).str());
  // LLVM numbers every input, so the tied ones go last.
  ArrayRef<Register> given = assembly.inputs;
  Registers inputs(given.drop_front(assembly.tied));
  for (Register input : inputs)
    constraints.push_back(constraintOf(input->getType()).str());
  for (size_t result : seq(assembly.tied)) {
    inputs.push_back(given[result]);
    constraints.push_back(std::to_string(result));
  }
  if (hasEffect)
    constraints.emplace_back("~{memory}");

  size_t count = assembly.results.size();
  Type *result = count == 0   ? getVoidTy()
                 : count == 1 ? assembly.results.front()
                              : StructType::get(Context, assembly.results);
  auto *type = FunctionType::get(
      result,
      map_to_vector(inputs, [](Register input) { return input->getType(); }),
      /*isVarArg=*/false);
  CallInst *call = CreateCall(
      InlineAsm::get(type, assembly.text, join(constraints, ","), hasEffect),
      inputs);
  call->setDoesNotThrow();
  if (hasEffect) {
    call->setConvergent();
  } else {
    call->setDoesNotAccessMemory();
    call->addFnAttr(Attribute::WillReturn);
  }
  Registers results;
  for (unsigned index : seq<unsigned>(count))
    results.push_back(count == 1 ? call : CreateExtractValue(call, index));
  return results;
}

Register Thread::compute(const Twine &instruction, ArrayRef<Register> inputs) {
  std::string operands = operandList(0, inputs.size() + 1);
  return compute(
             {(instruction + " " + StringRef(operands).trim("{}") + ";").str(),
              {inputs.front()->getType()},
              Registers(inputs)})
      .front();
}

BasicBlock *Thread::newBlock(StringRef name) {
  return BasicBlock::Create(Context, name, GetInsertBlock()->getParent());
}

void Thread::when(Register condition, function_ref<void()> then, bool isRare) {
  branch(
      condition,
      [&] {
        then();
        return Registers();
      },
      [] { return Registers(); }, isRare);
}

Registers Thread::branch(Register condition, function_ref<Registers()> then,
                         function_ref<Registers()> otherwise, bool isRare) {
  if (auto *known = dyn_cast<ConstantInt>(condition))
    return known->isOne() ? then() : otherwise();
  std::array sides{newBlock("then"), newBlock("else")};
  CreateCondBr(condition, sides[0], sides[1],
               isRare ? MDBuilder(Context).createUnlikelyBranchWeights()
                      : nullptr);
  std::array<Registers, 2> given;
  for (auto [side, values, build] :
       zip_equal(sides, given, std::array{then, otherwise})) {
    SetInsertPoint(side);
    values = build();
    side = GetInsertBlock();
  }
  BasicBlock *merge = newBlock("merge");
  for (BasicBlock *side : sides)
    BranchInst::Create(merge, side);
  SetInsertPoint(merge);

  // A broadcast tile has few distinct values, and so needs few phis.
  DenseMap<std::pair<Register, Register>, Register> phis;
  Registers merged;
  for (auto [a, b] : zip_equal(given[0], given[1])) {
    Register &value = phis[{a, b}];
    if (!value && a != b) {
      PHINode *phi = CreatePHI(a->getType(), 2);
      phi->addIncoming(a, sides[0]);
      phi->addIncoming(b, sides[1]);
      value = phi;
    }
    merged.push_back(a == b ? a : value);
  }
  return merged;
}

Register Thread::id() {
  return CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_tid_x, {});
}

Register Thread::positionIn(const sched::AxisMap &map) {
  // Bits that move by the same distance move together.
  std::map<int, unsigned> masks;
  for (unsigned bit = 1; bit < sched::ThreadsPerGroup; bit *= 2)
    if (int64_t place = map.threadPart(bit))
      masks[static_cast<int>(Log2_64(place) - Log2_32(bit))] |= bit;
  Register position = nullptr;
  for (auto [distance, mask] : masks) {
    Register bits = CreateAnd(id(), mask);
    bits =
        distance >= 0 ? CreateShl(bits, distance) : CreateLShr(bits, -distance);
    position =
        position ? CreateOr(position, bits, "", /*IsDisjoint=*/true) : bits;
  }
  return position ? position : i32(0);
}

Registers Thread::positionIn(const Frame &frame) {
  return map_to_vector<4>(seq(frame.rank()), [&](size_t axis) {
    return positionIn(frame.map(axis));
  });
}

Register Thread::isFirstWith(unsigned mask) {
  unsigned others = ~mask & (sched::ThreadsPerGroup - 1);
  return others ? CreateIsNull(CreateAnd(id(), others)) : getTrue();
}

Register Thread::isElected() {
  return CreateExtractValue(
      CreateIntrinsic(Intrinsic::nvvm_elect_sync, i32(-1)), 1);
}

Register Thread::shuffle(StringRef mode, Register value, unsigned lane) {
  Intrinsic::ID which = mode == "idx" ? Intrinsic::nvvm_shfl_sync_idx_i32
                                      : Intrinsic::nvvm_shfl_sync_bfly_i32;
  Registers words = toWords(value);
  for (Register &word : words)
    word = CreateTruncOrBitCast(
        CreateIntrinsic(which,
                        {i32(-1), CreateZExtOrBitCast(word, getInt32Ty()),
                         i32(lane), i32(sched::ThreadsPerWarp - 1)}),
        word->getType());
  return fromWords(words, value->getType(), 1).front();
}

Register
Thread::combineLanes(Register value, unsigned mask,
                     function_ref<Register(Register, Register)> combine) {
  assert(mask < sched::ThreadsPerWarp && "only a warp's lanes can be shuffled");
  for (unsigned bit = 1; bit <= mask; bit *= 2)
    if (mask & bit)
      value = combine(value, fromLane(value, bit));
  return value;
}

Register Thread::extremum(Intrinsic::ID which, Register a, Register b) {
  return CreateBinaryIntrinsic(which, a, b);
}

Register Thread::vectorOf(ArrayRef<Register> elements) {
  using namespace PatternMatch;
  // Elements that were taken from one vector, in order, are that vector.
  auto *type =
      FixedVectorType::get(elements.front()->getType(), elements.size());
  Register whole = nullptr;
  if (match(elements.front(), m_ExtractElt(m_Value(whole), m_Zero())) &&
      whole->getType() == type &&
      all_of(enumerate(elements), [&](auto element) {
        return match(
            element.value(),
            m_ExtractElt(m_Specific(whole), m_SpecificInt(element.index())));
      }))
    return whole;
  whole = PoisonValue::get(type);
  for (auto [index, element] : enumerate(elements))
    whole = CreateInsertElement(whole, element, index);
  return whole;
}

Registers Thread::pack(ArrayRef<Register> values) {
  if (values.size() % 2 != 0 || !values.front()->getType()->is16bitFPTy())
    return Registers(values);
  Registers pairs;
  for (size_t first = 0; first < values.size(); first += 2)
    pairs.push_back(vectorOf(values.slice(first, 2)));
  return pairs;
}

Registers Thread::unpack(ArrayRef<Register> packed) {
  Registers values;
  for (Register value : packed) {
    auto *vector = dyn_cast<FixedVectorType>(value->getType());
    if (!vector)
      values.push_back(value);
    for (unsigned index : seq(vector ? vector->getNumElements() : 0))
      values.push_back(CreateExtractElement(value, index));
  }
  return values;
}

Registers Thread::toWords(ArrayRef<Register> elements) {
  Registers stored(elements);
  // As an integer, LLVM would negate it with an instruction of its own.
  if (stored.front()->getType()->isFloatTy())
    return stored;
  for (Register &element : stored)
    if (element->getType()->isIntegerTy(1))
      element = CreateZExt(element, getInt8Ty());
  size_t bits = stored.front()->getType()->getPrimitiveSizeInBits();
  size_t step = std::clamp<size_t>(32 / bits, 1, stored.size());
  Registers words;
  for (size_t first = 0; first < stored.size(); first += step) {
    Register word = step == 1 ? stored[first]
                              : vectorOf(ArrayRef(stored).slice(first, step));
    word = CreateBitCast(word, getIntNTy(bits * step));
    if (bits == 64)
      words.append({CreateTrunc(word, getInt32Ty()),
                    CreateTrunc(CreateLShr(word, 32), getInt32Ty())});
    else
      words.push_back(bits * step == 8 ? CreateZExt(word, getInt16Ty()) : word);
  }
  return words;
}

Registers Thread::fromWords(ArrayRef<Register> words, Type *element,
                            int64_t count) {
  if (words.front()->getType()->isFloatTy())
    return Registers(words);
  Type *stored = element->isIntegerTy(1) ? getInt8Ty() : element;
  auto bits = static_cast<int64_t>(stored->getPrimitiveSizeInBits());
  int64_t step = std::clamp<int64_t>(32 / bits, 1, count);
  Registers elements;
  for (size_t next = 0; next < words.size(); ++next) {
    Register word = CreateZExtOrTrunc(words[next], getIntNTy(bits * step));
    if (bits == 64)
      word = CreateOr(word, CreateShl(CreateZExt(words[++next], stored), 32));
    elements.append(unpack(CreateBitCast(
        word, step == 1 ? stored : FixedVectorType::get(stored, step))));
  }
  if (stored != element)
    for (Register &value : elements)
      value = CreateIsNotNull(value);
  return elements;
}
