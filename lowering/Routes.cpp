#include "lowering/Routes.h"

#include "dialect/Views.h"
#include "lowering/Ordering.h"
#include "lowering/RowGathers.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

Value lowering::untransposed(Value operand) {
  auto transpose = operand.getDefiningOp<tile::TransposeOp>();
  return transpose ? transpose.getSource() : operand;
}

Value Routes::bufferedTileOf(Value operand) const {
  Value tile = untransposed(operand);
  auto part = tile.getDefiningOp<tile::ExtractOp>();
  if (!part || means.thrift >= Thrift::OneBuffer ||
      !isa_and_present<tile::LoadOp, tile::ConcatOp, tile::GatherOp,
                       arith::ExtFOp>(part.getSource().getDefiningOp()))
    return tile;
  // A part starts where the swizzle does. A dot sums over 16 at a time, and
  // past the part it would not find zeros.
  std::array<int64_t, 2> starts{
      16, sched::PanelBytes / sched::bytesOf(getElementTypeOrSelf(tile))};
  for (auto [size, whole, offset, step, start] : llvm::zip_equal(
           tile::shapeOf(tile.getType()), part.getSource().getType().getShape(),
           part.getOffsets(), part.getSteps(), starts))
    if (offset % start != 0 || step != 1 || (size != whole && size % 16 != 0))
      return tile;
  return part.getSource();
}

SmallVector<tile::LoadOp> lowering::piecesOf(Value tile) {
  if (auto load = tile.getDefiningOp<tile::LoadOp>())
    return {load};
  auto stack = tile.getDefiningOp<tile::ConcatOp>();
  if (!stack || stack.getAxis() != 0 || stack.getType().getRank() != 2 ||
      stack.getType().getDimSize(0) % 16 != 0)
    return {};
  // Each starts where the swizzle does.
  SmallVector<tile::LoadOp> pieces;
  for (Value part : stack.getParts()) {
    auto load = part.getDefiningOp<tile::LoadOp>();
    if (!load || !load->hasOneUse() || load->getBlock() != stack->getBlock() ||
        load.getBox().front() % 8 != 0)
      return {};
    pieces.push_back(load);
  }
  return pieces;
}

/// A block has at most four groups, or the consumers would lack registers. The
/// lone threads take one. Of the rest, the gatherer takes one if it is needed,
/// and the converter the others.
static int64_t spareGroups(int64_t consumerGroups) {
  return 3 - consumerGroups;
}

