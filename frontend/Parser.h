// A recursive-descent parser for the part of Python's grammar that kernels use.

#ifndef ATTILE_FRONTEND_PARSER_H
#define ATTILE_FRONTEND_PARSER_H

#include "frontend/Diagnostics.h"
#include "frontend/Lexer.h"

#include "llvm/Support/SaveAndRestore.h"

namespace attile::frontend {

class Parser {
public:
  explicit Parser(const Source &source)
      : source(source), tokens(tokenize(source)) {}

  std::vector<ast::Statement> file();
  /// One `def` or `lambda`, as a `Define`, with `extra` parameters added.
  ast::Statement loneFunction(llvm::ArrayRef<std::string> extra);

private:
  using Expression = ast::Expression;
  using Statement = ast::Statement;

  // ParseStatements.cpp
  void statement(std::vector<Statement> &into);
  Statement simpleStatement();
  Statement assignment();
  Statement import();
  Statement conditional();
  Statement loop();
  Statement definition();
  std::vector<Statement> block();
  std::vector<ast::Parameter> parameters(llvm::StringRef closer);
  std::string dottedName();
  void checkTarget(const Expression &target) const;

  // ParseExpressions.cpp
  /// One or more expressions; commas make a tuple.
  Expression expressions(Expression (Parser::*item)() = &Parser::expression);
  Expression expression();
  Expression lambda();
  Expression logical(llvm::StringRef keyword);
  Expression negation();
  Expression comparison();
  Expression target();
  Expression binary(unsigned level);
  Expression unary();
  Expression postfix();
  Expression call(Expression callee);
  Expression index();
  Expression atom();
  Expression bracketed(llvm::StringRef closer);
  Expression comprehension(Expression item);
  Expression strings();
  bool startsExpression() const;

  template <typename... Operands>
  Expression make(Expression::Kind kind, ast::Position at, std::string text,
                  Operands &&...operands) const {
    Expression node{kind, at, std::move(text)};
    (adopt(node, std::forward<Operands>(operands)), ...);
    return node;
  }
  void adopt(Expression &parent, Expression child) const;
  Expression none() const {
    return make(Expression::Kind::Singleton, here(), "None");
  }

  const Token &peek(size_t ahead = 0) const {
    return tokens[std::min(next + ahead, tokens.size() - 1)];
  }
  const Token &take() { return tokens[std::min(next++, tokens.size() - 1)]; }
  ast::Position here() const { return peek().position; }
  bool at(llvm::StringRef symbol, size_t ahead = 0) const {
    return peek(ahead).kind == Token::Kind::Symbol &&
           peek(ahead).text == symbol;
  }
  bool at(Token::Kind kind) const { return peek().kind == kind; }
  template <typename What>
  bool accept(What what) {
    return at(what) && ++next;
  }
  void expect(llvm::StringRef symbol) {
    if (!accept(symbol))
      unexpected("'" + symbol.str() + "'");
  }
  std::string name() {
    if (!at(Token::Kind::Name))
      unexpected("a name");
    return take().text;
  }
  [[noreturn]] void unexpected(const std::string &wanted) const;
  [[noreturn]] void fail(ast::Position at, std::string message) const {
    failAt(source, at, std::move(message));
  }
  void requireShallow(unsigned levels, ast::Position at) const;
  /// Counts one level of recursion, for as long as the result lives.
  llvm::SaveAndRestore<unsigned> nest();

  /// Bounds the parser's recursion and the height of its trees.
  static constexpr unsigned MaxDepth = 100;
  const Source &source;
  std::vector<Token> tokens;
  size_t next = 0;
  unsigned depth = 0;
  bool inFunction = false, inLoop = false;
};

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_PARSER_H
