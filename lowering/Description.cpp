// A scheduled launch, in words.

#include "lowering/Pipelines.h"
#include "lowering/Rings.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace attile;

std::string lowering::describe(tile::LaunchOp launch) {
  std::string text;
  llvm::raw_string_ostream out(text);
  for (sched::RoleOp role : launch.getOps<sched::RoleOp>()) {
    out << llvm::formatv(
        "  role {0,-16} {1} thread{2}", role.getName(),
        std::max<int>(role.getGroups() * sched::ThreadsPerGroup, 1),
        role.getGroups() ? "s" : "");
    if (std::optional<uint32_t> registers = role.getRegisters())
      out << ", " << *registers << " registers each";
    out << '\n';
  }
  for (sched::RingOp ring : launch.getOps<sched::RingOp>()) {
    if (ring.getName().ends_with("'s work"))
      continue;
    out << llvm::formatv("  ring {0,-16} {1} of {2:$[x]} ", ring.getName(),
                         ring.getSlots(),
                         llvm::make_range(ring.getType().getShape().begin(),
                                          ring.getType().getShape().end()))
        << ring.getType().getElementType() << ", "
        << llvm::divideCeil(dataBytes(ring), 1024) << " KB"
        << (sched::isCopiedInto(ring)     ? ", copied\n"
            : sched::isGatheredInto(ring) ? ", gathered\n"
                                          : "\n");
  }
  return text;
}
