// The kernel as a whole: its parameter, and which threads run which role.
// runtime/KernelImage.h is the other side.

#include "backends/nvptx/Codegen.h"
#include "dialect/Views.h"

#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

static constexpr int64_t WordBytes = 8, MapBytes = 128, ParameterAlignment = 64,
                         MostParameterBytes = 32764;
static constexpr unsigned GlobalSpace = 1, SharedSpace = 3;

Codegen::Codegen(tile::LaunchOp launch, int capability, Module &module,
                 KernelImage &image)
    : launch(launch), module(module), image(image),
      thread(module.getContext(), capability) {}

/// A PTX identifier that resembles `name`.
static std::string identifierOf(StringRef name) {
  std::string identifier = "attile_";
  for (char letter : name)
    identifier.push_back(isAlnum(letter) ? letter : '_');
  return identifier;
}

void Codegen::declare() {
  int64_t words =
      static_cast<int64_t>(image.maps.size()) * MapBytes / WordBytes;
  for (mlir::Type type : launch.getArgumentTypes()) {
    firstWords.push_back(words);
    auto view = dyn_cast<tile::ViewType>(type);
    words += view ? 1 + 2 * view.getRank() : 1;
  }
  firstWords.push_back(words);
  words += static_cast<int64_t>(Extra::Count);
  auto bytes =
      static_cast<int64_t>(alignTo(words * WordBytes, ParameterAlignment));
  if (bytes > MostParameterBytes) {
    emitError(launch.getLoc())
        << "the tensors and numbers that this grid uses take " << bytes
        << " bytes to describe, and a GPU's limit is " << MostParameterBytes;
    hasFailed = true;
  }

  for (sched::RoleOp role : launch.getOps<sched::RoleOp>()) {
    image.threads +=
        static_cast<int>(role.getGroups()) * sched::ThreadsPerGroup;
    image.persistent |= role.getGroups() == 0;
  }
  image.threads += image.persistent ? sched::ThreadsPerGroup : 0;
  image.name = identifierOf(launch.getName());

  LLVMContext &context = module.getContext();
  function =
      Function::Create(FunctionType::get(thread.getVoidTy(), thread.getPtrTy(),
                                         /*isVarArg=*/false),
                       Function::ExternalLinkage, image.name, module);
  function->setCallingConv(CallingConv::PTX_Kernel);
  function->setConvergent();
  function->setDoesNotThrow();
  function->addFnAttr("nvvm.maxntid", std::to_string(image.threads));
  if (image.persistent)
    function->addFnAttr("nvvm.minctasm", "1");
  function->addParamAttrs(
      0, AttrBuilder(context)
             .addByValAttr(ArrayType::get(thread.getInt8Ty(), bytes))
             .addAlignmentAttr(ParameterAlignment)
             .addAttribute("nvvm.grid_constant"));
  thread.SetInsertPoint(BasicBlock::Create(context, "entry", function));

  auto *shared = new GlobalVariable(
      module, ArrayType::get(thread.getInt8Ty(), 0), /*isConstant=*/false,
      GlobalValue::ExternalLinkage, nullptr, "shared", nullptr,
      GlobalValue::NotThreadLocal, SharedSpace);
  shared->setAlignment(Align(sched::SwizzleBytes));
  sharedBase = thread.CreatePtrToInt(shared, thread.getInt32Ty());
}

Register Codegen::word(int64_t number, Type *type) {
  LoadInst *load = thread.CreateLoad(
      type, thread.CreateConstInBoundsGEP1_64(thread.getInt64Ty(),
                                              function->getArg(0), number));
  load->setMetadata(LLVMContext::MD_invariant_load,
                    MDNode::get(module.getContext(), {}));
  return load;
}

Register Codegen::word(Extra extra, Type *type) {
  return word(firstWords.back() + static_cast<int64_t>(extra), type);
}

Register Codegen::tensorMapAt(size_t number) {
  return thread.CreateConstInBoundsGEP1_64(
      thread.getInt8Ty(), function->getArg(0), number * MapBytes);
}

