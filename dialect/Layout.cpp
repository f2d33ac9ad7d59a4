#include "dialect/Layout.h"

using namespace mlir;
using namespace attile;
using namespace attile::sched;

AxisMap::AxisMap(char letter, unsigned lanes) {
  int laneBits = lanes ? static_cast<int>(llvm::Log2_32(lanes)) : 0;
  if (letter == 'r' && lanes == 0) {
    bits = {2, 3, 4, Register, 5, 6};
  } else if (letter == 'c' && lanes == 0) {
    bits = {Register, 0, 1};
  } else if (letter == 'r') {
    llvm::append_range(bits, llvm::seq<int>(laneBits, 7));
  } else if (letter == 'c') {
    bits = {Register, Register, Register};
    llvm::append_range(bits, llvm::seq(laneBits));
  }
}

int64_t AxisMap::run() const {
  const auto *firstThread =
      llvm::find_if(bits, [](int bit) { return bit != Register; });
  return int64_t{1} << (firstThread - bits.begin());
}

unsigned AxisMap::threadMask() const {
  unsigned mask = 0;
  for (int bit : bits)
    mask |= bit == Register ? 0 : 1U << bit;
  return mask;
}

int64_t AxisMap::registerPart(int64_t reg) const {
  int64_t position = 0;
  for (auto [place, bit] : llvm::enumerate(bits)) {
    if (bit == Register) {
      position |= (reg & 1) << place;
      reg >>= 1;
    }
  }
  return position + reg * unit();
}

int64_t AxisMap::threadPart(unsigned thread) const {
  int64_t position = 0;
  for (auto [place, bit] : llvm::enumerate(bits))
    if (bit != Register)
      position |= int64_t{thread >> bit & 1} << place;
  return position;
}

AxisMap sched::axisMapOf(RankedTensorType tile, unsigned axis) {
  auto layout = cast<LayoutAttr>(tile.getEncoding());
  return {layout.getAxes()[axis], layout.getLanes()};
}

int64_t sched::alignmentOf(RingType ring) {
  return ring.getShape().size() == 2 ? SwizzleBytes : PanelBytes;
}

int64_t sched::slotBytes(RingType ring) {
  int64_t bytes = ShapedType::getNumElements(ring.getShape()) *
                  bytesOf(ring.getElementType());
  return static_cast<int64_t>(llvm::alignTo(bytes, alignmentOf(ring)));
}

int64_t sched::barrierBytes(RingOp ring) {
  return ring.getWriters() ? int64_t{16} * ring.getSlots() : 0;
}
