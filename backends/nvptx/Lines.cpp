#include "backends/nvptx/Lines.h"

#include "dialect/Locations.h"
#include "runtime/Failure.h"

#include "llvm/IR/DIBuilder.h"
#include "llvm/IR/Module.h"

using namespace llvm;
using namespace attile;

/// It asks for directives only, so the code stays as it would be without them.
static void describe(Function &function, DIFile *file, unsigned line) {
  Module &module = *function.getParent();
  module.addModuleFlag(Module::Warning, "Debug Info Version",
                       DEBUG_METADATA_VERSION);
  DIBuilder builder(module);
  builder.createCompileUnit(dwarf::DW_LANG_Python, file, "attile",
                            /*isOptimized=*/true, "", 0, "",
                            DICompileUnit::DebugDirectivesOnly);
  function.setSubprogram(builder.createFunction(
      file, function.getName(), "", file, line,
      builder.createSubroutineType(builder.getOrCreateTypeArray({})), line,
      DINode::FlagZero, DISubprogram::SPFlagDefinition));
  builder.finalize();
}

void nvptx::setLine(Thread &thread, mlir::Location location) {
  std::vector<SourceLocation> places = tile::placesOf<SourceLocation>(location);
  if (places.empty())
    return;
  auto &[name, line, column] = places.front();
  // The assembler takes no escapes in a file's name.
  std::ranges::replace_if(
      name, [](char c) { return !isPrint(c) || c == '"' || c == '\\'; }, '?');
  LLVMContext &context = thread.getContext();
  DIFile *file = DIFile::get(context, name, "");
  Function &function = *thread.GetInsertBlock()->getParent();
  if (!function.getSubprogram())
    describe(function, file, line);
  thread.SetCurrentDebugLocation(DILocation::get(
      context, line, column,
      DILexicalBlockFile::get(context, function.getSubprogram(), file, 0)));
}
