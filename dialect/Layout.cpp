#include "dialect/Layout.h"

using namespace mlir;
using namespace attile;
using namespace attile::sched;

int64_t AxisMap::run(int64_t size) const {
  return int64_t{1} << (bits.empty() ? llvm::countr_zero<uint64_t>(size)
                                     : bits.find_first_not_of(Register));
}

unsigned AxisMap::threadMask() const {
  unsigned mask = 0;
  for (char bit : bits)
    mask |= bit == Register ? 0 : 1U << (bit - '0');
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
      position |= int64_t{thread >> (bit - '0') & 1} << place;
  return position;
}

AxisMap AxisMap::inner(int64_t size) const {
  return AxisMap(pattern().take_front(llvm::Log2_64(size)));
}

AxisMap AxisMap::outer(int64_t size) const {
  return AxisMap(pattern().substr(llvm::Log2_64(size)));
}

AxisMap AxisMap::join(const AxisMap &outer, const AxisMap &inner,
                      int64_t size) {
  std::string bits = inner.bits;
  bits.resize(llvm::Log2_64(size), Register);
  return AxisMap(bits + outer.bits);
}

/// The maps that `#sched.layout` has names for.
static std::array<std::pair<StringRef, AxisMap>, 3> namedMaps() {
  return {{{"r", AxisMap::rows()}, {"c", AxisMap::columns()}, {"-", {}}}};
}

static AxisMap mapCalled(StringRef word) {
  for (const auto &[name, map] : namedMaps())
    if (name == word)
      return map;
  return AxisMap(word);
}

static StringRef nameOf(const AxisMap &wanted) {
  for (const auto &[name, map] : namedMaps())
    if (map == wanted)
      return name;
  return wanted.pattern();
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 StringRef axes, bool) {
  std::string all;
  for (StringRef word : llvm::split(axes, ","))
    all += mapCalled(word).pattern();
  if (all.find_first_not_of("0123456.") != std::string::npos)
    return emitError() << "an axis is 'r', 'c', '-', or dots and digits to 6";
  for (char bit : all)
    if (bit != AxisMap::Register && llvm::count(all, bit) > 1)
      return emitError() << "a layout uses each bit of a thread's number once";
  return success();
}

AxisMap sched::axisMapOf(RankedTensorType tile, unsigned axis) {
  auto words = llvm::split(cast<LayoutAttr>(tile.getEncoding()).getAxes(), ",");
  return mapCalled(*std::next(words.begin(), axis));
}

bool sched::isFragment(RankedTensorType tile) {
  return cast<LayoutAttr>(tile.getEncoding()).getAxes() == "r,c";
}

LayoutAttr sched::layoutOf(MLIRContext *context, ArrayRef<AxisMap> maps,
                           bool isPartial) {
  return LayoutAttr::get(
      context, llvm::join(llvm::map_to_vector(maps, nameOf), ","), isPartial);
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
  return ring.getWriters() ? 2 * BarrierBytes * ring.getSlots() : 0;
}
