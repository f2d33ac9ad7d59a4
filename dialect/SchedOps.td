#ifndef ATTILE_DIALECT_SCHEDOPS_TD
#define ATTILE_DIALECT_SCHEDOPS_TD

include "dialect/SchedEnums.td"
include "dialect/TileBase.td"

def Sched_Dialect : Dialect {
  let name = "sched";
  let cppNamespace = "::attile::sched";
  let summary = "How one block of a GPU runs a launch";
  let description = [{
    A scheduled `tile.launch` holds scalar code, which every role evaluates for
    itself, then rings, then roles. The roles run at once, and meet only at the
    operations of this dialect. Every shared buffer and barrier is here; the
    back end adds none.

    A tile in a role is one group's share of the source's tile, and its type
    carries a `#sched.layout`. Every block of the launch runs the same roles.
  }];
  let dependentDialects = ["::attile::tile::TileDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

class Sched_Op<string mnemonic, list<Trait> traits = []>
    : Op<Sched_Dialect, mnemonic, traits>;

def Sched_LayoutAttr : AttrDef<Sched_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "which thread of a group holds which elements of a tile";
  let description = [{
    `axes` has a pattern for each axis, with commas between them. It says where
    each bit of a position comes from, the lowest first: a digit is that bit of
    the thread's number, and a dot is the register's. `r` and `c` stand for the
    rows and the columns of the tensor cores' fragment, and `-` for an axis that
    each thread holds all of. dialect/Layout.h has an example.

    `partial` marks a vector of rows whose value is the sum of what the threads
    along each row hold. A layout never changes what an operation computes.
  }];
  let parameters = (ins StringRefParameter<>:$axes,
                        DefaultValuedParameter<"bool", "false">:$partial);
  let assemblyFormat = "`<` $axes (`,` struct($partial)^)? `>`";
  let genVerifyDecl = 1;
}

class Sched_ShapedType<string name, string typeMnemonic>
    : TypeDef<Sched_Dialect, name> {
  let mnemonic = typeMnemonic;
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType);
  let assemblyFormat = "`<` custom<Shape>($shape, $elementType) `>`";
}

def Sched_RingType : Sched_ShapedType<"Ring", "ring"> {
  let summary = "a ring of buffers in shared memory";
  let description = [{
    The shape is one slot's. A matrix is stored in swizzled panels, for the copy
    engine and the tensor cores. A vector is a plain array.
  }];
}

def Sched_WindowType : Sched_ShapedType<"Window", "window"> {
  let summary = "part of one slot of a ring";
}

// For operations whose order matters although they name no memory.
defvar Sched_Ordered = MemoryEffects<[MemRead, MemWrite]>;

//===----------------------------------------------------------------------===//
// Structure
//===----------------------------------------------------------------------===//

