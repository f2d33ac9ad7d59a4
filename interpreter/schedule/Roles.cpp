// Runs scheduled IR: interleaves the actors of a few blocks, on one thread, in
// an order that the seed chooses.

#include "interpreter/PackedOperands.h"
#include "interpreter/schedule/Block.h"
#include "runtime/Format.h"

#include <random>

namespace attile::interpreter {

Expected<> runRoles(const Program &program, const Machine &parent,
                    const RunOptions &options) {
  if (options.blocks < 1)
    return fail(ErrorKind::Value,
                text::format("a launch needs at least one block, not {}",
                             options.blocks));
  PackedOperands::ofThisThread().restart();
  int32_t workCounter = 0;
  std::deque<Block> blocks;
  for (int id = 0; id < options.blocks; ++id)
    blocks.emplace_back(program, parent, id, options.blocks, workCounter);

  std::mt19937_64 random(options.seed);
  std::vector<std::pair<Block *, Actor *>> ready;
  while (true) {
    ready.clear();
    for (Block &block : blocks)
      for (Actor &actor : block.actors)
        if (block.canRun(actor))
          ready.emplace_back(&block, &actor);
    if (ready.empty())
      break;
    // Bursts of all lengths let one actor run far ahead of the others.
    auto [block, actor] = ready[random() % ready.size()];
    for (int left = 1 << random() % 8; left > 0 && block->canRun(*actor);
         --left)
      if (Expected<> outcome = block->advance(*actor); !outcome)
        return outcome;
  }

  for (Block &block : blocks)
    if (Expected<> outcome = block.finish(); !outcome)
      return outcome;
  return {};
}

} // namespace attile::interpreter
