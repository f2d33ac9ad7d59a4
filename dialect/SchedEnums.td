#ifndef ATTILE_DIALECT_SCHEDENUMS_TD
#define ATTILE_DIALECT_SCHEDENUMS_TD

include "mlir/IR/EnumAttr.td"

def Sched_Barrier : I32EnumAttr<"Barrier", "one of the two barriers of a slot", [
    I32EnumAttrCase<"Full", 0, "full">,
    I32EnumAttrCase<"Free", 1, "free">]> {
  let cppNamespace = "::attile::sched";
}

#endif // ATTILE_DIALECT_SCHEDENUMS_TD
