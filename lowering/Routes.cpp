#include "lowering/Routes.h"

#include "dialect/Views.h"
#include "lowering/ScalarCode.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

/// The most dimensions of a tensor map.
static constexpr unsigned MaxMapRank = 5;

Value lowering::untransposed(Value operand) {
  auto transpose = operand.getDefiningOp<tile::TransposeOp>();
  return transpose ? transpose.getSource() : operand;
}

Value lowering::bufferedTileOf(Value operand) {
  Value tile = untransposed(operand);
  auto part = tile.getDefiningOp<tile::ExtractOp>();
  if (!part || !part.getSource().getDefiningOp<tile::LoadOp>())
    return tile;
  // A dot sums over 16 at a time, and past the part it would not find zeros.
  for (auto [size, whole, offset, step] : llvm::zip_equal(
           tile::shapeOf(tile.getType()), part.getSource().getType().getShape(),
           part.getOffsets(), part.getSteps()))
    if (offset != 0 || step != 1 || (size != whole && size % 16 != 0))
      return tile;
  return part.getSource();
}

static bool isInLoop(Operation *op) {
  return op->getParentOfType<LoopLikeOpInterface>() != nullptr;
}

bool lowering::needsOrdering(Value view) {
  int accesses = 0;
  bool onlyAdds = true;
  for (Operation *user : view.getUsers()) {
    if (isa<tile::ExtentOp>(user))
      continue;
    accesses += isInLoop(user) ? 2 : 1;
    auto store = dyn_cast<tile::StoreOp>(user);
    auto scatter = dyn_cast<tile::ScatterOp>(user);
    onlyAdds &= (store && store.getAdd()) || (scatter && scatter.getAdd());
  }
  return tile::isWritten(view) && accesses > 1 && !onlyAdds;
}

static int64_t elementBytes(tile::AccessOpInterface access) {
  return sched::bytesOf(access.getView().getType().getElementType());
}

/// Whether the last range stops, at a constant, no later than the tile does.
static bool endsWithTile(tile::AccessOpInterface access) {
  APInt start, stop;
  return matchPattern(access.getIndices().back(), m_ConstantInt(&start)) &&
         matchPattern(access.getStops().back(), m_ConstantInt(&stop)) &&
         stop.getSExtValue() - start.getSExtValue() <= access.getBox().back();
}

/// Why the copy engine cannot make an access, or nothing. `rowsAreWhole` and
/// `columnsAreWhole` say that a copy need not stop short of its buffer's end.
static StringRef findObstacle(tile::AccessOpInterface access, bool rowsAreWhole,
                              bool columnsAreWhole) {
  unsigned rank = access.getView().getType().getRank();
  if (!tile::isAligned(access.getView()))
    return "its last axis is not contiguous, or its address or a stride is not "
           "a multiple of 16 bytes";
  if (access.getBox().size() > 2)
    return "the tile has more than two axes";
  if (access.getView().getType().getElementType().isInteger(1))
    return "its elements are bool";
  if (std::cmp_not_equal(access.getAxes().back(), rank - 1))
    return "the tile does not run along the last axis";
  if (!isMultipleOf(access.getIndices().back(), 16 / elementBytes(access)))
    return "the tile may not start at a multiple of 16 bytes";
  if (!tile::isKnownAtLaunch(access.getStops().back()))
    return "its last range ends at a place that only the device knows";
  if (!columnsAreWhole && !endsWithTile(access))
    return "the tile's width is not a whole number of panels";
  bool slides =
      access.getBox().size() == 2 &&
      (!rowsAreWhole || !tile::isKnownAtLaunch(access.getStops().front()));
  if (rank + slides > MaxMapRank)
    return "it has too many axes";
  return {};
}

static StringRef findObstacle(tile::LoadOp load, const ScalarCode &scalars) {
  if (tile::isWritten(load.getView()))
    return "the same launch writes it";
  if (!scalars.canRun(load))
    return "what is loaded depends on the value of a tile";
  // A dot sums over 16 at a time, so it must find zeros past a shorter tile.
  return findObstacle(load, load.getBox().front() % 16 == 0,
                      load.getBox().back() % 16 == 0);
}

