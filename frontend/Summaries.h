// Lets `hidden` see into predicates that load tiles, such as a dense mask or
// `document[i] == document[j]`.
//
// `hidden` is decided on intervals, and a loaded tile could hold anything. So
// an earlier launch takes the minimum and the maximum of each block of the
// tensor, and the load gets those of the blocks that it touches as its interval
// (`tile.bounded`).

#ifndef ATTILE_FRONTEND_SUMMARIES_H
#define ATTILE_FRONTEND_SUMMARIES_H

#include "frontend/Evaluator.h"

namespace attile::frontend {

class Summaries {
public:
  explicit Summaries(Evaluator &evaluator)
      : evaluator(evaluator), e(evaluator.e) {}

  /// Bounds the loads behind each `hidden` of `grid`, whose launch is open.
  void boundLoads(tile::GridOp grid);
  /// Emits the launches that those bounds need.
  void launch();

private:
  struct Summary {
    TensorRef tensor;
    /// The size of a block along each axis.
    Tuple block;
    Object low, high;
  };
  void bound(tile::LoadOp load, const Tensor &tensor);
  const Summary &summaryOf(const Tensor &tensor, const Tuple &block);

  Evaluator &evaluator;
  Emitter &e;
  std::vector<Summary> summaries;
};

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_SUMMARIES_H
