// Copies by the tensor memory accelerator, one box for each panel.
//
// The engine clips a box only at its map's extents. If the host knows where a
// range stops, the map ends there. Otherwise the map has a window of as many
// rows as the box, and two dimensions that add any 64-bit offset. For `valid`
// rows from `start`, the box begins at row `rows - valid` of the window, so the
// rows after the valid ones are clipped, and the offset brings that row to
// `start`. An offset that is negative wraps. The map itself must start in the
// tensor: the engine faults on an unmapped base, even where it has nothing to
// read.

#include "backends/nvptx/Codegen.h"
#include "dialect/Views.h"

#include "mlir/IR/Matchers.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

static_assert(sched::MostCopiedAxes == TensorMapSpec::MostDimensions);
using sched::PanelBytes;
using Extent = MapDimension::Extent;

static constexpr int64_t LongestBox = 256, RowsPerWarp = 16;
/// A coordinate at which any box is wholly outside its map.
static constexpr int64_t Nowhere = -(1 << 20);

/// The longest box that divides `size` and is a multiple of `unit`.
static int boxOf(int64_t size, int64_t unit) {
  int64_t box = std::min(size, LongestBox);
  while (size % box != 0 || box % unit != 0)
    --box;
  return static_cast<int>(box);
}

static MapDimension endingAt(int axis, mlir::Value stop, int box) {
  if (APInt constant; matchPattern(stop, mlir::m_ConstantInt(&constant)))
    return {axis, Extent::Fixed, constant.getSExtValue(), box};
  return {axis, Extent::Operand, cast<mlir::BlockArgument>(stop).getArgNumber(),
          box};
}

/// A map `forWhole` serves only a copy whose rows are all valid.
static TensorMapSpec describe(tile::AccessOpInterface copy, bool forWhole) {
  tile::ViewType view = copy.getView().getType();
  ArrayRef<int64_t> box = copy.getBox();
  ArrayRef<int32_t> axes = copy.getAxes();
  auto panel =
      static_cast<int>(PanelBytes / sched::bytesOf(view.getElementType()));
  TensorMapSpec map{
      static_cast<int>(tile::rootOf(copy.getView()).getArgNumber()),
      {},
      /*swizzled=*/box.size() == 2};
  map.dimensions.push_back(
      endingAt(axes.back(), copy.getStops().back(),
               map.swizzled ? panel : boxOf(box.back(), panel)));
  if (map.swizzled) {
    int rows = isa<sched::CopyOutOp>(*copy)
                   ? RowsPerWarp
                   : boxOf(box.front(), sched::SwizzleBytes / PanelBytes);
    mlir::Value stop = copy.getStops().front();
    if (forWhole) {
      map.dimensions.push_back({axes.front(), Extent::Tensor, 0, rows});
    } else if (tile::isKnownAtLaunch(stop)) {
      map.dimensions.push_back(endingAt(axes.front(), stop, rows));
    } else {
      map.dimensions.push_back({axes.front(), Extent::Window, rows, rows});
      for (int bit : {4, 4 + MapDimension::OffsetBits})
        map.dimensions.push_back({0, Extent::Offset, bit, 1});
      return map;
    }
  }
  for (int axis : reverse(seq<int>(view.getRank())))
    if (!is_contained(axes, axis))
      map.dimensions.push_back({axis, Extent::Tensor, 0, 1});
  return map;
}

static bool areSame(const TensorMapSpec &a, const TensorMapSpec &b) {
  return a.operand == b.operand && a.swizzled == b.swizzled &&
         llvm::equal(a.dimensions, b.dimensions,
                     [](const MapDimension &x, const MapDimension &y) {
                       return std::tie(x.axis, x.extent, x.limit, x.box) ==
                              std::tie(y.axis, y.extent, y.limit, y.box);
                     });
}

