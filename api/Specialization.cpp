#include "api/Specialization.h"

#include "api/BuildId.h"
#include "api/Locks.h"
#include "backends/nvptx/Nvptx.h"
#include "backends/plan/Translate.h"
#include "dialect/Locations.h"
#include "dialect/Sched.h"
#include "dialect/Views.h"
#include "lowering/Pipelines.h"
#include "runtime/ImageCache.h"
#include "runtime/Parameters.h"
#include "runtime/Try.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "runtime/Format.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"

#include <llvm/Support/ProgramStack.h>

#include <map>

using namespace mlir;

namespace attile {
namespace {

/// What every compilation in the process shares, under `Locks::compiler`.
struct Compiler {
  Compiler() {
    context.printOpOnDiagnostic(false);
    context.loadDialect<tile::TileDialect, sched::SchedDialect>();
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  /// By digest, so that specialisations that agree on a launch share its code.
  std::map<std::pair<const Gpu *, std::string>, const GpuKernel *> loaded;
};

/// Collects what MLIR reports while it lives.
class Diagnostics : ScopedDiagnosticHandler {
public:
  explicit Diagnostics(MLIRContext *context)
      : ScopedDiagnosticHandler(context) {
    setHandler([this](Diagnostic &diagnostic) {
      Failure failure{ErrorKind::Source, diagnostic.str(),
                      tile::placesOf<SourceLocation>(diagnostic.getLocation())};
      for (Diagnostic &note : diagnostic.getNotes())
        failure.message += "; " + note.str();
      if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
        remarks.push_back(std::move(failure));
      else if (!error)
        error = std::move(failure);
    });
  }

  /// The first error, if a step failed, or left `op` invalid under
  /// ATTILE_VERIFY.
  Expected<> check(LogicalResult step, Operation *op) {
    const char *verifying = std::getenv("ATTILE_VERIFY");
    if (succeeded(step) && verifying && StringRef(verifying) == "1")
      step = verify(op);
    if (succeeded(step))
      return {};
    return std::unexpected(error.value_or(
        Failure{ErrorKind::Source, "this launch cannot be compiled",
                tile::placesOf<SourceLocation>(op->getLoc())}));
  }

  std::vector<Failure> remarks;

private:
  std::optional<Failure> error;
};

/// Passes recurse along chains of values, which may be as long as `root`. So a
/// step gets a stack in proportion, whatever the caller's is.
template <typename Step>
auto withStackFor(Operation *root, const Step &step) {
  constexpr std::size_t LeastBytes = 8 << 20, BytesForEachOp = 4 << 10,
                        MostBytes = 2U << 30;
  std::size_t bytes = LeastBytes;
  root->walk([&](Operation *) { bytes += BytesForEachOp; });
  return llvm::runOnNewStack<decltype(step())>(
      std::min(bytes, MostBytes), llvm::function_ref<decltype(step())()>(step));
}

/// A copy of one launch, on its way through the passes.
class Lowering {
public:
  Lowering(tile::LaunchOp source, const Alignment &alignment)
      : diagnostics(source.getContext()),
        module(ModuleOp::create(source.getLoc())), launch(source.clone()) {
    module->push_back(launch);
    for (unsigned i = 0; i < alignment.size(); ++i)
      if (alignment[i])
        tile::setAligned(launch, i);
  }

  Expected<> optimize() {
    return diagnostics.check(
        withStackFor(launch, [&] { return lowering::optimize(launch); }),
        launch);
  }

  Expected<> schedule(std::string_view arch) {
    std::optional<lowering::Target> found = lowering::findTarget(arch);
    if (!found)
      return fail(
          ErrorKind::Value,
          text::format(
              "attile cannot compile for '{}', but for sm_80, sm_86, "
              "sm_89, sm_90a (an H100 or an H200), sm_100 and sm_120{}",
              arch,
              arch.contains(':')
                  ? ", with the options :slots=N, :cache=MB and :rotate=0"
                  : ""));
    target = *found;
    return diagnostics.check(
        withStackFor(launch,
                     [&] { return lowering::schedule(launch, target); }),
        launch);
  }

