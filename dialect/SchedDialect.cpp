// Registration and syntax of the `sched` dialect.

#include "dialect/Sched.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile::sched;
// NOLINTBEGIN(misc-unused-using-decls): the generated code uses them.
using attile::tile::parseBox;
using attile::tile::printBox;
// NOLINTEND(misc-unused-using-decls)

static ParseResult parseShape(AsmParser &parser, SmallVector<int64_t> &shape,
                              Type &element) {
  return failure(parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
                 parser.parseType(element));
}

static void printShape(AsmPrinter &printer, ArrayRef<int64_t> shape,
                       Type element) {
  for (int64_t size : shape)
    printer << size << 'x';
  printer << element;
}

#include "dialect/SchedDialect.cpp.inc"
#include "dialect/SchedEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/SchedAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/SchedTypes.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/SchedOps.cpp.inc"

void SchedDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/SchedAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialect/SchedTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialect/SchedOps.cpp.inc"
      >();
}

int64_t attile::sched::bytesOf(Type element) {
  return llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
}
