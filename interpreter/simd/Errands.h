// Memory that will be wanted soon. The inner loops fetch it a few cache lines
// at a time, while their arithmetic is busy: a burst would stall them.

#ifndef ATTILE_INTERPRETER_SIMD_ERRANDS_H
#define ATTILE_INTERPRETER_SIMD_ERRANDS_H

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace attile::interpreter::simd {

/// The newest errand is taken to be the most urgent.
class Errands {
public:
  static constexpr ptrdiff_t LineBytes = 64;

  /// Adds `rows` runs of `bytes`. With too many errands, the oldest is dropped.
  /// Memory that is walked `backward` is fetched from its end, so that the
  /// processor's own prefetcher sees one stream, and runs ahead of it.
  void add(const std::byte *first, ptrdiff_t pitch, int rows, ptrdiff_t bytes,
           bool backward = false) {
    if (pitch == bytes || pitch == 0) {
      bytes += (rows - 1) * pitch;
      rows = 1;
    }
    auto at = reinterpret_cast<uintptr_t>(first);
    ptrdiff_t before = rows == 1 || pitch % LineBytes == 0
                           ? static_cast<ptrdiff_t>(at % LineBytes)
                           : LineBytes - 1;
    ptrdiff_t lines = (before + bytes + LineBytes - 1) / LineBytes;
    ptrdiff_t step = LineBytes;
    if (backward) {
      at += (rows - 1) * pitch + (lines - 1) * step;
      pitch = -pitch, step = -step;
    }
    if (count == stack.size())
      std::shift_left(stack.begin(), stack.end(), 1), --count;
    stack[count++] = {at, step, pitch - lines * step, lines, lines, rows};
  }

  bool isEmpty() const { return count == 0; }

  /// Asks the L2 cache for up to `wanted` lines of the newest errand.
  [[gnu::always_inline]] void fetch(ptrdiff_t wanted) {
    if (count == 0)
      return;
    Errand &errand = stack[count - 1];
    uintptr_t at = errand.at;
    ptrdiff_t left = errand.left, step = errand.step;
    if (left > wanted) {
#pragma GCC unroll 8
      for (ptrdiff_t i = 0; i < wanted; ++i, at += step)
        fetchLine(at);
      errand.at = at;
      errand.left = left - wanted;
      return;
    }
    do {
      fetchLine(at);
      at += step;
      if (--left != 0)
        continue;
      if (--errand.rows == 0) {
        --count;
        return;
      }
      at += errand.gap;
      left = errand.lines;
    } while (--wanted != 0);
    errand.at = at;
    errand.left = left;
  }

private:
  [[gnu::always_inline]] static void fetchLine(uintptr_t at) {
    __builtin_prefetch(reinterpret_cast<const void *>(at), 0, 2);
  }

  struct Errand {
    uintptr_t at;
    /// The bytes from line to line, and from a row's end to the next's start.
    ptrdiff_t step, gap;
    /// The lines of a row, and those that are left of this one.
    ptrdiff_t lines, left;
    int rows;
  };

  std::array<Errand, 12> stack;
  size_t count = 0;
};

} // namespace attile::interpreter::simd

#endif // ATTILE_INTERPRETER_SIMD_ERRANDS_H
