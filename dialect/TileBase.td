#ifndef ATTILE_DIALECT_TILEBASE_TD
#define ATTILE_DIALECT_TILEBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::attile::tile";
  let summary = "What a kernel computes, on whole tiles";
  let description = [{
    A tile is a statically shaped `tensor` of rank one or more. Arithmetic and
    control flow come from `arith`, `math` and `scf`; this dialect adds only
    what they lack. Indices are `i32`, and the `index` type does not appear.

    Floating-point results are rounded to their type after each operation.
    Integers wrap, unless an operation is marked `nsw`. The front end guards
    divisors and shift counts, so no operation has undefined behaviour.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
}

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

def Tile_ViewType : TypeDef<Tile_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "a tensor in memory";
  let description = [{
    Its extents and strides are known only at run time: `!tile.view<4 x bf16>`
    has four axes.
  }];
  let parameters = (ins "unsigned":$rank, "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $rank `x` $elementType `>`";
}

def Tile_Scalar : AnyTypeOf<[I1, I8, I32, I64, F8E4M3FN, F8E5M2, F16, BF16, F32],
                            "scalar">;
class Tile_Of<list<Type> elements> : StaticShapeTensorOf<elements>;
def Tile_Tile : Tile_Of<[Tile_Scalar]>;
def Tile_Value : AnyTypeOf<[Tile_Scalar, Tile_Tile], "scalar or tile">;

def Tile_Reduction : I32EnumAttr<"Reduction", "a way to combine elements", [
    I32EnumAttrCase<"Sum", 0, "sum">,
    I32EnumAttrCase<"Max", 1, "max">,
    I32EnumAttrCase<"Min", 2, "min">]> {
  let cppNamespace = "::attile::tile";
}

def Tile_Access : OpInterface<"AccessOpInterface"> {
  let cppNamespace = "::attile::tile";
  let description = [{
    An operation on a box of a view, written `%view[%i, %start to %stop]`.

    Each axis of the view has an index. The axes listed in `axes`, in rising
    order, are ranges: they become the axes of the tile, and each has a stop.
    Position `p` of a range is index `start + p`, and is valid if that is below
    `stop`. Positions that are not valid read as zero and are not written.
  }];
  let methods = [
    InterfaceMethod<"", "::mlir::TypedValue<::attile::tile::ViewType>", "getView">,
    InterfaceMethod<"", "::mlir::OpOperand &", "getViewMutable">,
    InterfaceMethod<"", "::mlir::OperandRange", "getIndices">,
    InterfaceMethod<"", "::mlir::MutableOperandRange", "getIndicesMutable">,
    InterfaceMethod<"", "::mlir::OperandRange", "getStops">,
    InterfaceMethod<"", "::mlir::MutableOperandRange", "getStopsMutable">,
    InterfaceMethod<"", "::llvm::ArrayRef<int32_t>", "getAxes">,
    InterfaceMethod<"The size of each range.", "::llvm::ArrayRef<int64_t>", "getBox">
  ];
}

// The operands that Tile_Access describes.
defvar Tile_BoxOperands = (ins Variadic<I32>:$indices, Variadic<I32>:$stops,
                               DenseI32ArrayAttr:$axes);
defvar Tile_BoxFormat = "$view `` custom<Box>($indices, $stops, $axes) ";

#endif // ATTILE_DIALECT_TILEBASE_TD