static StringRef findObstacle(tile::StoreOp store, Team team,
                              const Layout &layout) {
  ArrayRef<int64_t> box = store.getBox();
  if (needsOrdering(store.getView()))
    return "the same grid point may reach that memory again";
  if (StringRef(layout).lower() != "rc" ||
      (team.groups > 1 && !isSplit(layout)))
    return "the tile lies transposed or repeated in the registers";
  if (store.getAdd() && !store.getView().getType().getElementType().isF32())
    return "it adds a type other than f32";
  int64_t share = team.share(layout[1], box[1]) * elementBytes(store);
  if (isSplit(layout[1]) && share % sched::PanelBytes != 0)
    return "each group holds less than a panel";
  return findObstacle(store, team.padded(layout[0], box[0]) == box[0],
                      share % sched::PanelBytes == 0 &&
                          team.padded(layout[1], box[1]) == box[1]);
}

/// About the bytes of a slot for `tile`.
static int64_t footprint(Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  int64_t columns = type.getShape().back();
  int64_t row = llvm::divideCeilSigned(
      columns * sched::bytesOf(type.getElementType()), sched::PanelBytes);
  return row * sched::PanelBytes * (type.getNumElements() / columns);
}

Routes::Routes(tile::GridOp grid, Team team, const Layouts &layouts,
               int64_t sharedBytes, Thrift thrift) {
  if (team.lanes != 0)
    return;
  if (thrift != Thrift::None)
    sharedBytes = 0;
  auto admit = [&](tile::AccessOpInterface access, StringRef obstacle) {
    if (obstacle.empty())
      copied.insert(access);
    else if (access.getBox().size() > 1)
      remarks.emplace_back(
          access.getLoc(),
          ("'" + tile::nameOf(access.getView()) +
           "' goes through registers and not the copy engine: " + obstacle)
              .str());
    return obstacle.empty();
  };
  constexpr StringRef NoRoom = "shared memory is full";

  // Operands of dots come first. `least` gives every ring one slot, and
  // `pipelined` gives a second to those in loops.
  ScalarCode scalars(grid);
  int64_t least = ReservedBytes, pipelined = ReservedBytes;
  DenseSet<Value> buffered;
  auto reserve = [&](Value tile) {
    least += footprint(tile);
    Operation *op = tile.getDefiningOp();
    pipelined += footprint(tile) * (!op || isInLoop(op) ? 2 : 1);
  };
  grid.walk([&](tile::DotOp dot) {
    for (Value operand : {dot.getA(), dot.getB()}) {
      Value tile = bufferedTileOf(operand);
      auto load = tile.getDefiningOp<tile::LoadOp>();
      bool mayStayInRegisters =
          !load && operand == tile && operand != dot.getB();
      if (mayStayInRegisters || !buffered.insert(tile).second)
        continue;
      reserve(tile);
      if (load)
        admit(load, thrift == Thrift::OneBuffer ? NoRoom
                                                : findObstacle(load, scalars));
    }
  });

  // A load in a loop would otherwise stall the groups at every step.
  grid.walk([&](tile::LoadOp load) {
    if (load.getBox().empty() || !isInLoop(load) || buffered.contains(load))
      return;
    if (admit(load, least + footprint(load) > sharedBytes
                        ? NoRoom
                        : findObstacle(load, scalars)))
      reserve(load);
  });

  int64_t panelBytes = team.groups * team.unit('r') * sched::PanelBytes;
  panels = std::clamp<int64_t>((sharedBytes - pipelined) / panelBytes, 0, 2);
  grid.walk([&](tile::StoreOp store) {
    if (store.getBox().size() == 2)
      admit(store, panels == 0 ? NoRoom
                               : findObstacle(
                                     store, team,
                                     layouts.naturalOrUsual(store.getValue())));
  });
}

void Routes::explain() const {
  for (const auto &[location, text] : remarks)
    emitRemark(location, text);
}
