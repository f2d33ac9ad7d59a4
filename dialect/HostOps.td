#ifndef ATTILE_DIALECT_HOSTOPS_TD
#define ATTILE_DIALECT_HOSTOPS_TD

include "dialect/TileBase.td"

def Host_Dialect : Dialect {
  let name = "host";
  let cppNamespace = "::attile::host";
  let summary = "A kernel's code outside its grids";
  let description = [{
    The host part is straight-line code on `i1`, `i64` and `f64`, with its
    arithmetic from `arith` and `math`. It reads no tensor's elements. It is the
    trace of one call, and serves every other call that passes its guards.
  }];
  let dependentDialects = ["::attile::tile::TileDialect"];
}

class Host_Op<string mnemonic, list<Trait> traits = []>
    : Op<Host_Dialect, mnemonic, !listconcat([HasParent<"FuncOp">], traits)>;

def Host_Scalar : AnyTypeOf<[I1, I64, F64], "host scalar">;
def Host_Value : AnyTypeOf<[Host_Scalar, Tile_ViewType], "host scalar or view">;

def Host_FuncOp : Op<Host_Dialect, "func", [IsolatedFromAbove, SingleBlock]> {
  let summary = "the host part of a kernel";
  let arguments = (ins StrAttr:$kernel);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$kernel attr-dict-with-keyword $region";
}

def Host_InputOp : Host_Op<"input", [Pure]> {
  let summary = "one of the call's tensors or run-time scalars";
  let arguments = (ins I32Attr:$position, StrAttr:$label);
  let results = (outs Host_Value:$result);
  let assemblyFormat = "$position $label attr-dict `:` type($result)";
}

def Host_ExtentOp : Host_Op<"extent", [Pure]> {
  let summary = "the extent of one axis of an input";
  let arguments = (ins Tile_ViewType:$tensor, I32Attr:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor `axis` $axis attr-dict `:` qualified(type($tensor))";
}

def Host_ProcessorsOp : Host_Op<"processors", [Pure]> {
  let summary = "how many grid points run at once";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Host_ForGpuOp : Host_Op<"for_gpu", [Pure]> {
  let summary = "whether the launches are scheduled for a GPU";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def Host_GuardOp : Host_Op<"guard"> {
  let summary = "what the rest of the trace assumes";
  let description = [{ A call for which it is false needs another trace. }];
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}

def Host_CheckOp : Host_Op<"check"> {
  let summary = "refuses the call unless a condition holds";
  let description = [{
    `format` is a format string with one `{}` for each value. Every check runs
    before the first launch does.
  }];
  let arguments = (ins I1:$condition, StrAttr:$format, Variadic<Host_Scalar>:$values);
  let assemblyFormat = "$condition `,` $format (`(` $values^ `:` type($values) `)`)? attr-dict";
}

def Host_AllocOp : Host_Op<"alloc", [AttrSizedOperandSegments]> {
  let summary = "a new tensor: a result if it is returned, or else a workspace";
  let description = [{
    ```mlir
    %sum = host.alloc "sum" [%rows, %cols] fill %zero : f64 -> !tile.view<2 x f32>
    ```
  }];
  let arguments = (ins StrAttr:$label, Variadic<I64>:$shape, Optional<Host_Scalar>:$fill);
  let results = (outs Tile_ViewType:$result);
  let assemblyFormat = [{
    $label ` ` `[` $shape `]` (`fill` $fill^ `:` type($fill))? attr-dict
    `->` qualified(type($result))
  }];
}

def Host_ViewOp : Host_Op<"view", [Pure, AttrSizedOperandSegments]> {
  let summary = "another view of an input or an allocation";
  let description = [{
    Its first element is the tensor's at `origin`. Its axis `i` takes every
    `steps[i]`th element of the tensor's axis `sources[i]`, or repeats if that
    is -1. This covers slicing, permuting, broadcasting and splitting an axis.
  }];
  let arguments = (ins Tile_ViewType:$tensor, Variadic<I64>:$origin,
                       DenseI32ArrayAttr:$sources, Variadic<I64>:$extents,
                       Variadic<I64>:$steps);
  let results = (outs Tile_ViewType:$result);
  let assemblyFormat = [{
    $tensor `[` $origin `]` `axes` $sources `extents` ` ` `[` $extents `]`
    `steps` ` ` `[` $steps `]` attr-dict
    `:` qualified(type($tensor)) `->` qualified(type($result))
  }];
}

def Host_LaunchOp : Host_Op<"launch", [AttrSizedOperandSegments]> {
  let summary = "runs a `tile.launch`";
  let description = [{
    The callee's signature narrows each scalar. `points` is the size of its
    grid, unless only the device knows that.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<Host_Value>:$inputs,
                       Optional<I64>:$points);
  let assemblyFormat = [{
    $callee `(` $inputs `)` (`points` $points^)? attr-dict `:` `(` type($inputs) `)`
  }];
}

def Host_ReturnOp : Host_Op<"return", [Terminator]> {
  let summary = "what the kernel returns";
  let description = [{
    In `structure`, an array is a tuple, `unit` is `None`, and a string is the
    next value and names its variable.

    ```mlir
    host.return %out, %lse : !tile.view<4 x f16>, !tile.view<3 x f32> as ["out", "lse"]
    ```
  }];
  let arguments = (ins Variadic<Host_Value>:$values, AnyAttr:$structure);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))? `as` $structure";
}

#endif // ATTILE_DIALECT_HOSTOPS_TD
