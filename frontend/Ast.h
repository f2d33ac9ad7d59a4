// The syntax tree, and the modules that hold it.

#ifndef ATTILE_FRONTEND_AST_H
#define ATTILE_FRONTEND_AST_H

#include "frontend/Frontend.h"

#include <map>

namespace attile::frontend {
namespace ast {

struct Position {
  unsigned line = 0, column = 0;
};

struct Expression {
  enum class Kind : std::uint8_t {
    Name,          ///< `text`.
    Singleton,     ///< `text`: None, True, False or `...`.
    Integer,       ///< `integer`.
    Float,         ///< `real`.
    String,        ///< `text`.
    Format,        ///< An f-string: its parts.
    Tuple,         ///< Also a list.
    Starred,       ///< `*operand`.
    Labelled,      ///< `text=operand` in a call, or a link of a comparison.
    Unary,         ///< `text operand`.
    Binary,        ///< `left text right`.
    Comparison,    ///< The first operand, then a `Labelled` for each operator.
    Logical,       ///< `left text right`, for `and` and `or`.
    Conditional,   ///< The condition, then the two values.
    Call,          ///< The callee, then the arguments.
    Attribute,     ///< `operand.text`.
    Subscript,     ///< `operand[index]`.
    Slice,         ///< Start, stop and step; `None` where omitted.
    Lambda,        ///< `function`.
    Comprehension, ///< The item, the target, the iterable, and any condition.
  };
  Kind kind = Kind::Singleton;
  Position position;
  std::string text;
  std::vector<Expression> operands;
  std::int64_t integer = 0;
  double real = 0;
  std::shared_ptr<const Function> function;
  /// The height of this tree, which the parser bounds.
  unsigned height = 1;
};

struct ImportedName {
  std::string name, alias;
  Position position;
};

struct Statement {
  enum class Kind : std::uint8_t {
    Evaluate, ///< One expression.
    Assign,   ///< The targets, then the value.
    Update,   ///< `target text= value`.
    If,       ///< The condition; `body` and `otherwise`.
    For,      ///< The target and the iterable; `body`.
    While,    ///< The condition; `body`.
    Return,   ///< The value.
    Assert,   ///< The condition and the message.
    Raise,    ///< The message; `text` is the exception's name.
    Continue,
    Break,
    Pass,
    Define, ///< `function`.
    Import, ///< `from text import names`, or with no `text`, `import names`.
  };
  Kind kind = Kind::Pass;
  Position position;
  std::string text;
  std::vector<Expression> expressions;
  std::vector<Statement> body, otherwise;
  std::shared_ptr<const Function> function;
  std::vector<ImportedName> names;
};

struct Parameter {
  std::string name;
  Position position;
  std::optional<Expression> annotation, defaultValue;
  /// `*name`.
  bool variadic = false;
  bool keywordOnly = false;
};

struct Function {
  std::string name, documentation;
  Position position;
  std::vector<Parameter> parameters;
  std::vector<Statement> body;
  bool isKernel = false;
};

} // namespace ast

struct Module {
  Source source;
  std::vector<ast::Statement> body;
  /// The `.tile` files that it imports, by the names that it gives.
  std::map<std::string, std::shared_ptr<const Module>> imports;
  std::vector<std::pair<std::string, Argument>> captured;
  /// Set if `parseFunction` made it: the parameters that its closure added.
  std::optional<std::vector<std::string>> addedParameters;
};

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_AST_H
