// Adds the probes of Tracing.h while the evaluator runs.

#ifndef ATTILE_FRONTEND_TRACER_H
#define ATTILE_FRONTEND_TRACER_H

#include "frontend/Evaluator.h"
#include "frontend/Tracing.h"

namespace attile::frontend {

class Tracer {
public:
  Tracer(Evaluator &evaluator, Tracing &tracing)
      : evaluator(evaluator), e(evaluator.e), tracing(tracing) {}

  void beforeStatement(const ast::Statement &node);
  /// Notes that what the source calls `name` is `value`, and returns that.
  Object note(StringRef name, const Object &value);
  /// Adds what needs the whole IR.
  void finish(mlir::ModuleOp module);

  // PrintLog.cpp
  void beginGrid(tile::GridOp op);
  /// Returns false, unless it has put `text` in the log.
  bool print(const Text &text);

  /// While it lives, probes name the variables `target`, which hold `item`.
  class Iteration {
  public:
    Iteration(Tracer *tracer, const ast::Expression &target,
              const Object &item);
    Iteration(const Iteration &) = delete;
    Iteration &operator=(const Iteration &) = delete;
    ~Iteration();

  private:
    Tracer *tracer;
    size_t outer = 0;
  };

private:
  bool isActive() const;
  void addIndices(const ast::Expression *target, const std::string &name,
                  const Object &item);
  /// The running functions, innermost first.
  std::vector<Frame *> stack() const;
  void emit(Probe probe, const Text &text = {});
  void ask(int number, const Tracing::Question &question);
  void answer(int number, const Tracing::Question &question);
  std::vector<std::pair<std::string, Object>> membersOf(const Object &object);
  Text present(const Object &object, bool brief);

  Evaluator &evaluator;
  Emitter &e;
  Tracing &tracing;
  std::vector<std::pair<Probe::Index, Number>> indices;
  /// The questions' syntax, which the evaluator's names point into.
  std::vector<Function> parsed;
  int statements = 0;
  bool asking = false;

  tile::GridOp grid;
  /// Made by a launch's first `print`.
  TensorRef log;
  /// Counts the words that the grid point has used. As one of the evaluator's
  /// cells, it follows branches and loops.
  size_t usedCell = 0;
};

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_TRACER_H
