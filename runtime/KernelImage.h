// One launch compiled for a GPU: its code, and all that the runtime must know
// to call it.

#ifndef ATTILE_RUNTIME_KERNELIMAGE_H
#define ATTILE_RUNTIME_KERNELIMAGE_H

#include "runtime/Failure.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace attile {

/// One dimension of a tensor map. It has the stride of the tensor's `axis`.
struct MapDimension {
  enum class Extent : std::uint8_t {
    Tensor,  ///< The tensor's extent.
    Operand, ///< The smaller of that and the integer operand `limit`.
    Fixed,   ///< The smaller of that and `limit`.
    Window,  ///< `limit`.
    Offset,  ///< Not of any axis: `OffsetBits` of an offset, from bit `limit`
             ///< up.
  };
  static constexpr int OffsetBits = 30;

  int axis = 0;
  Extent extent = Extent::Tensor;
  std::int64_t limit = 0;
  int box = 1;
};

/// How to describe a tensor operand to the copy engine.
///
/// The engine clips a box only at the map's extents. A range whose end is known
/// only on the device therefore takes a `Window`, whose end two `Offset`s move
/// to the end of the range.
///
/// A map cannot be empty. If an extent comes to zero or less, the runtime gives
/// it 1; the kernel does not rely on such a map to clip.
struct TensorMapSpec {
  static constexpr int MostDimensions = 5;

  int operand = 0;
  /// Innermost first. The first has stride 1.
  std::vector<MapDimension> dimensions;
  /// The 128-byte swizzle, or none.
  bool swizzled = true;
  /// Whether the kernel stores through it.
  bool written = false;
};

/// A check in the kernel that can fail.
struct FaultSite {
  ErrorKind kind = ErrorKind::Value;
  /// A format string with one `{}` for each value.
  std::string format;
  /// One letter for each value: `i` for an integer, `b` for a bool, and `f`
  /// for the bits of a double.
  std::string values;
  std::vector<SourceLocation> where;
};

/// Lies in mapped host memory, zeroed. The first thread to fail a check swaps
/// `claimed` from 0 to 1, fills in the rest, and sets `ready` last.
struct FaultRecord {
  static constexpr int MaxValues = 14;
  std::uint32_t claimed;
  std::uint32_t ready;
  std::uint32_t kernel;
  std::uint32_t site;
  std::array<std::int64_t, MaxValues> values;
};

/// The kernel takes one parameter, aligned to 64 bytes and padded to a multiple
/// of them, that holds in order:
///
///  1. each of `maps`, 128 bytes;
///  2. each operand in 8-byte words: a tensor's address, extents and strides in
///     elements; an integer; or, in a word's low half, an f32;
///  3. three more words: the address of the work counter, the address of the
///     FaultRecord, and the number that the kernel writes to its `kernel`.
struct KernelImage {
  std::string name;
  std::string ptx;
  int threads = 0;
  int sharedBytes = 0;
  /// Any number of blocks covers the grid. The best is one for each grid point,
  /// but for a persistent kernel no more than one for each multiprocessor.
  bool persistent = false;
  /// Whether the kernel needs a work counter when it has fewer blocks than
  /// points: 4 bytes that are zero at launch, and again when it ends.
  bool drawsWork = false;
  /// Whether the kernel itself waits for the launch before it to end.
  bool startsEarly = false;
  std::vector<TensorMapSpec> maps;
  std::vector<FaultSite> sites;
};

} // namespace attile

#endif // ATTILE_RUNTIME_KERNELIMAGE_H