  Expected<KernelImage> emit(std::string *llvmIr = nullptr) {
    FailureOr<KernelImage> image = withStackFor(
        launch, [&] { return nvptx::compile(launch, target.arch, llvmIr); });
    if (failed(image))
      ATTILE_TRY(diagnostics.check(failure(), launch));
    return std::move(*image);
  }

  Diagnostics diagnostics;
  OwningOpRef<ModuleOp> module;
  tile::LaunchOp launch;
  /// What it was scheduled for.
  lowering::Target target;
};

} // namespace

struct Specialization::Ir {
  OwningOpRef<ModuleOp> module;
  std::vector<tile::LaunchOp> launches;
};

static Compiler &compiler() {
  // Never destroyed: kernels in other static objects outlive it otherwise.
  static auto *shared = new Compiler;
  return *shared;
}

static std::string print(Operation *op, OpPrintingFlags flags = {}) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream, flags.assumeVerified().useLocalScope());
  return text + "\n";
}

/// Names all that the GPU code of `launch` depends on. That includes locations,
/// which the code reports when a check fails.
static std::string digestOf(tile::LaunchOp launch, std::string_view arch) {
  llvm::BLAKE3 hash;
  hash.update(StringRef(buildId()));
  hash.update(text::format("\n{}\n", arch));
  hash.update(print(launch, OpPrintingFlags().enableDebugInfo()));
  return llvm::toHex(hash.final<20>(), /*LowerCase=*/true);
}

Expected<std::string> archOf(const Gpu &gpu) {
  std::string own = text::format("sm_{}", gpu.capability());
  if (lowering::findTarget(own + "a"))
    return own + "a";
  // Code that uses no feature of one architecture alone runs on all later ones.
  for (int capability = gpu.capability(); capability > 0; --capability)
    if (std::string arch = text::format("sm_{}", capability);
        lowering::findTarget(arch))
      return arch;
  return fail(
      ErrorKind::Device,
      text::format("this GPU is {}, but attile needs sm_80 (Ampere) or later",
                   own));
}

Alignment alignmentOf(std::span<const Operand> operands) {
  Alignment alignment;
  for (std::size_t i = 0; i < std::min(operands.size(), alignment.size()); ++i)
    if (const auto *view = std::get_if<TensorView>(&operands[i]))
      alignment[i] = isAligned(*view);
  return alignment;
}

Specialization::Specialization() = default;

Specialization::~Specialization() {
  std::lock_guard lock(locks().compiler);
  ir.reset();
}

Expected<std::unique_ptr<Specialization>>
Specialization::create(const frontend::Function &kernel,
                       std::vector<frontend::Argument> arguments,
                       Processors processors, frontend::Tracing *tracing) {
  // Made before the lock is taken, because its destructor takes it too.
  std::unique_ptr<Specialization> self(new Specialization);
  std::lock_guard lock(locks().compiler);
  Diagnostics diagnostics(&compiler().context);
  frontend::Result<OwningOpRef<ModuleOp>> module = frontend::specialize(
      compiler().context, kernel, arguments, processors, tracing);
  if (!module)
    return std::unexpected(convert(module.error()));
  ATTILE_TRY(diagnostics.check(success(), **module));
  ATTILE_ASSIGN(self->hostPlan, translateToPlan(**module));

  (*module)->walk([&](Operation *op) {
    self->breaks |= isa<tile::BreakpointOp>(op);
    self->prints |= isa<tile::PrintOp>(op);
  });
  self->arguments = std::move(arguments);
  self->ir = std::make_unique<Ir>(Ir{std::move(*module)});
  for (const Plan::Launch &launch : self->hostPlan.launches)
    self->ir->launches.push_back(
        self->ir->module->lookupSymbol<tile::LaunchOp>(launch.symbol));
  return self;
}

