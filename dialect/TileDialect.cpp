// Registration and syntax of the `tile` dialect.

#include "dialect/Tile.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile::tile;

#include "dialect/TileDialect.cpp.inc"
#include "dialect/TileEnums.cpp.inc"
#include "dialect/TileInterfaces.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/TileTypes.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/TileOps.cpp.inc"

static constexpr StringLiteral NameAttribute = "tile.name";

void TileDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialect/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialect/TileOps.cpp.inc"
      >();
}

Operation *TileDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                            Type type, Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

ArrayRef<int64_t> attile::tile::shapeOf(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? tile.getShape() : ArrayRef<int64_t>();
}

BlockArgument attile::tile::rootOf(Value view) {
  while (auto slice = view.getDefiningOp<SliceOp>())
    view = slice.getView();
  return cast<BlockArgument>(view);
}

StringRef attile::tile::nameOf(Value view) {
  BlockArgument root = rootOf(view);
  auto name =
      cast<LaunchOp>(root.getOwner()->getParentOp())
          .getArgAttrOfType<StringAttr>(root.getArgNumber(), NameAttribute);
  return name ? name.getValue() : "the tensor";
}

void LaunchOp::build(OpBuilder &builder, OperationState &state, StringRef name,
                     TypeRange arguments) {
  auto &properties = state.getOrAddProperties<Properties>();
  properties.sym_name = builder.getStringAttr(name);
  properties.function_type =
      TypeAttr::get(builder.getFunctionType(arguments, {}));
  Block &body = state.addRegion()->emplaceBlock();
  for (Type type : arguments)
    body.addArgument(type, state.location);
}

BlockArgument LaunchOp::addArgument(Type type, StringRef name) {
  Builder builder(getContext());
  unsigned index = getNumArguments();
  auto attributes = builder.getDictionaryAttr(
      builder.getNamedAttr(NameAttribute, builder.getStringAttr(name)));
  // Fails only for operations whose signature cannot change.
  (void)insertArgument(index, type, attributes, getLoc());
  return getArgument(index);
}

ParseResult LaunchOp::parse(OpAsmParser &parser, OperationState &result) {
  auto buildType = [](Builder &builder, ArrayRef<Type> arguments,
                      ArrayRef<Type> results,
                      function_interface_impl::VariadicFlag, std::string &) {
    return builder.getFunctionType(arguments, results);
  };
  return function_interface_impl::parseFunctionOp(
      parser, result, /*allowVariadic=*/false,
      getFunctionTypeAttrName(result.name), buildType,
      getArgAttrsAttrName(result.name), getResAttrsAttrName(result.name));
}

void LaunchOp::print(OpAsmPrinter &printer) {
  function_interface_impl::printFunctionOp(
      printer, *this, /*isVariadic=*/false, getFunctionTypeAttrName(),
      getArgAttrsAttrName(), getResAttrsAttrName());
}

void GridOp::build(OpBuilder &builder, OperationState &state,
                   ValueRange extents) {
  state.addOperands(extents);
  Block &body = state.addRegion()->emplaceBlock();
  for (Type type : extents.getTypes())
    body.addArgument(type, state.location);
}

ParseResult GridOp::parse(OpAsmParser &parser, OperationState &result) {
  SmallVector<OpAsmParser::Argument> indices;
  SmallVector<OpAsmParser::UnresolvedOperand> extents;
  Type i32 = parser.getBuilder().getI32Type();
  if (parser.parseArgumentList(indices, OpAsmParser::Delimiter::Paren) ||
      parser.parseKeyword("in") ||
      parser.parseOperandList(extents, OpAsmParser::Delimiter::Paren) ||
      parser.resolveOperands(extents, i32, result.operands) ||
      parser.parseOptionalAttrDictWithKeyword(result.attributes))
    return failure();
  for (OpAsmParser::Argument &index : indices)
    index.type = i32;
  return parser.parseRegion(*result.addRegion(), indices);
}

void GridOp::print(OpAsmPrinter &printer) {
  printer << " (" << getBody()->getArguments() << ") in (" << getExtents()
          << ")";
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs());
  printer << ' ';
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

ParseResult
attile::tile::parseBox(OpAsmParser &parser,
                       SmallVectorImpl<OpAsmParser::UnresolvedOperand> &indices,
                       SmallVectorImpl<OpAsmParser::UnresolvedOperand> &stops,
                       DenseI32ArrayAttr &axes) {
  SmallVector<int32_t> ranged;
  auto parseIndex = [&]() -> ParseResult {
    if (parser.parseOperand(indices.emplace_back()))
      return failure();
    if (parser.parseOptionalKeyword("to"))
      return success();
    ranged.push_back(static_cast<int32_t>(indices.size() - 1));
    return parser.parseOperand(stops.emplace_back());
  };
  if (parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Square,
                                     parseIndex))
    return failure();
  axes = parser.getBuilder().getDenseI32ArrayAttr(ranged);
  return success();
}

void attile::tile::printBox(OpAsmPrinter &printer, Operation *,
                            OperandRange indices, OperandRange stops,
                            ArrayRef<int32_t> axes) {
  printer << '[';
  for (auto [axis, index] : llvm::enumerate(indices)) {
    printer << (axis ? ", " : "") << index;
    if (const auto *range = llvm::find(axes, axis); range != axes.end())
      printer << " to " << stops[range - axes.begin()];
  }
  printer << ']';
}
