// One block of a scheduled launch: what each operation of the sched dialect
// does, and the rules that it must keep.
//
// Copies and dots take effect when they are issued. That is sound, because any
// access that could tell the difference is reported as a race.

#ifndef ATTILE_INTERPRETER_SCHEDULE_BLOCK_H
#define ATTILE_INTERPRETER_SCHEDULE_BLOCK_H

#include "interpreter/Machine.h"
#include "interpreter/schedule/Barrier.h"
#include "interpreter/schedule/SharedMemory.h"

#include <deque>
#include <map>

namespace attile::interpreter {

/// A group or a lone thread, on its way through its role.
struct Actor : Agent {
  Machine machine;
  int group = 0;
  bool hasEnded = false;
  /// How often it has advanced in each ring.
  std::map<int, int64_t> places;
  std::map<Reg, Window> windows;
  /// While it waits at a meeting point, how many meetings had ended there.
  std::optional<int64_t> meeting;

  struct Work {
    const Instruction *instruction;
    std::vector<SharedMemory::AccessId> reads;
  };
  std::deque<Work> dots, copies;
  int64_t startedDots = 0;
  /// For each register, the number from 1 of the dot whose result it is, until
  /// that has been through a `dot_wait`; otherwise 0.
  std::vector<int64_t> unfinished;
};

class Block {
public:
  Block(const Program &program, const Machine &parent, int id, int count,
        int32_t &workCounter);
  Block(const Block &) = delete;
  Block &operator=(const Block &) = delete;

  std::deque<Actor> actors;

  bool canRun(Actor &actor);
  /// Runs `actor` through its next operation of the sched dialect.
  Expected<> advance(Actor &actor);
  /// Once no actor can run: whether they all ended well.
  Expected<> finish();

private:
  struct Slot {
    Barrier full, free;
    /// The copy engine, and its latest copy to this slot.
    Agent engine;
    std::optional<Moment> copy;
  };

  /// The barrier that `actor` must wait for before it goes on, if any.
  Barrier *obstacleOf(Actor &actor);
  Barrier &meetingAt(int point);
  Barrier &barrierOf(const Actor &actor, const op::Sched &op);
  /// The slot that `op` names, if it names one.
  static std::optional<int> slotOf(const Actor &actor, const op::Sched &op);
  Finding checkSlot(const Actor &actor, const op::Sched &op) const;

  Finding trackRegisters(Actor &actor);
  Finding checkEnd(const Actor &actor) const;
  Finding perform(Actor &actor, const op::Sched &op);
  Finding meet(Actor &actor, const op::Sched &op);
  Finding openWindow(Actor &actor, const op::Sched &op);
  Finding access(Actor &actor, Reg window, Actor::Work *work = nullptr);
  Finding moveElements(Actor &actor, const op::Sched &op, Reg offsets,
                       const Matrix &elements);
  Finding copyIn(Actor &actor, const op::Sched &op);
  Finding land(Actor &actor, const Window &window, int arrivals);
  Finding copyOut(Actor &actor, const op::Sched &op);
  Finding startDot(Actor &actor, const op::Sched &op);
  Finding waitForDots(Actor &actor, const op::Sched &op);
  void endWork(std::deque<Actor::Work> &work, size_t pending);

  const Program &program;
  int id;
  int count;
  int32_t &workCounter;
  SharedMemory memory;
  std::vector<std::vector<Slot>> slots;
  std::map<int, Barrier> meetings;
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_SCHEDULE_BLOCK_H
