// Rewrites a grid's body on whole tiles as the code of one group.
//
// It works on demand. Stores and control flow ask for a tile in some layout,
// and `share` makes it: from the tile's own operation if it has no natural
// layout, so that indices and loads never need converting, and otherwise
// through shared memory. New code stands just before the operation that it
// replaces.
//
// Shares are padded to their layout's unit. Padding holds anything, so whatever
// would let it out masks it: stores, reductions, and the inner axis of a dot.

#ifndef ATTILE_LOWERING_PARTITIONER_H
#define ATTILE_LOWERING_PARTITIONER_H

#include "lowering/Renamings.h"
#include "lowering/Rings.h"
#include "lowering/Routes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

#include <map>

namespace attile::lowering {

/// The attribute of a partitioned grid that says how many groups run its body.
constexpr llvm::StringLiteral GroupsAttribute = "sched.groups";
/// Marks the operations in it that are the converter's, and not theirs, with
/// the number of the converter's groups.
constexpr llvm::StringLiteral ConverterAttribute = "sched.converter";

class Partitioner {
public:
  Partitioner(tile::GridOp grid, Means means);
  void run();
  void explain() const { routes.explain(); }

private:
  using Value = mlir::Value;
  /// A tile of offsets for the positions along each axis.
  using Addressing = llvm::function_ref<Value(Emitter::Values positions)>;

  /// A tile that lies in a ring from its definition to its last use.
  struct Buffered {
    Slot slot;
    llvm::SmallVector<mlir::Operation *> uses;
  };

  /// This group's share of a tile of `shape`.
  struct Piece {
    Value share;
    llvm::SmallVector<int64_t> shape;
    Layout layout;
  };

  // SchedPartition.cpp: the walk.
  void retype(Value carried);
  void partitionRoot(mlir::Operation *op);
  void passOn(mlir::MutableOperandRange operands, mlir::ValueRange carriers);

  // PartitionTiles.cpp: operations in registers.
  Value share(Value whole, const Layout &layout);
  Value make(mlir::Operation *op, const Layout &layout);
  Value makeReshape(tile::ReshapeOp op, const Layout &layout);
  mlir::RankedTensorType typeOf(Value whole, const Layout &layout) const;
  Value corner(Emitter &emit, const Axis &axis, int64_t size);
  Value position(Emitter &emit, Shape shape, const Layout &layout,
                 unsigned axis);
  Value insideTile(Emitter &emit, Shape shape, const Layout &layout,
                   llvm::ArrayRef<unsigned> axes);
  Value insideTile(Emitter &emit, Shape shape, const Layout &layout);
  void once(Emitter &emit, const Layout &layout,
            llvm::function_ref<void()> act);

  // PartitionReductions.cpp
  Value makeReduce(tile::ReduceOp op);
  Piece reduceInWarps(tile::ReduceOp op, Piece source);
  void makeSoftmaxStep(tile::SoftmaxStepOp op);

  // PartitionExchange.cpp: elements that change threads.
  Piece pieceOf(Value whole);
  Value relay(mlir::Operation *at, const Piece &piece, Shape shape,
              const Layout &layout);
  Value convert(Value whole, const Layout &layout);
  Value makeExtract(tile::ExtractOp op, const Layout &layout);
  Value makeConcat(tile::ConcatOp op, const Layout &layout);
  Value exchange(mlir::Operation *at, llvm::ArrayRef<Piece> parts,
                 unsigned axis, mlir::Type result, const Layout &layout,
                 llvm::function_ref<void(Emitter::Values &)> move = {});
  Value offsetsOf(Emitter &emit, Shape shape, const Layout &layout,
                  Addressing address);

  // PartitionMemory.cpp: loads and stores.
  static void clip(Emitter &emit, tile::AccessOpInterface access,
                   unsigned range, int64_t size);
  static void deferToBranch(Emitter &emit, Value loaded);
  Value makeLoad(tile::LoadOp op, const Layout &layout);
  Value makeGather(tile::GatherOp op, const Layout &layout);
  void makeStore(tile::StoreOp op);
  void makeCopyOut(tile::StoreOp op, const Layout &layout);
  void makeScatter(tile::ScatterOp op);
  void narrowToShare(Emitter &emit, tile::AccessOpInterface access, Shape shape,
                     const Layout &layout);

  // PartitionBuffers.cpp: tiles that lie in rings, and the dots that read them.
  Value makeDot(tile::DotOp op);
  Value readCopy(Value whole, const Layout &layout);
  Buffered &buffer(Value whole, tile::DotOp user = {});
  Slot fillByCopies(Value whole);
  Slot fillByGatherer(tile::GatherOp op);
  int64_t readersOf(Value copied) const;
  void fillByConverter(const Conversion &conversion);
  bool comesFromRows(Value whole) const;
  Slot fillFromRegisters(Value whole, tile::DotOp user);
  Value window(Emitter &emit, Slot slot, Shape shape, const Layout &layout,
               bool transposed = false, Shape start = {});
  void guardBuffers();

  tile::GridOp grid;
  Team team;
  Layouts layouts;
  Means means;
  Routes routes;
  Value group;
  sched::RingOp scratch;
  llvm::DenseMap<mlir::Type, sched::RingOp> staging, sharedOperands;
  llvm::DenseMap<Value, std::map<Layout, Value>> shares;
  /// The gatherer's own copies of the whole tiles that its indices come from.
  mlir::IRMapping gatherersOwn;
  llvm::MapVector<std::pair<Value, mlir::Operation *>,
                  std::unique_ptr<Buffered>>
      buffers;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_PARTITIONER_H