void Codegen::describeTensorMaps() {
  launch.walk([&](tile::AccessOpInterface copy) {
    if (!isa<sched::CopyInOp, sched::CopyOutOp>(*copy))
      return;
    auto add = [&](const TensorMapSpec &map) {
      auto known = find_if(image.maps, [&](const TensorMapSpec &old) {
        return areSame(old, map);
      });
      if (known == image.maps.end())
        known = image.maps.insert(known, map);
      known->written |= isa<sched::CopyOutOp>(*copy);
      return known - image.maps.begin();
    };
    mapNumbers[copy] = add(describe(copy, /*forWhole=*/false));
    // To place a window for each of many small parts would slow the producer.
    if (auto in = dyn_cast<sched::CopyInOp>(*copy);
        in && in.getPart() && !tile::isKnownAtLaunch(copy.getStops().front()) &&
        copy.getView().getType().getRank() <= TensorMapSpec::MostDimensions)
      wholeMapNumbers[copy] = add(describe(copy, /*forWhole=*/true));
  });
}

/// The coordinates, after the first, of a box of `rows` rows in a map with a
/// window.
Registers Codegen::placeWindow(tile::AccessOpInterface copy, Register firstRow,
                               int64_t rows) {
  View view = viewOf(copy.getView());
  Corner corner =
      cornerIn(copy, view,
               {firstRow, thread.CreateNeg(scalar(copy.getIndices().back()))});
  Register start = corner.firsts.front(), limit = corner.limits.front();
  Register skipped = thread.CreateSelect(
      thread.CreateAnd(corner.isInside, thread.CreateICmpULT(start, limit)),
      thread.max(
          thread.CreateSub(thread.i32(rows), thread.CreateSub(limit, start)),
          thread.i32(0)),
      thread.i32(rows));
  Register rowBytes = thread.CreateMul(
      view.strides[copy.getAxes().front()],
      thread.i64(sched::bytesOf(copy.getView().getType().getElementType())));
  Register offset = thread.CreateSub(
      thread.CreatePtrDiff(thread.getInt8Ty(), corner.address, view.address),
      thread.CreateMul(thread.CreateZExt(skipped, thread.getInt64Ty()),
                       rowBytes));
  Registers coordinates{skipped};
  for (const MapDimension &dimension :
       drop_begin(image.maps[mapNumbers.at(copy)].dimensions, 2))
    coordinates.push_back(thread.CreateAnd(
        thread.CreateTrunc(thread.CreateLShr(offset, dimension.limit),
                           thread.getInt32Ty()),
        (1 << MapDimension::OffsetBits) - 1));
  return coordinates;
}

/// Calls `act` for each box of `rows` rows of a copy, from `firstRow` on, which
/// lie at `shared`. It gets the box's address, and an operand for the tensor,
/// whose inputs are numbered from 2. `isValid` is false if no position is.
void Codegen::forEachBox(tile::AccessOpInterface copy, size_t mapNumber,
                         sched::RingType ring, Register shared,
                         Register firstRow, int64_t rows, BoxCopy act) {
  const TensorMapSpec &map = image.maps[mapNumber];
  int64_t bytes = sched::bytesOf(ring.getElementType());
  int64_t panelRows = map.swizzled ? ring.getShape().front() : 1;
  int64_t boxRows = map.swizzled ? map.dimensions[1].box : 1;
  std::string operand =
      formatv("[$2, {0}]", operandList(3, map.dimensions.size()));

  for (int64_t row = 0; row < rows; row += boxRows) {
    for (int64_t column = 0; column < copy.getBox().back();
         column += map.dimensions[0].box) {
      Registers inputs{tensorMapAt(mapNumber)};
      Register isValid = thread.getTrue(),
               down = thread.CreateAdd(firstRow, thread.i32(row));
      for (auto [number, dimension] : enumerate(map.dimensions)) {
        if (dimension.extent == Extent::Window) {
          inputs.append(placeWindow(copy, down, boxRows));
          isValid = thread.CreateAnd(
              thread.CreateICmpULT(inputs[2], thread.i32(boxRows)), isValid);
          break;
        }
        Register start = scalar(copy.getIndices()[dimension.axis]);
        if (dimension.extent == Extent::Tensor) {
          isValid = thread.CreateAnd(thread.CreateIsNotNeg(start), isValid);
          inputs.push_back(number == 1 && map.swizzled
                               ? thread.CreateAdd(start, down)
                               : start);
          continue;
        }
        start =
            thread.CreateAdd(start, number == 0 ? thread.i32(column) : down);
        Register stop = scalar(number == 0 ? copy.getStops().back()
                                           : copy.getStops().front());
        isValid = thread.CreateAnd(
            thread.CreateICmpULT(start, thread.max(stop, thread.i32(0))),
            isValid);
        // A map that would be empty has one position, which must not be read.
        inputs.push_back(
            thread.CreateSelect(thread.CreateICmpSGT(stop, thread.i32(0)),
                                start, thread.i32(Nowhere)));
      }
      int64_t offset = row * PanelBytes + column * bytes * panelRows;
      act(thread.CreateAdd(shared, thread.i32(offset)), operand, inputs,
          isValid);
    }
  }
}