template <typename Make>
Expected<const Specialization::Code *> Specialization::findOrMake(Key key,
                                                                  Make make) {
  auto find = [&]() -> const Code * {
    std::shared_lock lock(locks().tables);
    for (const auto &[known, code] : made)
      if (known == key)
        return &code;
    return nullptr;
  };
  if (const Code *code = find()) [[likely]]
    return code;

  std::lock_guard compiling(locks().compiler);
  if (const Code *code = find())
    return code;
  Lowering lowering(ir->launches[key.launch], key.alignment);
  ATTILE_ASSIGN(Code code, make(lowering));
  std::lock_guard lock(locks().tables);
  return &made.emplace_back(std::move(key), std::move(code)).second;
}

Expected<const interpreter::Program *>
Specialization::program(std::size_t launch, std::string_view arch,
                        Alignment alignment, interpreter::Apart apart) {
  auto make = [&](Lowering &lowering) -> Expected<Code> {
    ATTILE_TRY(lowering.optimize());
    if (!arch.empty())
      ATTILE_TRY(lowering.schedule(arch));
    ATTILE_ASSIGN(auto program, withStackFor(lowering.launch, [&] {
                    return interpreter::decode(lowering.launch, apart);
                  }));
    return Code{std::move(program)};
  };
  if (arch.empty())
    alignment.reset();
  ATTILE_ASSIGN(
      const Code *code,
      findOrMake({launch, std::string(arch), alignment, nullptr, apart}, make));
  return code->program.get();
}

Expected<const GpuKernel *> Specialization::kernel(std::size_t launch,
                                                   std::string_view arch,
                                                   Alignment alignment,
                                                   Gpu &gpu) {
  auto make = [&](Lowering &lowering) -> Expected<Code> {
    ATTILE_ASSIGN(std::string target,
                  arch.empty() ? archOf(gpu) : std::string(arch));
    std::string digest = digestOf(lowering.launch, target);
    const GpuKernel *&kernel = compiler().loaded[{&gpu, digest}];
    if (kernel)
      return Code{nullptr, kernel};

    ImageCache cache;
    std::optional<KernelImage> image = cache.find(digest);
    if (!image) {
      ATTILE_TRY(lowering.optimize());
      ATTILE_TRY(lowering.schedule(target));
      ATTILE_ASSIGN(image, lowering.emit());
      cache.insert(digest, *image);
    }
    ATTILE_ASSIGN(kernel, gpu.load(std::move(*image)));
    return Code{nullptr, kernel};
  };
  ATTILE_ASSIGN(const Code *code,
                findOrMake({launch, std::string(arch), alignment, &gpu}, make));
  return code->kernel;
}

std::string Specialization::text() const {
  std::lock_guard lock(locks().compiler);
  return print(*ir->module);
}

Expected<CompiledLaunch> Specialization::compile(std::size_t launch,
                                                 std::string_view arch,
                                                 Alignment alignment,
                                                 Stage last,
                                                 Sources sources) const {
  std::lock_guard lock(locks().compiler);
  Lowering lowering(ir->launches[launch], alignment);
  CompiledLaunch result{hostPlan.launches[launch].symbol};
  ATTILE_TRY(lowering.optimize());
  result.tile = print(lowering.launch);
  if (last >= Stage::Sched) {
    ATTILE_TRY(lowering.schedule(arch));
    result.sched = print(lowering.launch);
    result.description = lowering::describe(lowering.launch);
  }
  if (last >= Stage::Ptx) {
    ATTILE_ASSIGN(KernelImage image, lowering.emit(&result.llvm));
    result.ptx = image.ptx;
    result.image = std::make_shared<KernelImage>(std::move(image));
  }
  for (std::uint32_t i = 0; i < alignment.size(); ++i)
    if (alignment[i])
      result.aligned.push_back(i);
  for (const Failure &remark : lowering.diagnostics.remarks)
    result.remarks.push_back(render("remark", remark, sources));
  return result;
}

} // namespace attile