def Sched_RingOp : Sched_Op<"ring", [HasParent<"::attile::tile::LaunchOp">,
                                     MemoryEffects<[MemAlloc]>]> {
  let summary = "declares buffers that are filled and emptied in turn";
  let description = [{
    Each slot has two barriers. A phase of `full` ends after `writers` arrivals,
    and a phase of `free` after `readers`; a ring with neither has no barriers.
    Every warp arrives for itself, so a group counts four. The slots start
    `offset` bytes into shared memory, and hold garbage at first. A ring is
    `supplied` if those that read it never write it, and so never wait for each
    other.

    ```mlir
    %keys = sched.ring "k" slots 2 writers 1 readers 8 at 32768 : <128x128xbf16>
    ```
  }];
  let arguments = (ins StrAttr:$name, ConfinedAttr<I32Attr, [IntPositive]>:$slots,
                       I32Attr:$writers, I32Attr:$readers, OptionalAttr<I32Attr>:$offset,
                       UnitAttr:$supplied);
  let results = (outs Sched_RingType:$result);
  let assemblyFormat = [{
    $name `slots` $slots `writers` $writers `readers` $readers (`at` $offset^)?
    (`supplied` $supplied^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_RoleOp : Sched_Op<"role", [HasParent<"::attile::tile::LaunchOp">, NoTerminator,
                                     NoRegionArguments, SingleBlock, Sched_Ordered]> {
  let summary = "code that some threads of each block run";
  let description = [{
    `groups` groups of four warps each run the body. With no groups, one thread
    of one warp runs it, and it holds no tiles. `registers` is the number that
    each of its threads may use.
  }];
  let arguments = (ins StrAttr:$name, I32Attr:$groups, OptionalAttr<I32Attr>:$registers);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `groups` $groups (`registers` $registers^)? attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

class Sched_IdOp<string mnemonic, string what> : Sched_Op<mnemonic, [Pure]> {
  let summary = what;
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Sched_GroupIdOp : Sched_IdOp<"group_id", "which group of its role this is">;
def Sched_BlockIdOp : Sched_IdOp<"block_id", "which block of the launch this is">;
def Sched_BlockCountOp : Sched_IdOp<"block_count", "how many blocks the launch has">;

def Sched_DrawOp : Sched_Op<"draw", [Sched_Ordered]> {
  let summary = "returns the launch's work counter, which starts at 0, and adds 1";
  let description = [{
    The launch must draw exactly `count` times, or never. On a GPU, the last draw
    leaves the counter at 0 again, for the next launch.
  }];
  let arguments = (ins I32:$count);
  let results = (outs I32:$result);
  let assemblyFormat = "$count attr-dict";
}

//===----------------------------------------------------------------------===//
// Synchronisation
//===----------------------------------------------------------------------===//

def Sched_AdvanceOp : Sched_Op<"advance", [Sched_Ordered]> {
  let summary = "takes the next slot of a ring";
  let description = [{
    Each group, and each lone thread, has its own place in each ring. Its `n`th
    advance, from 0, gives the slot `n % slots` and the phase `n / slots % 2`.
  }];
  let arguments = (ins Sched_RingType:$ring);
  let results = (outs I32:$slot, I32:$phase);
  let assemblyFormat = "$ring attr-dict `:` type($ring)";
}

def Sched_WaitOp : Sched_Op<"wait", [Sched_Ordered]> {
  let summary = "waits for a phase of a barrier to end";
  let description = [{
    Blocks while the number of the barrier's ended phases, modulo 2, equals
    `phase`. So on a new barrier, a wait for phase 1 passes at once.
  }];
  let arguments = (ins Sched_Barrier:$barrier, Sched_RingType:$ring, I32:$slot, I32:$phase);
  let assemblyFormat = "$barrier $ring `[` $slot `]` `phase` $phase attr-dict `:` type($ring)";
  let hasVerifier = 1;
}

def Sched_ArriveOp : Sched_Op<"arrive", [Sched_Ordered]> {
  let summary = "each warp arrives at a barrier";
  let arguments = (ins Sched_Barrier:$barrier, Sched_RingType:$ring, I32:$slot);
  let assemblyFormat = "$barrier $ring `[` $slot `]` attr-dict `:` type($ring)";
  let hasVerifier = 1;
}

def Sched_MeetOp : Sched_Op<"meet", [Sched_Ordered]> {
  let summary = "arrives at a numbered meeting point, and waits for the others";
  let description = [{
    The meeting at `point`, 1 to 15, ends when `groups` groups have arrived. With
    `pass`, this group arrives and goes on: that is how it hands over a turn.
  }];
  let arguments = (ins I32:$point, ConfinedAttr<I32Attr, [IntPositive]>:$groups,
                       UnitAttr:$pass);
  let assemblyFormat = "(`pass` $pass^)? $point `groups` $groups attr-dict";
}

def Sched_FenceOp : Sched_Op<"fence", [Sched_Ordered]> {
  let summary = "orders this group's earlier reads and writes before copies and dots";
  let description = [{
    What `sched.write` or `sched.scatter` stored may be read by `sched.dot` or
    `sched.copy_out` only if the writer fenced in between. Likewise
    `sched.copy_in` may overwrite what `sched.read` read only if the reader fenced.
  }];
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def Sched_WindowOp : Sched_Op<"window", [Pure]> {
  let summary = "names a part of a slot";
  let description = [{
    `offsets` is its corner in the slot. If `transposed`, the window's rows are
    the slot's columns. It lies wholly inside the slot. If `padded`, it reaches
    past the tile that is there, into bytes that may never have been written.
  }];
  let arguments = (ins Sched_RingType:$ring, I32:$slot, Variadic<I32>:$offsets,
                       UnitAttr:$transposed, UnitAttr:$padded);
  let results = (outs Sched_WindowType:$result);
  let assemblyFormat = [{
    $ring `[` $slot `]` `at` `(` $offsets `)` (`transposed` $transposed^)?
    (`padded` $padded^)? attr-dict `:` type($ring) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_ReadOp : Sched_Op<"read", [Sched_Ordered]> {
  let summary = "reads a window into registers";
  let arguments = (ins Sched_WindowType:$window);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$window attr-dict `:` type($window) `->` type($result)";
  let hasVerifier = 1;
}

def Sched_WriteOp : Sched_Op<"write", [Sched_Ordered]> {
  let summary = "writes registers to a window";
  let arguments = (ins Tile_Tile:$value, Sched_WindowType:$window);
  let assemblyFormat = "$value `,` $window attr-dict `:` type($value) `,` type($window)";
  let hasVerifier = 1;
}

def Sched_GatherOp : Sched_Op<"gather", [Sched_Ordered]> {
  let summary = "reads elements from a slot of bytes";
  let description = [{
    The ring is a vector of `i8`, and `offsets` counts in elements of the
    result's type; an `i1` takes a byte. A negative offset gives zero.
  }];
  let arguments = (ins Sched_RingType:$ring, I32:$slot, Tile_Value:$offsets);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $ring `[` $slot `]` `at` $offsets attr-dict
    `:` type($ring) `,` type($offsets) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_ScatterOp : Sched_Op<"scatter", [Sched_Ordered]> {
  let summary = "writes elements to a slot of bytes";
  let description = [{
    The counterpart of `sched.gather`. A negative offset writes nothing.
  }];
  let arguments = (ins Tile_Value:$value, Sched_RingType:$ring, I32:$slot,
                       Tile_Value:$offsets);
  let assemblyFormat = [{
    $value `,` $ring `[` $slot `]` `at` $offsets attr-dict
    `:` type($value) `,` type($ring) `,` type($offsets)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Asynchronous work
//===----------------------------------------------------------------------===//

def Sched_CopyInOp : Sched_Op<"copy_in", [AttrSizedOperandSegments, Tile_Access,
                                          Sched_Ordered]> {
  let summary = "starts to copy a box of a view into a slot";
  let description = [{
    The box has the slot's shape, or else the shape `part`, and then lands from
    `row` on. Positions that are not valid, or are outside the view, become zero;
    neither is an error. The copy is one arrival at the slot's `full` barrier,
    made when the data has landed. Where a GPU has no copy engine, it is a whole
    group that starts the copy, and not a lone thread.
  }];
  let arguments = !con((ins Tile_ViewType:$view), Tile_BoxOperands,
                       (ins Sched_RingType:$ring, I32:$slot, OptionalAttr<DenseI64ArrayAttr>:$part,
                            DefaultValuedAttr<I32Attr, "0">:$row));
  let assemblyFormat = Tile_BoxFormat # [{
    `to` $ring `[` $slot `]` (`part` $part^)? (`from` $row^)? attr-dict
    `:` qualified(type($view)) `,` type($ring)
  }];
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<int64_t> getBox() {
      return getPart().value_or(getRing().getType().getShape());
    }
  }];
  let hasVerifier = 1;
}

def Sched_GatherInOp : Sched_Op<"gather_in", [Sched_Ordered]> {
  let summary = "starts to copy what a `tile.gather` would read into a window";
  let description = [{
    It is not an arrival, but the slot's `full` barrier ends no phase until the
    data has landed. So the group must arrive there afterwards. It needs no
    `sched.fence`. The window is not transposed.
  }];
  let arguments = (ins Sched_WindowType:$window, Tile_ViewType:$view,
                       Tile_Of<[I1]>:$valid, Variadic<Tile_Of<[I32]>>:$indices);
  let assemblyFormat = [{
    $view `[` $indices `]` `where` $valid `to` $window attr-dict `:` type(operands)
  }];
  let hasVerifier = 1;
}

def Sched_CopyOutOp : Sched_Op<"copy_out", [AttrSizedOperandSegments, Tile_Access,
                                            Sched_Ordered]> {
  let summary = "starts to copy a window to a box of a view, or to add it there";
  let description = [{
    Positions that are not valid, or are outside the view, are dropped. Each warp
    copies the rows that it wrote, so the group need not meet first. The window
    is being read until this group's next `sched.copy_wait`, which must come
    before its role ends.
  }];
  let arguments = !con((ins Sched_WindowType:$window, Tile_ViewType:$view),
                       Tile_BoxOperands, (ins UnitAttr:$add));
  let assemblyFormat = !strconcat("(`add` $add^)? $window `,` ", Tile_BoxFormat) #
      "attr-dict `:` type($window) `,` qualified(type($view))";
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<int64_t> getBox() { return getWindow().getType().getShape(); }
  }];
  let hasVerifier = 1;
}

def Sched_CopyWaitOp : Sched_Op<"copy_wait", [Sched_Ordered]> {
  let summary = "waits until this group's copies out have read their windows";
  let assemblyFormat = "attr-dict";
}

def Sched_DotOp : Sched_Op<"dot", [Sched_Ordered]> {
  let summary = "starts `acc + a @ b` on the tensor cores";
  let description = [{
    The dot is in flight, and reads its windows, until a `sched.dot_wait` of this
    group ends it. Until then its result may only be another dot's `acc`.
  }];
  let arguments = (ins AnyTypeOf<[Tile_Tile, Sched_WindowType]>:$a, Sched_WindowType:$b,
                       Optional<2DTensorOf<[F32]>>:$acc);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $a `,` $b (`,` $acc^)? attr-dict
    `:` type($a) `,` qualified(type($b)) (`,` type($acc)^)? `->` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_DotWaitOp : Sched_Op<"dot_wait", [Sched_Ordered,
                                            RangedTypesMatchWith<"returns what it takes",
    "started", "finished", "$_self">]> {
  let summary = "ends all of this group's dots but the `pending` latest";
  let description = [{
    Returns the results of dots that it ends, for use.
  }];
  let arguments = (ins I32Attr:$pending, Variadic<Tile_Tile>:$started);
  let results = (outs Variadic<Tile_Tile>:$finished);
  let assemblyFormat = "`pending` $pending (`(` $started^ `:` type($started) `)`)? attr-dict";
}

def Sched_RelayoutOp : Sched_Op<"relayout", [Pure]> {
  let summary = "the same tile, in a layout that needs no shared memory to reach";
  let description = [{
    It adds up a `partial` vector, or makes one.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

#endif // ATTILE_DIALECT_SCHEDOPS_TD