Codegen::View Codegen::viewOf(Value view) {
  int64_t first = firstWords[tile::rootOf(view).getArgNumber()];
  int64_t rank = cast<tile::ViewType>(view.getType()).getRank();
  View words{word(first, thread.getPtrTy(GlobalSpace)), {}, {}};
  for (int64_t axis : seq(rank)) {
    words.extents.push_back(word(first + 1 + axis, thread.getInt32Ty()));
    words.strides.push_back(
        axis == rank - 1 && tile::isAligned(view)
            ? thread.i64(1)
            : word(first + 1 + rank + axis, thread.getInt64Ty()));
  }
  return words;
}

void Codegen::emitRole(sched::RoleOp role) {
  values.clear();
  cursors.clear();
  for (mlir::BlockArgument argument : launch.getArguments()) {
    if (isa<tile::ViewType>(argument.getType()))
      continue;
    Type *type = thread.typeOf(argument.getType());
    bool isBool = type->isIntegerTy(1);
    Register value = word(firstWords[argument.getArgNumber()],
                          isBool ? thread.getInt32Ty() : type);
    define(argument, {isBool ? thread.CreateIsNotNull(value) : value});
  }
  for (mlir::Operation &op : *launch.getBody())
    if (!isa<sched::RingOp, sched::RoleOp>(op) &&
        (group ||
         none_of(op.getResultTypes(), IsaPred<mlir::RankedTensorType>)))
      emitAny(&op);
  emitBlock(*role.getBody());
}

/// The first four warps serve the lone threads, if there are any. Every warp of
/// a group must change its registers at the same instruction.
void Codegen::emitRoles() {
  SmallVector<sched::RoleOp> lone, grouped;
  for (sched::RoleOp role : launch.getOps<sched::RoleOp>())
    (role.getGroups() ? grouped : lone).push_back(role);
  auto setRegisters = [&](sched::RoleOp role) {
    constexpr uint32_t FileRegisters = 1 << 16;
    if (std::optional<uint32_t> count = role.getRegisters())
      thread.effect(formatv(
          "setmaxnreg.{0}.sync.aligned.u32 {1};",
          *count * image.threads > FileRegisters ? "inc" : "dec", *count));
  };
  Register warp = thread.uniform(
      thread.CreateUDiv(thread.id(), thread.i32(sched::ThreadsPerWarp)));
  Register quartet = thread.CreateUDiv(warp, thread.i32(sched::WarpsPerGroup));
  // Runs `body` on the threads that are left if `takes`, and ends them.
  auto divert = [&](Register takes, function_ref<void()> body) {
    BasicBlock *taken = thread.newBlock("role"),
               *rest = thread.newBlock("rest");
    thread.CreateCondBr(takes, taken, rest);
    thread.SetInsertPoint(taken);
    body();
    thread.CreateRetVoid();
    thread.SetInsertPoint(rest);
  };

  int64_t first = lone.empty() ? 0 : 1;
  if (!lone.empty())
    divert(thread.CreateIsNull(quartet), [&] {
      setRegisters(lone.front());
      for (auto [number, role] : enumerate(lone)) {
        sched::RoleOp own = role;
        divert(thread.CreateICmpEQ(warp, thread.getInt32(number)), [&] {
          SaveAndRestore lanes(hasLanes, needsLanes(own));
          if (hasLanes)
            return emitRole(own);
          thread.when(thread.isElected(), [&] { emitRole(own); });
        });
      }
    });
  for (sched::RoleOp role : grouped) {
    group = thread.CreateSub(quartet, thread.i32(first));
    warpInGroup = thread.CreateAnd(warp, sched::WarpsPerGroup - 1);
    first += role.getGroups();
    divert(role == grouped.back()
               ? thread.getTrue()
               : thread.CreateICmpULT(quartet, thread.i32(first)),
           [&] {
             setRegisters(role);
             emitRole(role);
           });
  }
  thread.CreateRetVoid();
}

/// Lets this launch start, as far as here, while the one before it is ending.
void Codegen::awaitPredecessor() {
  image.startsEarly = true;
  thread.afterPredecessor =
      thread
          .effect({"griddepcontrol.wait;\n\tgriddepcontrol.launch_"
                   "dependents;\n\tmov.b32 $0, 0;",
                   {thread.getInt32Ty()},
                   {}})
          .front();
}

mlir::LogicalResult Codegen::run() {
  if (isHopper())
    describeTensorMaps();
  declare();
  initializeBarriers();
  if (isHopper())
    awaitPredecessor();
  emitRoles();
  return mlir::failure(hasFailed);
}
