// Runs the warps of a block in turn, each until it must wait.

#include "tests/simulator/Machine.h"

#include <algorithm>

using namespace attile;
using namespace attile::simulator;

static Action meeting(const Instruction &op) {
  return [&op](Warp &warp) {
    Block::Meeting &point = warp.block->meetings.at(warp[op.operands[0]][0]);
    if (!warp.awaitedMeeting) {
      warp.awaitedMeeting = point.number;
      point.arrived += WarpSize;
      if (point.arrived == (op.operands.size() > 1
                                ? warp[op.operands[1]][0]
                                : warp.block->launch.threads))
        point = {0, point.number + 1};
    }
    if (op.has("sync") && point.number == warp.awaitedMeeting)
      return false;
    warp.awaitedMeeting.reset();
    return true;
  };
}

/// The instructions by which lanes and warps see each other.
static Action collective(const Instruction &op) {
  auto fromSource = [&op](auto result) {
    return [&op, result](Warp &warp) {
      Lanes source = warp[op.operands[1]];
      warp.forEachLane([&](int lane) {
        warp[op.operands[0].back()][lane] = result(warp, source, lane);
      });
      return true;
    };
  };
  if (op.name() == "shfl")
    return fromSource([&op, crosses = op.has("bfly")](
                          Warp &warp, const Lanes &source, int lane) {
      return source.at(warp[op.operands[2]][lane] ^ (crosses ? lane : 0));
    });
  if (op.name() == "vote" && (op.has("any") || op.has("ballot")))
    return fromSource([any = op.has("any")](Warp &, const Lanes &votes, int) {
      Word ballot = 0;
      for (int lane = 0; lane < WarpSize; ++lane)
        ballot |= (votes[lane] & 1) << lane;
      return any ? Word{ballot != 0} : ballot;
    });
  if (op.name() == "elect")
    return fromSource(
        [](Warp &, const Lanes &, int lane) { return lane == 0; });
  if (op.name().starts_with("bar") && !op.has("warp"))
    return meeting(op);
  return {};
}

static Action decode(const Instruction &op) {
  for (std::string_view idle :
       {"fence", "membar", "prefetch", "setmaxnreg", "commit_group",
        "wait_group", "wait_all", "warp", "nanosleep", "griddepcontrol"})
    if (op.has(idle))
      return [](Warp &) { return true; };
  for (auto family : {collective, memoryAccess, matrixOperation, arithmetic})
    if (Action action = family(op))
      return action;
  throw std::runtime_error("the simulator does not know this instruction");
}

/// Moves some lanes on by one instruction, if any can go on.
static bool step(Warp &warp, Program &program) {
  for (auto [place, lanes] : warp.places) {
    Instruction &op = program.instructions.at(place);
    if (warp.places.size() > 1 &&
        (op.name().starts_with("bar") || op.has("sync")))
      continue;
    warp.active = lanes;
    if (op.guard)
      for (int lane = 0; lane < WarpSize; ++lane)
        if ((warp[*op.guard][lane] & 1) == op.guardIsNegated)
          warp.active &= ~(1U << lane);
    bool leaves = op.name() == "bra" || op.name() == "ret";
    try {
      if (!leaves && !op.action)
        op.action = decode(op);
      if (!leaves && warp.active && !op.action(warp))
        continue;
    } catch (const std::exception &fault) {
      throw std::runtime_error(std::string(fault.what()) + ", in warp " +
                               std::to_string(warp.number) +
                               " at: " + std::string(op.text));
    }
    std::uint32_t staying = leaves ? lanes & ~warp.active : lanes;
    warp.places.erase(place);
    if (staying)
      warp.places[place + 1] |= staying;
    if (op.name() == "bra" && warp.active)
      warp.places[op.target] |= warp.active;
    return true;
  }
  return false;
}

/// What a register holds as a thread starts. One that the kernel must set holds
/// a NaN of every type.
static Word initialValue(std::string_view name, const Program &program,
                         const Launch &launch) {
  if (name.starts_with("0f") || name.starts_with("0d"))
    return std::strtoull(&name[2], nullptr, 16);
  if (std::isdigit(name[0]) || name[0] == '-')
    return std::stoull(std::string(name), nullptr, 0);
  if (auto found = std::ranges::find(program.parameters, name);
      found != program.parameters.end())
    return reinterpret_cast<Word>(
        launch.parameters[found - program.parameters.begin()]);
  return name == "shared"      ? SharedBase
         : name == "%nctaid.x" ? launch.blocks
                               : ~Word{0};
}

void simulator::run(const std::string &ptx, const Launch &launch) {
  Program program(ptx);
  std::vector<Lanes> initial(program.registers.size());
  for (auto [name, number] : program.registers)
    initial[number].fill(initialValue(name, program, launch));
  std::vector<Warp> warps(launch.threads / WarpSize,
                          Warp{.registers = initial});

  for (unsigned number = 0; number < launch.blocks; ++number) {
    Block block{launch, std::vector(launch.sharedBytes, std::byte{0xFF})};
    for (Warp &warp : warps) {
      warp.block = &block;
      warp.number = static_cast<int>(&warp - warps.data());
      warp.places = {{0, ~0U}};
      for (int lane = 0; lane < WarpSize; ++lane)
        for (auto [name, value] : {std::pair<const char *, Word>(
                                       "%tid.x", warp.number * WarpSize + lane),
                                   {"%ctaid.x", number}})
          if (auto found = program.registers.find(name);
              found != program.registers.end())
            warp[found->second][lane] = value;
    }
    for (bool moved = true; moved;) {
      moved = false;
      for (Warp &warp : warps)
        while (step(warp, program))
          moved = true;
    }
    std::string stuck;
    for (Warp &warp : warps)
      for (auto [place, lanes] : warp.places)
        stuck += "\n  warp " + std::to_string(warp.number) + ": " +
                 std::string(program.instructions[place].text);
    if (!stuck.empty())
      throw std::runtime_error("the block hangs" + stuck);
  }
}
