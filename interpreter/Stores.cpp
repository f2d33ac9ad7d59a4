#include "interpreter/Stores.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <thread>

namespace attile::interpreter {

namespace {
/// Guards the additions to some pages of memory. One lock for a run of elements
/// costs far less than a compare-and-swap for each.
class alignas(64) PageLock {
public:
  static constexpr uintptr_t PageBytes = 4096;

  static PageLock &of(const std::byte *address) {
    static std::array<PageLock, 509> locks;
    return locks[reinterpret_cast<uintptr_t>(address) / PageBytes %
                 locks.size()];
  }

  void lock() {
    for (int tries = 0; held.exchange(true, std::memory_order_acquire);)
      while (held.load(std::memory_order_relaxed))
        if (++tries > 1000)
          std::this_thread::yield();
  }
  void unlock() { held.store(false, std::memory_order_release); }

private:
  std::atomic<bool> held = false;
};
} // namespace

/// `sums += terms`, for at most a page of adjacent elements.
static void addRun(DType dtype, std::byte *sums, std::byte *terms, int count) {
  std::lock_guard guard(PageLock::of(sums));
  if (dtype == DType::F32)
    return simd::addFloats(reinterpret_cast<float *>(sums),
                           reinterpret_cast<float *>(terms), count);
  simd::Strip add = isFloat(dtype) ? simd::strip(simd::Op::AddF)
                    : dtype == DType::Bool
                        ? simd::strip(simd::Op::Or)
                        : simd::strip(simd::Op::AddI, dtype == DType::I64);
  alignas(64) std::array<std::byte, PageLock::PageBytes * 4> a, b;
  simd::widen(dtype, {a.data()}, {sums}, 1, count);
  simd::widen(dtype, {b.data()}, {terms}, 1, count);
  simd::Slot left{a.data()}, right{b.data()};
  add(left, left, right, right, 1, simd::groupsIn(count));
  simd::narrow(dtype, {sums}, {a.data()}, 1, count);
}

static void addAtomically(const Matrix &to, const Matrix &from) {
  bool adjacent = to.columnStride == 1 && from.columnStride == 1;
  size_t size = sizeOf(to.dtype);
  for (int row = 0; row < to.rows; ++row)
    for (int column = 0; column < to.columns;) {
      std::byte *sums = to.at(row, column);
      size_t room = PageLock::PageBytes -
                    reinterpret_cast<uintptr_t>(sums) % PageLock::PageBytes;
      int count =
          adjacent
              ? std::clamp(static_cast<int>(room >> std::countr_zero(size)), 1,
                           to.columns - column)
              : 1;
      addRun(to.dtype, sums, from.at(row, column), count);
      column += count;
    }
}

void store(const Matrix &to, const Matrix &from, bool add) {
  if (add)
    addAtomically(to, from);
  else
    copy(to, from);
}

void store(const TensorView &to, const TensorView &from, bool add) {
  zipMatrices(to, from,
              [&](const Matrix &a, const Matrix &b) { store(a, b, add); });
}

} // namespace attile::interpreter
