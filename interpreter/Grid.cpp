// Spreads the points of a grid over OpenMP's threads.
//
// Each thread starts on a share of neighbouring points, which tend to use the
// same operands and to add to the same memory. When that is done, it helps with
// the others' shares.

#include "interpreter/Machine.h"
#include "interpreter/PackedOperands.h"
#include "runtime/Format.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

namespace attile::interpreter {
namespace {

class GridRun {
public:
  GridRun(const Machine &parent, const RunOptions &options, bool inOrder)
      : parent(parent), options(options),
        grid(std::get<op::Grid>(parent.next().operation)) {
    int64_t points = 1;
    for (Reg extent : grid.extents)
      points *= std::max(parent.scalar(extent), 0);
    firstFailed = points;
    int64_t threads = std::min<int64_t>(inOrder ? 1 : processors(), points);
    // The heavy points go first, so that light ones even out the end.
    backward = threads > 1 && grid.trend > 0;
    shares = std::vector<Share>(threads);
    for (int64_t i = 0; i < threads; ++i) {
      shares[i].next = points * i / threads;
      shares[i].stop = points * (i + 1) / threads;
    }
  }

  Expected<> run() {
    if (int threads = static_cast<int>(shares.size()); threads > 0) {
#pragma omp parallel num_threads(threads) if (threads > 1)
      try {
        work(omp_get_thread_num());
        ++finished;
        if (omp_get_thread_num() == 0)
          checkUntilFinished(omp_get_num_threads());
      } catch (...) {
        // No exception may leave one of OpenMP's threads.
        if (!stopped.exchange(true))
          thrown = std::current_exception();
      }
    }
    if (thrown)
      std::rethrow_exception(thrown);
    return outcome;
  }

private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t stop;
  };

  void work(size_t thread) {
    Machine machine = parent.fork();
    machine.stopOn(stopped);
    PackedOperands::ofThisThread().restart();
    int64_t last = parent.scalar(grid.extents.back());
    for (size_t i = 0; i < shares.size(); ++i) {
      Share &share = shares[(thread + i) % shares.size()];
      for (int64_t at; !stopped && (at = share.next++) < share.stop;) {
        int64_t point = backward ? at + last - 1 - 2 * (at % last) : at;
        if (point < firstFailed)
          runPoint(machine, point);
      }
    }
  }

  /// Only the caller's thread has a Check, and another may have the point that
  /// never ends. It sleeps only once that adds little to the wait.
  void checkUntilFinished(int threads) {
    using Clock = std::chrono::steady_clock;
    for (Clock::time_point start = Clock::now();
         finished < threads && !stopped && checkIfDue();) {
      if (auto waited = Clock::now() - start;
          waited < std::chrono::milliseconds(4))
        std::this_thread::yield();
      else
        std::this_thread::sleep_for(std::min<Clock::duration>(
            waited / 128, std::chrono::milliseconds(50)));
    }
  }

  void runPoint(Machine &machine, int64_t point) {
    machine.enter(parent, point);
    if (options.observe ? options.observe(machine, point) : machine.resume())
      return;

    std::vector<int32_t> indices(grid.indices.size());
    std::ranges::transform(grid.indices, indices.begin(),
                           [&](Reg index) { return machine.scalar(index); });
    Failure failure = machine.failure();
    failure.message +=
        text::format(", at grid point ({})", text::join(indices, ", "));
    std::lock_guard guard(failing);
    if (point < firstFailed) {
      firstFailed = point;
      outcome = std::unexpected(std::move(failure));
    }
  }

  const Machine &parent;
  const RunOptions &options;
  const op::Grid &grid;
  bool backward;
  std::vector<Share> shares;

  /// Points before this one still run, so the same failure always wins.
  std::atomic<int64_t> firstFailed;
  std::mutex failing;
  Expected<> outcome;

  std::atomic<int> finished = 0;
  /// Set with `thrown`, by the first thread that catches an exception.
  std::atomic<bool> stopped = false;
  std::exception_ptr thrown;
};

} // namespace

int processors() { return omp_get_max_threads(); }

void releaseThreads() { omp_pause_resource_all(omp_pause_soft); }

void Machine::enter(const Machine &parent, int64_t point) {
  const auto &grid = std::get<op::Grid>(parent.next().operation);
  for (size_t axis = grid.extents.size(); axis-- > 0;) {
    int64_t extent = parent.scalar(grid.extents[axis]);
    setInteger(grid.indices[axis], static_cast<int32_t>(point % extent));
    point /= extent;
  }
  jumpTo(parent.tell() + 1);
}

Expected<> runGrid(const Program &program, const Machine &parent,
                   const RunOptions &options) {
  return GridRun(parent, options, program.prints).run();
}

} // namespace attile::interpreter
