// Runs a kernel's syntax tree as Python would, and so emits its IR.
//
// Calls are inlined, and control flow that is decided at compile time or on the
// host is followed. Only a grid's own branches and loops reach the IR. There,
// the evaluator runs each arm or body once on a copy of its state, and what has
// changed becomes the results of an `scf` operation.

#ifndef ATTILE_FRONTEND_EVALUATOR_H
#define ATTILE_FRONTEND_EVALUATOR_H

#include "frontend/Emitter.h"

#include "llvm/Support/SaveAndRestore.h"

#include <deque>

namespace attile::frontend {
class Evaluator;
class Tracer;
using Variables = std::map<StringRef, Object>;

/// The variables of one module, or of one call.
struct Frame {
  const Module *module = nullptr;
  /// Where names that it lacks are looked up. Null for a module.
  Frame *parent = nullptr;
  Variables variables;
  /// The function that was called, if one was.
  const ast::Function *function = nullptr;
  Frame *caller = nullptr;
};

struct Arguments {
  std::vector<Object> positional;
  std::vector<std::pair<StringRef, Object>> keywords;
};

struct Callable {
  /// A function of the source, with the frame that defined it, ...
  const ast::Function *definition = nullptr;
  Frame *scope = nullptr;
  std::vector<std::optional<Object>> defaults;
  /// ... or one of the front end's own.
  std::function<Object(Evaluator &, Arguments)> native;
  StringRef builtin;
};

/// A function of the front end's own. `signature` names its parameters, such as
/// "tile axis? *rest": an omitted `axis` is None, and `rest` is a tuple.
using NativeBody = std::function<Object(Evaluator &, ArrayRef<Object>)>;
Object native(StringRef name, StringRef signature, NativeBody body);

Parameter::Kind kindOf(Emitter &e, const ast::Parameter &parameter);

class Evaluator {
public:
  explicit Evaluator(Emitter &e) : e(e) {}
  Emitter &e;
  /// Null unless the build is traced.
  Tracer *tracer = nullptr;

  //===--- Calls.cpp ---===//

  Object objectOf(const Argument &constant);
  CallableRef load(const Function &function);
  Object call(const Object &callee, Arguments arguments);
  /// Runs a function's body, with one value for each of its parameters.
  Object invoke(const Callable &callee, std::vector<Object> values);
  /// `arguments()`: the running function's parameters, as a record.
  Tuple currentArguments();
  /// Calls one of the prelude's functions.
  Object callPrelude(StringRef name, std::vector<Object> arguments);
  bool hasPrelude(StringRef name);
  /// The `return` of the outermost function, once one has run.
  const ast::Statement *lastReturn = nullptr;

  //===--- Expressions.cpp ---===//

  /// A scalar bool.
  Number condition(const Object &object);
  Object binary(StringRef symbol, const Object &a, const Object &b);
  Number equal(const Object &a, const Object &b);
  /// `first() if test else second()`.
  Object choose(const Number &test, llvm::function_ref<Object()> first,
                llvm::function_ref<Object()> second);
  /// The items of anything whose length is compiled in.
  std::vector<Object> unroll(const Object &iterable);
  /// Refuses a tuple or a string that has grown past all reason.
  Object bounded(Object object);

  //===--- Builtins.cpp and Members.cpp ---===//

  std::optional<Object> findBuiltin(StringRef name);
  std::vector<StringRef> builtinNames();
  Object member(const Object &object, StringRef name);
  void setMember(const Object &object, StringRef name, const Object &value);
  Softmax makeSoftmax(int64_t rows, Element type);
  Object &stateOf(Softmax softmax) { return cells[softmax.cell]; }

private:
  friend class Tracer;
  using Expression = ast::Expression;
  using Statement = ast::Statement;
  using Action = llvm::function_ref<void()>;

  // Calls.cpp
  Frame &frameOf(const Module &module);
  CallableRef define(const ast::Function &function);
  void import(const Statement &node);
  Object passToKernel(const ast::Parameter &parameter, Object value);

  // Expressions.cpp
  Object evaluate(const Expression &node);
  Object lookUp(StringRef name);
  std::vector<Object> evaluateItems(ArrayRef<Expression> items);
  Object evaluateCall(const Expression &node);
  Object evaluateUnary(const Expression &node);
  Object evaluateComparison(const Expression &node);
  Object evaluateLogical(const Expression &node);
  Object evaluateSlice(const Expression &node);
  Object evaluateComprehension(const Expression &node);
  Object compare(StringRef symbol, const Object &a, const Object &b);
  Object subscript(const Object &object, const Object &index);

  // Statements.cpp
  void run(ArrayRef<Statement> block);
  void execute(const Statement &node);
  void executeUpdate(const Statement &node);
  void executeIf(const Statement &node);
  void executeFor(const Statement &node);
  void executeWhile(const Statement &node);
  void executeAssert(const Statement &node);
  void assign(const Expression &target, const Object &value);
  void unpack(const Expression &target, const Object &value);
  void store(const Object &object, const Object &index, const Object &value);
  /// Ends an iteration of an unrolled loop. Returns whether there are more.
  bool nextIteration();

  // Control.cpp
  /// All that a branch or a loop can change.
  struct State {
    Variables variables;
    std::vector<Object> cells;
  };
  class Loop;
  State state() const { return {frame->variables, cells}; }
  void restore(const State &state);
  /// `test` as a literal, unless only a running grid can decide it.
  Number settle(const Number &test);
  void branch(const Number &test, Action first, Action second);
  void forLoop(const Statement &node, const Steps &steps);
  void whileLoop(const Statement &node);
  /// Goes back to `before`, and makes what has changed since unavailable.
  void leave(const State &before, const std::string &reason);

  // Grids.cpp
  void launch(const Statement &node, const Grid &grid);

  /// Moves the site to `position`, and counts a step and a level of recursion.
  class Visit {
  public:
    Visit(Evaluator &evaluator, ast::Position position);

  private:
    llvm::SaveAndRestore<ast::Position> position;
    llvm::SaveAndRestore<unsigned> depth;
  };

  // Early exits are variables that the source cannot name. So branches merge
  // them like any other, and a block runs each statement only if none is set.
  static constexpr StringRef Continued = "<continued>", Broke = "<broke>",
                             Returned = "<returned>", Answer = "<result>";
  static constexpr StringRef Exits[] = {Continued, Broke, Returned};
  Number exited(StringRef exit) const;
  void setExited(StringRef exit, bool taken) {
    frame->variables[exit] = Number(taken);
  }

  std::deque<Frame> frames;
  llvm::DenseMap<const Module *, Frame *> modules;
  Frame *frame = nullptr;
  /// The `(shift, sum)` of each Softmax, or None once it is out of reach.
  std::vector<Object> cells;
  /// The innermost kernel, which launches are named after.
  StringRef kernel;
  unsigned depth = 0, calls = 0, steps = 0;
  /// Whether a branch or a loop of the open grid encloses this point.
  bool conditional = false;
};

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_EVALUATOR_H