void Codegen::emit(sched::CopyInOp op) {
  if (!isHopper())
    return emitCpAsync(op);
  thread.when(hasLanes ? thread.isElected() : thread.getTrue(),
              [&] { startCopy(op); });
}

void Codegen::startCopy(sched::CopyInOp op) {
  sched::RingType ring = op.getRing().getType();
  Register full =
      barrierAt(op.getRing(), sched::Barrier::Full, scalar(op.getSlot()));
  thread.effect(
      formatv("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {0};",
              mlir::ShapedType::getNumElements(op.getBox()) *
                  sched::bytesOf(ring.getElementType())),
      full);
  auto copyThrough = [&](size_t mapNumber) {
    forEachBox(
        op, mapNumber, ring,
        thread.CreateAdd(slotAt(op.getRing(), op.getSlot()),
                         thread.i32(op.getRow() * PanelBytes)),
        thread.i32(0), op.getBox().size() == 2 ? op.getBox().front() : 1,
        [&](Register shared, StringRef operand, Registers inputs, Register) {
          std::string text =
              formatv("cp.async.bulk.tensor.{0}d.shared::cluster.global."
                      "mbarrier::complete_tx::bytes [$0], {1}, [$1];",
                      inputs.size() - 1, operand);
          inputs.insert(inputs.begin(), {shared, full});
          thread.effect(text, inputs);
        });
    return Registers();
  };
  auto whole = wholeMapNumbers.find(op);
  if (whole == wholeMapNumbers.end()) {
    copyThrough(mapNumbers.at(op));
    return;
  }
  Register start = scalar(op.getIndices()[op.getAxes().front()]),
           stop = thread.max(scalar(op.getStops().front()), thread.i32(0));
  thread.branch(
      thread.CreateICmpSGT(
          start, thread.CreateSub(stop, thread.i32(op.getBox().front()))),
      [&] { return copyThrough(mapNumbers.at(op)); },
      [&] { return copyThrough(whole->second); }, /*isRare=*/true);
}

/// Each warp copies its own rows. A store may not start before its tensor, so a
/// box with nothing valid is not issued. The lanes meet again at once: a branch
/// from the election straight to a loop's head would make the assembler think
/// all of the loop divergent.
void Codegen::emit(sched::CopyOutOp op) {
  auto window = op.getWindow().getDefiningOp<sched::WindowOp>();
  Register firstRow = thread.CreateMul(warpInGroup, thread.i32(RowsPerWarp));
  Register corner =
      thread.CreateAdd(cornerOf(op.getWindow()),
                       thread.CreateMul(firstRow, thread.i32(PanelBytes)));
  thread.effect("bar.warp.sync -1;");
  thread.when(thread.isElected(), [&] {
    forEachBox(op, mapNumbers.at(op), window.getRing().getType(), corner,
               firstRow, RowsPerWarp,
               [&](Register shared, StringRef operand, Registers inputs,
                   Register isValid) {
                 std::string text =
                     formatv("@$1 "
                             "cp.{0}async.bulk.tensor.{1}d.global.shared::cta.{"
                             "2}bulk_group {3}, [$0];",
                             op.getAdd() ? "reduce." : "", inputs.size() - 1,
                             op.getAdd() ? "add." : "", operand);
                 inputs.insert(inputs.begin(), {shared, isValid});
                 thread.effect(text, inputs);
               });
    thread.effect("cp.async.bulk.commit_group;");
  });
  thread.effect("bar.warp.sync -1;");
}

void Codegen::emit(sched::CopyWaitOp) {
  thread.effect("cp.async.bulk.wait_group.read 0;\n\tbar.warp.sync -1;");
}
