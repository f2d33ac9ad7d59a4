#ifndef ATTILE_DIALECT_TILEOPS_TD
#define ATTILE_DIALECT_TILEOPS_TD

include "dialect/TileBase.td"
include "mlir/Interfaces/FunctionInterfaces.td"

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

def Tile_LaunchOp : Tile_Op<"launch", [FunctionOpInterface, IsolatedFromAbove,
                                       NoTerminator, SingleBlock]> {
  let summary = "the code of one launch";
  let description = [{
    Its arguments are views and scalars; `tile.name` gives an argument's name in
    the source. The body is scalar code, which may load, and then one
    `tile.grid`. Scheduling replaces the grid with rings and roles.

    ```mlir
    tile.launch @copy(%x: !tile.view<1 x f32> {tile.name = "x"}, %n: i32) {
      tile.grid (%i) in (%n) { ... }
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       TypeAttrOf<FunctionType>:$function_type,
                       OptionalAttr<DictArrayAttr>:$arg_attrs,
                       OptionalAttr<DictArrayAttr>:$res_attrs);
  let regions = (region SizedRegion<1>:$region);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name,
                                 CArg<"::mlir::TypeRange", "{}">:$arguments)>];
  let extraClassDeclaration = [{
    ::mlir::Region *getCallableRegion() { return &getRegion(); }
    ::llvm::ArrayRef<::mlir::Type> getArgumentTypes() {
      return getFunctionType().getInputs();
    }
    ::llvm::ArrayRef<::mlir::Type> getResultTypes() { return {}; }
    /// Appends an argument that the source calls `name`.
    ::mlir::BlockArgument addArgument(::mlir::Type type, ::llvm::StringRef name);
  }];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Tile_GridOp : Tile_Op<"grid", [HasParent<"LaunchOp">, NoTerminator,
                                   MemoryEffects<[MemRead, MemWrite]>, SingleBlock]> {
  let summary = "runs its body at every point of a grid";
  let description = [{
    Points run in any order, and in parallel. No extent is negative, and there
    are fewer than 2^31 points.

    `trend` is a hint about the work of a point as its last index rises: 1 if it
    grows, -1 if it shrinks, 0 if it varies otherwise; absent if it is even.
    `heavy_start` hints that a point whose last index is 0 has far more than most.

    ```mlir
    tile.grid (%b, %t) in (%batch, %tiles) { ... }
    ```
  }];
  let arguments = (ins Variadic<I32>:$extents, OptionalAttr<SI32Attr>:$trend,
                       UnitAttr:$heavy_start);
  let regions = (region SizedRegion<1>:$region);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::mlir::ValueRange":$extents)>];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

def Tile_ExtentOp : Tile_Op<"extent", [Pure]> {
  let summary = "the extent of one axis of a view";
  let arguments = (ins Tile_ViewType:$view, I32Attr:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$view `axis` $axis attr-dict `:` qualified(type($view))";
  let hasVerifier = 1;
}

def Tile_SliceOp : Tile_Op<"slice", [MemoryEffects<[MemRead]>,
                                     AllTypesMatch<["view", "result"]>]> {
  let summary = "a view of part of one axis";
  let description = [{
    It is an error unless `0 <= start <= stop <= extent`.

    ```mlir
    %sequence = tile.slice %q axis 0 [%start, %stop] : !tile.view<3 x bf16>
    ```
  }];
  let arguments = (ins Tile_ViewType:$view, I32Attr:$axis, I32:$start, I32:$stop);
  let results = (outs Tile_ViewType:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$view, "unsigned":$axis,
                                 "::mlir::Value":$start, "::mlir::Value":$stop),
    [{ build($_builder, $_state, view.getType(), view, axis, start, stop); }]>];
  let assemblyFormat = [{
    $view `axis` $axis ` ` `[` $start `,` $stop `]` attr-dict `:` qualified(type($view))
  }];
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_Op<"load", [AttrSizedOperandSegments, Tile_Access]> {
  let summary = "reads a box of a view";
  let description = [{
    With no ranges the result is a scalar. A valid position outside the view is
    an error.

    ```mlir
    %key = tile.load %k[%b, %start to %keys, %g, %c0 to %c64]
        : !tile.view<4 x bf16> -> tensor<128x64xbf16>
    ```
  }];
  let arguments = !con((ins Arg<Tile_ViewType, "", [MemRead]>:$view), Tile_BoxOperands);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = Tile_BoxFormat #
      "attr-dict `:` qualified(type($view)) `->` type($result)";
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<int64_t> getBox() { return shapeOf(getType()); }
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [AttrSizedOperandSegments, Tile_Access]> {
  let summary = "writes a box of a view, or adds to it atomically";
  let description = [{
    ```mlir
    tile.store %row, %lse[%b, %h, %start to %queries]
        : tensor<128xf32>, !tile.view<3 x f32>
    tile.store add %part, %sum[%start to %stop] : tensor<64xf32>, !tile.view<1 x f32>
    ```
  }];
  let arguments = !con((ins Tile_Value:$value, Arg<Tile_ViewType, "", [MemWrite]>:$view),
                       Tile_BoxOperands, (ins UnitAttr:$add));
  let assemblyFormat = !strconcat("(`add` $add^)? $value `,` ", Tile_BoxFormat) #
      "attr-dict `:` type($value) `,` qualified(type($view))";
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<int64_t> getBox() { return shapeOf(getValue().getType()); }
  }];
  let hasVerifier = 1;
}

def Tile_GatherOp : Tile_Op<"gather"> {
  let summary = "reads one element for each position of some index tiles";
  let description = [{
    There is one index tile for each axis of the view. Where `valid` is false
    the result is zero; elsewhere an index outside the view is an error.
    A `term` is part of the scores, and a GPU reads it straight into registers.
  }];
  let arguments = (ins Arg<Tile_ViewType, "", [MemRead]>:$view,
                       Tile_Of<[I1]>:$valid, Variadic<Tile_Of<[I32]>>:$indices,
                       UnitAttr:$term);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $view `[` $indices `]` `where` $valid attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_ScatterOp : Tile_Op<"scatter"> {
  let summary = "writes, or adds atomically, one element for each position";
  let description = [{ The counterpart of `tile.gather`. }];
  let arguments = (ins Tile_Tile:$value, Arg<Tile_ViewType, "", [MemWrite]>:$view,
                       Tile_Of<[I1]>:$valid, Variadic<Tile_Of<[I32]>>:$indices,
                       UnitAttr:$add);
  let assemblyFormat = [{
    (`add` $add^)? $value `,` $view `[` $indices `]` `where` $valid attr-dict
    `:` type(operands)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "the vector 0, 1, 2, ...";
  let results = (outs 1DTensorOf<[I32]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

// An operation that moves the elements of its source and changes none.
class Tile_MoveOp<string mnemonic, Type source, dag attributes = (ins),
                  string format = "", Type result = Tile_Tile>
    : Tile_Op<mnemonic, [Pure]> {
  let arguments = !con((ins source:$source), attributes);
  let results = (outs result:$result);
  let assemblyFormat = "$source " # format #
      " attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_SplatOp : Tile_MoveOp<"splat", Tile_Scalar> {
  let summary = "a tile filled with one scalar";
}

def Tile_BroadcastOp : Tile_MoveOp<"broadcast", Tile_Tile> {
  let summary = "repeats axes of size one; the rank does not change";
}

def Tile_ReshapeOp : Tile_MoveOp<"reshape", Tile_Tile> {
  let summary = "the same elements, in row-major order, in another shape";
}

def Tile_TransposeOp : Tile_MoveOp<"transpose", Tile_Tile,
                                   (ins DenseI32ArrayAttr:$order), "$order"> {
  let summary = "permutes axes: axis `i` of the result is axis `order[i]`";
}

def Tile_ExtractOp : Tile_MoveOp<"extract", Tile_Tile,
    (ins DenseI64ArrayAttr:$offsets, DenseI64ArrayAttr:$steps),
    "`from` $offsets `step` $steps", Tile_Value> {
  let summary = "a constant slice of a tile";
  let description = [{
    The result has the source's rank, or is the one scalar at `offsets`. A step
    may be negative.
  }];
}

def Tile_ConcatOp : Tile_Op<"concat", [Pure]> {
  let summary = "joins tiles along an axis";
  let arguments = (ins Variadic<Tile_Tile>:$parts, I32Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$parts `axis` $axis attr-dict `:` type($parts) `->` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

def Tile_Matrix : 2DTensorOf<[F8E4M3FN, F8E5M2, F16, BF16, F32]>;

def Tile_DotOp : Tile_Op<"dot", [Pure]> {
  let summary = "`acc + a @ b`, accumulated in f32";
  let description = [{
    `a` and `b` have one element type. f32 operands keep f32 accuracy, unless
    `tf32` allows them to be rounded to 11 significant bits.

    ```mlir
    %out = tile.dot %p, %v, %acc
        : tensor<128x128xbf16>, tensor<128x64xbf16>, tensor<128x64xf32> -> tensor<128x64xf32>
    ```
  }];
  let arguments = (ins Tile_Matrix:$a, Tile_Matrix:$b,
                       Optional<2DTensorOf<[F32]>>:$acc, UnitAttr:$tf32);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    (`tf32` $tf32^)? $a `,` $b (`,` $acc^)? attr-dict
    `:` type($a) `,` type($b) (`,` type($acc)^)? `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_Summable : Tile_Of<[I1, I32, I64, F32]>;

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "combines the elements along an axis, which the result lacks";
  let description = [{
    A vector reduces to a scalar. `max` and `min` propagate NaN. On `i1` they
    are "any" and "all", and there is no `sum`.
  }];
  let arguments = (ins Tile_Reduction:$kind, Tile_Summable:$source, I32Attr:$axis);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$kind $source `axis` $axis attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_CumsumOp : Tile_Op<"cumsum", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "the inclusive running sum along an axis";
  let arguments = (ins Tile_Of<[I32, I64, F32]>:$source, I32Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source `axis` $axis attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_SoftmaxStepOp : Tile_Op<"softmax_step", [Pure, AttrSizedOperandSegments]> {
  let summary = "one step of an online softmax, against a stale shift";
  let description = [{
    Let `x` be `scores * scale`, and -inf where `keep` is false. For each row,
    with `top` the largest `x`:

    ```
    new_shift = top - shift > limit * ln 2 ? top : shift
    weights   = x == -inf ? 0 : exp(x - new_shift)
    fade      = new_shift == shift ? 1 : exp(shift - new_shift)
    new_sum   = sum * fade + the row's sum of weights
    new_acc   = acc * fade
    ```

    A row that has seen nothing has a shift of -inf. The weights are summed in
    f32, and then rounded to their own type. If `rows` is given, the rows from
    there on are padding, and their results may be anything.
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$scores, 1DTensorOf<[F32]>:$shift,
                       1DTensorOf<[F32]>:$sum, Optional<2DTensorOf<[F32]>>:$acc,
                       Optional<2DTensorOf<[I1]>>:$keep, Optional<F32>:$scale,
                       I32Attr:$limit, OptionalAttr<I64Attr>:$rows);
  let results = (outs Tile_Matrix:$weights, 1DTensorOf<[F32]>:$new_shift,
                      1DTensorOf<[F32]>:$new_sum, Optional<2DTensorOf<[F32]>>:$new_acc);
  let assemblyFormat = [{
    $scores `,` $shift `,` $sum (`acc` $acc^)? (`keep` $keep^)? (`scale` $scale^)?
    `limit` $limit attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_BoundedOp : Tile_Op<"bounded", [Pure, AllTypesMatch<["source", "result"]>,
                                         AllTypesMatch<["low", "high"]>,
                                         AllElementTypesMatch<["source", "low"]>]> {
  let summary = "the same tile, with a promise that its elements lie between two scalars";
  let description = [{
    It gives an interval to what has none, such as a loaded tile.
    `-tile-expand-hidden` removes it before any back end sees it.

    ```mlir
    %ids = tile.bounded %loaded from %least to %most : tensor<128xi32>, i32
    ```
  }];
  let arguments = (ins RankedTensorOf<[AnySignlessInteger]>:$source,
                       AnySignlessInteger:$low, AnySignlessInteger:$high);
  let results = (outs RankedTensorOf<[AnySignlessInteger]>:$result);
  let assemblyFormat = "$source `from` $low `to` $high attr-dict `:` type($source) `,` type($low)";
}

def Tile_HiddenOp : Tile_Op<"hidden", [Pure]> {
  let summary = "true only if a predicate is false everywhere";
  let description = [{
    It may be false even then. `-tile-expand-hidden` defines it, as scalar code
    on intervals, before any back end sees it.
  }];
  let arguments = (ins Tile_Of<[I1]>:$keep);
  let results = (outs I1:$result);
  let assemblyFormat = "$keep attr-dict `:` type($keep)";
}

//===----------------------------------------------------------------------===//
// Debugging
//===----------------------------------------------------------------------===//

def Tile_AssertOp : Tile_Op<"assert", [MemoryEffects<[MemWrite]>]> {
  let summary = "reports an error unless a condition holds";
  let description = [{
    `format` is a format string with one `{}` for each value. `bounds` marks the
    check of an access. The interpreter stops here; a GPU records the first
    failure and goes on.
  }];
  let arguments = (ins I1:$condition, StrAttr:$format, Variadic<Tile_Scalar>:$values,
                       UnitAttr:$bounds);
  let assemblyFormat = [{
    (`bounds` $bounds^)? $condition `,` $format (`(` $values^ `:` type($values) `)`)? attr-dict
  }];
  let hasCanonicalizeMethod = 1;
}

def Tile_PrintOp : Tile_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "prints a line; `format` has one `{}` for each value";
  let arguments = (ins StrAttr:$format, Variadic<Tile_Value>:$values);
  let assemblyFormat = "$format (`(` $values^ `:` type($values) `)`)? attr-dict";
}

def Tile_BreakpointOp : Tile_Op<"breakpoint", [MemoryEffects<[MemWrite]>]> {
  let summary = "stops in the debugger, if one is attached";
  let assemblyFormat = "attr-dict";
}

#endif // ATTILE_DIALECT_TILEOPS_TD