static bool isInLoop(Operation *op) {
  return op->getParentOfType<LoopLikeOpInterface>() != nullptr;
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

static constexpr StringRef
    NoRoom = "shared memory is full",
    NotAligned = "its last axis is not contiguous, or its address or a stride "
                 "is not a multiple of 16 bytes",
    Written = "the same launch writes it";

/// Why the copy engine cannot make an access, or nothing. `rowsAreWhole` and
/// `columnsAreWhole` say that a copy need not stop short of its buffer's end.
static StringRef findObstacle(tile::AccessOpInterface access, bool rowsAreWhole,
                              bool columnsAreWhole) {
  unsigned rank = access.getView().getType().getRank();
  if (!tile::isAligned(access.getView()))
    return NotAligned;
  if (access.getBox().size() > 2)
    return "the tile has more than two axes";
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
  if (!slides && rank > sched::MostCopiedAxes)
    return "it has too many axes";
  return {};
}

/// Whether `tile` comes from memory in a form that can be copied at all.
static bool isFetched(Value tile) {
  auto gather = tile.getDefiningOp<tile::GatherOp>();
  return gather ? gathersRows(gather) : !piecesOf(tile).empty();
}

StringRef Routes::obstacleTo(tile::GatherOp gather) const {
  if (!tile::isAligned(gather.getView()))
    return NotAligned;
  if (tile::isWritten(gather.getView()))
    return Written;
  if (!indexCodeOf(gather, scalars))
    return "its indices are more than loads and arithmetic on them";
  // That is not worth a gatherer, whose registers come out of the consumers'.
  if (!isInLoop(gather) && !hasGatherer)
    return "it is gathered only once for each grid point";
  if (!means.portable &&
      spareGroups(team.groups) < (conversions.empty() ? 1 : 2))
    return "there is no room for threads that would gather it";
  return {};
}

StringRef Routes::obstacleTo(Value tile) const {
  if (auto gather = tile.getDefiningOp<tile::GatherOp>())
    return obstacleTo(gather);
  for (tile::LoadOp load : piecesOf(tile)) {
    if (tile::isWritten(load.getView()))
      return Written;
    if (!scalars.canRun(load))
      return "what is loaded depends on the value of a tile";
    // A dot sums over 16 at a time, so it must find zeros past a shorter tile.
    StringRef obstacle =
        findObstacle(load, tile::shapeOf(tile.getType()).front() % 16 == 0,
                     load.getBox().back() % 16 == 0);
    if (!obstacle.empty())
      return obstacle;
  }
  return {};
}

static StringRef findObstacle(tile::StoreOp store, Team team,
                              const Layout &layout) {
  ArrayRef<int64_t> box = store.getBox();
  if (needsOrdering(store.getView()))
    return "the same grid point may reach that memory again";
  if (layout[0].map != team.rows().map ||
      layout[1].map.unit() > team.columns().map.unit() ||
      (team.groups > 1 && !isSplit(layout)))
    return "the tile lies transposed or repeated in the registers";
  if (store.getAdd() && !store.getView().getType().getElementType().isF32())
    return "it adds a type other than f32";
  int64_t share = team.share(layout[1], box[1]) * elementBytes(store);
  if (layout[1].isSplit && share % sched::PanelBytes != 0)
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

bool Routes::admit(Operation *op, StringRef obstacle) {
  Operation *first =
      isa<tile::ConcatOp>(op) ? op->getOperand(0).getDefiningOp() : op;
  auto access = dyn_cast<tile::AccessOpInterface>(first);
  if (obstacle.empty())
    copied.insert(op);
  else if (!access || access.getBox().size() > 1)
    remarks.emplace_back(
        first->getLoc(),
        ("'" + tile::nameOf(access ? access.getView() : first->getOperand(0)) +
         "' goes through registers and is not copied: " + obstacle)
            .str());
  return obstacle.empty();
}

void Routes::reserve(Value tile) {
  if (!buffered.insert(tile))
    return;
  least += footprint(tile);
  Operation *op = tile.getDefiningOp();
  pipelined += footprint(tile) * (!op || isInLoop(op) ? 2 : 1);
}

void Routes::routeOperands(tile::GridOp grid, const Layouts &layouts) {
  SmallVector<tile::DotOp> dots;
  grid.walk([&](tile::DotOp dot) { dots.push_back(dot); });
  bool hasOneBuffer = means.thrift >= Thrift::OneBuffer;
  DenseSet<Value> tried;
  auto tryCopy = [&](Value tile) {
    if (isFetched(tile) && tried.insert(tile).second)
      admit(tile.getDefiningOp(), hasOneBuffer ? NoRoom : obstacleTo(tile));
    return isCopied(tile.getDefiningOp());
  };
  // A left operand that outlives a step holds its registers all through the
  // loop. A gatherer leaves two groups fewer.
  int64_t mostHeldBytes = hasGatherer && team.groups > 1 ? 96 : 192;
  auto isHeld = [&](tile::DotOp dot) {
    auto loop = dot->getParentOfType<LoopLikeOpInterface>();
    return loop && loop.isDefinedOutsideOfLoop(bufferedTileOf(dot.getA()));
  };
  DenseSet<Value> held;
  int64_t heldBytes = 0;
  for (tile::DotOp dot : dots)
    if (Value a = bufferedTileOf(dot.getA());
        isHeld(dot) && held.insert(a).second)
      heldBytes += footprint(a) / sched::ThreadsPerGroup /
                   (layouts.natural(dot)[0].isSplit ? team.groups : 1);

  for (tile::DotOp dot : dots) {
    Layout natural = layouts.natural(dot.getA());
    bool liesRight = natural.empty() ||
                     natural == Layout{layouts.natural(dot)[0], team.columns()};
    Value a = bufferedTileOf(dot.getA()), b = bufferedTileOf(dot.getB());
    bool crowds = isHeld(dot) && heldBytes > mostHeldBytes &&
                  means.thrift == Thrift::None;
    // The tensor cores would want 8-bit floats in another order of registers.
    if (tryCopy(a) || dot.getA().getType().getElementTypeBitWidth() == 8 ||
        (!hasOneBuffer && (crowds || !liesRight))) {
      leftInBuffer.insert(dot);
      reserve(a);
    }
    tryCopy(b);
    reserve(b);
  }
}

/// The converter takes an operand that a loop computes, element by element,
/// from tiles that can be copied, if nothing else needs them or what lies
/// between. It has few operations, each of which keeps a buffer's padding zero.
void Routes::findConversions() {
  auto isConversion =
      llvm::IsaPred<arith::ExtFOp, arith::TruncFOp, arith::SIToFPOp,
                    arith::AddFOp, arith::SubFOp, arith::MulFOp>;
  // Whether dots read `value` only from a buffer.
  auto isOnlyBuffered = [&](auto &self, OpOperand &use) -> bool {
    Operation *user = use.getOwner();
    if (auto dot = dyn_cast<tile::DotOp>(user))
      return buffered.contains(bufferedTileOf(use.get())) &&
             (&use == &dot.getBMutable() ||
              (&use == &dot.getAMutable() && readsLeftFromBuffer(dot)));
    return (isa<tile::TransposeOp>(user) ||
            (isa<tile::ExtractOp>(user) &&
             bufferedTileOf(user->getResult(0)) == use.get())) &&
           llvm::all_of(user->getUses(), [&](OpOperand &further) {
             return self(self, further);
           });
  };
  for (Value operand : llvm::to_vector(buffered)) {
    Operation *root = operand.getDefiningOp();
    if (!root || !isConversion(root) || !isInLoop(root) ||
        conversionOf(operand) || tile::shapeOf(operand.getType())[0] % 16 != 0)
      continue;
    SetVector<Value> web;
    web.insert(operand);
    Conversion conversion;
    int64_t bytes = 0;
    bool isClosed = true;
    for (size_t next = 0; isClosed && next < web.size(); ++next) {
      Value value = web[next];
      Operation *op = value.getDefiningOp();
      if (!op || op->getBlock() != root->getBlock()) {
        isClosed = false;
      } else if (isConversion(op)) {
        web.insert_range(op->getOperands());
        if (buffered.contains(value))
          conversion.operands.push_back(value);
      } else {
        isClosed = isFetched(value) && !buffered.contains(value) &&
                   obstacleTo(value).empty() &&
                   (!isa<tile::GatherOp>(op) || spareGroups(team.groups) > 1);
        conversion.sources.push_back(value);
        bytes += footprint(value);
      }
      for (OpOperand &use : value.getUses())
        if (isConversion(use.getOwner()))
          web.insert(use.getOwner()->getResult(0));
        else
          isClosed &= isOnlyBuffered(isOnlyBuffered, use);
    }
    if (!isClosed || least + bytes > means.sharedBytes)
      continue;
    conversion.steps = web.takeVector();
    for (auto *values : {&conversion.steps, &conversion.sources})
      llvm::sort(*values, [](Value a, Value b) {
        return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
      });
    // All is made at once, so no operand may be needed before the last source.
    Operation *last = conversion.sources.back().getDefiningOp();
    if (llvm::any_of(conversion.operands, [&](Value made) {
          return llvm::any_of(made.getUsers(), [&](Operation *user) {
            return !isConversion(user) && last->getBlock()
                                              ->findAncestorOpInBlock(*user)
                                              ->isBeforeInBlock(last);
          });
        }))
      continue;
    for (Value source : conversion.sources) {
      copied.insert(source.getDefiningOp());
      reserve(source);
    }
    conversions.push_back(conversion);
  }
}

int64_t Routes::converterGroups() const {
  return spareGroups(team.groups) -
         llvm::any_of(copied, llvm::IsaPred<tile::GatherOp>);
}

const Conversion *Routes::conversionOf(Value tile) const {
  auto found = llvm::find_if(conversions, [&](const Conversion &one) {
    return llvm::is_contained(one.steps, tile);
  });
  return found == conversions.end() ? nullptr : &*found;
}

Routes::Routes(tile::GridOp grid, Team team, const Layouts &layouts,
               Means given)
    : team(team), means(given), scalars(grid) {
  if (team.lanes != 0)
    return;
  if (means.thrift != Thrift::None)
    means.sharedBytes = 0;
  grid.walk([&](tile::GatherOp gather) {
    hasGatherer |=
        !means.portable && gathersRows(gather) && obstacleTo(gather).empty();
  });
  routeOperands(grid, layouts);
  if (!means.portable && converterGroups() > 0)
    findConversions();

  // A load in a loop would otherwise stall the groups at every step.
  DenseSet<Operation *> stacked;
  grid.walk(
      [&](tile::ConcatOp stack) { stacked.insert_range(piecesOf(stack)); });
  grid.walk([&](Operation *op) {
    if (!isa<tile::LoadOp, tile::ConcatOp, tile::GatherOp>(op) ||
        !isInLoop(op) || stacked.contains(op))
      return;
    Value tile = op->getResult(0);
    if (tile::shapeOf(tile.getType()).empty() || !isFetched(tile) ||
        buffered.contains(tile))
      return;
    // Many steps read no mask, so it must not cost an operand its second slot.
    int64_t needed = getElementTypeOrSelf(tile).isInteger(1)
                         ? pipelined + 2 * footprint(tile)
                         : least + footprint(tile);
    if (admit(op, needed > means.sharedBytes ? NoRoom : obstacleTo(tile)))
      reserve(tile);
  });
  if (means.portable)
    return;

  // A second slot matters more than staging a store, unless that is in the loop
  // too.
  bool storesInLoop = false;
  grid.walk([&](tile::StoreOp store) {
    storesInLoop |= store.getBox().size() == 2 && isInLoop(store);
  });
  int64_t panelBytes = team.groups * team.rows().map.unit() * sched::PanelBytes;
  panels =
      std::clamp<int64_t>((means.sharedBytes - pipelined) / panelBytes, 0, 2);
  if (panels == 0 && storesInLoop && least + panelBytes <= means.sharedBytes)
    panels = 1;
  grid.walk([&](tile::StoreOp store) {
    if (store.getBox().size() == 2)
      admit(store, panels == 0 ? NoRoom
                               : findObstacle(
                                     store, team,
                                     layouts.naturalOrUsual(store.getValue())));
  });
  // The copy engine's additions are not atomic with those of threads.
  grid.walk([&](tile::StoreOp store) {
    if (store.getAdd() && isCopied(store) &&
        !llvm::all_of(tile::accessesOf(store.getView()),
                      [&](Operation *op) { return isCopied(op); })) {
      copied.erase(store);
      admit(store, "threads add to it too");
    }
  });
}

void Routes::explain() const {
  for (const auto &[location, text] : remarks)
    emitRemark(location, text);
}
