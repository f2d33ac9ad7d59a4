// Runs LLVM on the function that Codegen builds.

#include "backends/nvptx/Nvptx.h"

#include "backends/nvptx/Codegen.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Scalar.h"
#include "llvm/Transforms/Utils.h"

using namespace llvm;
using namespace attile;

// NOLINTBEGIN(readability-identifier-naming): LLVM's names.
extern "C" void LLVMInitializeNVPTXTargetInfo();
extern "C" void LLVMInitializeNVPTXTarget();
extern "C" void LLVMInitializeNVPTXTargetMC();
extern "C" void LLVMInitializeNVPTXAsmPrinter();
// NOLINTEND(readability-identifier-naming)

namespace {
/// Leaves out the passes whose time is quadratic or worse. The assembler
/// does their work too.
struct FewerPasses : OptPassGate {
  explicit FewerPasses(bool isHuge) : isHuge(isHuge) {}
  bool isEnabled() const override { return true; }
  bool shouldRunPass(StringRef name, StringRef) const override {
    return name != "slsr" &&
           !(isHuge &&
             is_contained({"codegenprepare", "machine-sink", "block-placement"},
                          name));
  }
  bool isHuge;
};
} // namespace

/// This LLVM is our own, and compiles one launch at a time.
static void setOption(StringRef name, bool value) {
  cl::getRegisteredOptions()[name]->addOccurrence(0, "",
                                                  value ? "true" : "false");
}

static std::unique_ptr<TargetMachine> createMachine(StringRef arch,
                                                    int capability) {
  static const Triple triple("nvptx64-nvidia-cuda");
  static const Target *const registered = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // LLVM takes a GPU's registers to be unlimited, and would hoist all that it
    // can out of loops. The assembler hoists what fits.
    setOption("disable-machine-licm", true);
    std::string unused;
    return TargetRegistry::lookupTarget(triple, unused);
  }();
  // PTX 8.3, of CUDA 12.3, has every instruction that the back end emits, but
  // does not know of Blackwell.
  return std::unique_ptr<TargetMachine>(registered->createTargetMachine(
      triple, arch, capability < 100 ? "+ptx83" : "+ptx87", TargetOptions(),
      std::nullopt, std::nullopt, CodeGenOptLevel::Less));
}

/// The code is already unrolled and specialised, and the assembler optimises it
/// again, so LLVM has only to tidy. Its full pipeline would double a first
/// call.
static void tidy(Module &module) {
  legacy::PassManager passes;
  passes.add(createPromoteMemoryToRegisterPass());
  passes.add(createInstSimplifyLegacyPass());
  passes.add(createEarlyCSEPass());
  passes.add(createDeadCodeEliminationPass());
  passes.run(module);
}

/// Loop strength reduction would try every split of such a sum, for minutes.
static bool hasLongSum(Function &function) {
  constexpr unsigned ManyTerms = 48;
  DenseMap<Value *, unsigned> terms;
  for (Instruction &instruction : instructions(function)) {
    if (!is_contained({Instruction::Add, Instruction::Sub},
                      instruction.getOpcode()))
      continue;
    unsigned count = terms.lookup_or(instruction.getOperand(0), 1U) +
                     terms.lookup_or(instruction.getOperand(1), 1U);
    if (count > ManyTerms)
      return true;
    terms[&instruction] = count;
  }
  return false;
}

mlir::FailureOr<KernelImage>
nvptx::compile(tile::LaunchOp launch, StringRef arch, std::string *llvmIr) {
  int capability = std::stoi(arch.drop_front(std::strlen("sm_")).str());
  std::unique_ptr<TargetMachine> machine = createMachine(arch, capability);
  LLVMContext context;
  context.setDiscardValueNames(!llvmIr);
  Module module("attile", context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());

  KernelImage image;
  if (failed(Codegen(launch, capability, module, image).run()))
    return mlir::failure();
  std::string problems;
  if (raw_string_ostream stream(problems);
      std::getenv("ATTILE_VERIFY") && verifyModule(module, &stream))
    return launch.emitError() << "the back end made invalid code: " << problems;
  tidy(module);
  if (llvmIr)
    raw_string_ostream(*llvmIr) << module;

  // Past either, those passes can take minutes.
  constexpr size_t ManyBlocks = 300, ManyInstructions = 12000;
  bool isHuge = any_of(module, [](Function &function) {
    return function.size() > ManyBlocks ||
           function.getInstructionCount() > ManyInstructions;
  });
  FewerPasses gate(isHuge);
  context.setOptPassGate(gate);
  setOption("join-liveintervals", !isHuge);
  setOption("disable-lsr", any_of(module, hasLongSum));

  SmallString<0> ptx;
  raw_svector_ostream stream(ptx);
  legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr,
                               CodeGenFileType::AssemblyFile);
  passes.run(module);
  image.ptx = ptx.str();
  return image;
}
