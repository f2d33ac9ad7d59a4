// The grammar of expressions, from the loosest binding to the tightest.

#include "frontend/Parser.h"

#include "llvm/ADT/STLExtras.h"

using llvm::StringRef;

namespace attile::frontend {
using ast::Expression;
using Kind = Expression::Kind;

void Parser::unexpected(const std::string &wanted) const {
  std::string found = "'" + peek().text + "'";
  if (at(Token::Kind::String) || at(Token::Kind::FormatStart))
    found = "a string";
  else if (at(Token::Kind::Newline))
    found = "the end of the line";
  else if (at(Token::Kind::Indent))
    found = "an indented block";
  else if (at(Token::Kind::Dedent) || at(Token::Kind::End))
    found = "the end of the block";
  fail(here(), "expected " + wanted + ", not " + found);
}

void Parser::requireShallow(unsigned levels, ast::Position at) const {
  if (levels > MaxDepth)
    fail(at,
         "this is nested too deeply; the limit is " + std::to_string(MaxDepth));
}

llvm::SaveAndRestore<unsigned> Parser::nest() {
  requireShallow(depth + 1, here());
  return {depth, depth + 1};
}

void Parser::adopt(Expression &parent, Expression child) const {
  parent.height = std::max(parent.height, child.height + 1);
  requireShallow(parent.height, parent.position);
  parent.operands.push_back(std::move(child));
}

bool Parser::startsExpression() const {
  if (at(Token::Kind::Symbol))
    return llvm::is_contained({"(", "[", "{", "-", "+", "~", "*", ":", "...",
                               "not", "lambda", "None", "True", "False"},
                              peek().text);
  return !at(Token::Kind::Newline) && !at(Token::Kind::End);
}

Expression Parser::expressions(Expression (Parser::*item)()) {
  auto starredItem = [&] {
    ast::Position start = here();
    return accept("*") ? make(Kind::Starred, start, "", binary(0))
                       : (this->*item)();
  };
  Expression tuple = make(Kind::Tuple, here(), "");
  Expression first = starredItem();
  if (!at(",") && first.kind != Kind::Starred)
    return first;
  adopt(tuple, std::move(first));
  while (accept(",") && startsExpression() &&
         (!at(":") || item == &Parser::index))
    adopt(tuple, starredItem());
  return tuple;
}

Expression Parser::expression() {
  auto level = nest();
  if (at("lambda"))
    return lambda();
  Expression value = logical("or");
  ast::Position start = here();
  if (!accept("if"))
    return value;
  Expression condition = logical("or");
  expect("else");
  return make(Kind::Conditional, start, "", std::move(condition),
              std::move(value), expression());
}

Expression Parser::lambda() {
  Expression node = make(Kind::Lambda, take().position, "");
  ast::Function function{"<lambda>", "", node.position, parameters(":")};
  function.body.push_back({Statement::Kind::Return, here()});
  function.body[0].expressions.push_back(expression());
  node.function = std::make_shared<ast::Function>(std::move(function));
  return node;
}

Expression Parser::logical(StringRef keyword) {
  auto operand = [&] { return keyword == "or" ? logical("and") : negation(); };
  Expression left = operand();
  while (at(keyword)) {
    ast::Position start = take().position;
    left =
        make(Kind::Logical, start, keyword.str(), std::move(left), operand());
  }
  return left;
}

Expression Parser::negation() {
  if (!at("not"))
    return comparison();
  auto level = nest();
  ast::Position start = take().position;
  return make(Kind::Unary, start, "not", negation());
}

Expression Parser::comparison() {
  auto atOperator = [&] {
    return (at("not") && at("in", 1)) ||
           (at(Token::Kind::Symbol) &&
            llvm::is_contained({"<", ">", "<=", ">=", "==", "!=", "is", "in"},
                               peek().text));
  };
  Expression first = binary(0);
  if (!atOperator())
    return first;
  Expression chain = make(Kind::Comparison, here(), "", std::move(first));
  while (atOperator()) {
    ast::Position start = here();
    std::string symbol = take().text;
    if (symbol == "not" || (symbol == "is" && at("not")))
      symbol += " " + take().text;
    adopt(chain, make(Kind::Labelled, start, symbol, binary(0)));
  }
  return chain;
}

Expression Parser::target() { return binary(0); }

/// How tightly a binary operator binds, from 1; or 0 for any other token.
static unsigned precedenceOf(const Token &token) {
  static constexpr std::pair<StringRef, unsigned> Operators[] = {
      {"|", 1}, {"^", 2}, {"&", 3}, {"<<", 4}, {">>", 4}, {"+", 5},
      {"-", 5}, {"*", 6}, {"/", 6}, {"//", 6}, {"%", 6},  {"@", 6}};
  for (auto [symbol, precedence] : Operators)
    if (token.kind == Token::Kind::Symbol && token.text == symbol)
      return precedence;
  return 0;
}

/// Operators that bind more tightly than `level`.
Expression Parser::binary(unsigned level) {
  Expression left = unary();
  while (precedenceOf(peek()) > level) {
    const Token &symbol = take();
    left = make(Kind::Binary, symbol.position, symbol.text, std::move(left),
                binary(precedenceOf(symbol)));
  }
  return left;
}

Expression Parser::unary() {
  auto level = nest();
  if (at("-") || at("+") || at("~")) {
    const Token &symbol = take();
    return make(Kind::Unary, symbol.position, symbol.text, unary());
  }
  Expression base = postfix();
  ast::Position start = here();
  if (!accept("**"))
    return base;
  return make(Kind::Binary, start, "**", std::move(base), unary());
}

Expression Parser::postfix() {
  Expression value = atom();
  while (true) {
    if (accept("(")) {
      value = call(std::move(value));
    } else if (accept("[")) {
      ast::Position start = value.position;
      value = make(Kind::Subscript, start, "", std::move(value),
                   expressions(&Parser::index));
      expect("]");
    } else if (accept(".")) {
      ast::Position start = here();
      value = make(Kind::Attribute, start, name(), std::move(value));
    } else {
      return value;
    }
  }
}

Expression Parser::call(Expression callee) {
  ast::Position where = callee.position;
  Expression node = make(Kind::Call, where, "", std::move(callee));
  bool keywords = false;
  while (!at(")")) {
    ast::Position start = here();
    if (at(Token::Kind::Name) && at("=", 1)) {
      std::string keyword = name();
      take();
      adopt(node, make(Kind::Labelled, start, keyword, expression()));
      keywords = true;
    } else if (keywords) {
      fail(start, "a positional argument cannot follow a keyword argument");
    } else if (accept("*")) {
      adopt(node, make(Kind::Starred, start, "", expression()));
    } else {
      Expression argument = expression();
      adopt(node, at("for") ? comprehension(std::move(argument))
                            : std::move(argument));
    }
    if (!accept(","))
      break;
  }
  if (!accept(")"))
    unexpected("',' or ')'");
  return node;
}

Expression Parser::index() {
  auto bound = [&] {
    return at(":") || at(",") || at("]") ? none() : expression();
  };
  ast::Position start = here();
  Expression first = at(":") ? none() : expression();
  if (!accept(":"))
    return first;
  Expression stop = bound();
  return make(Kind::Slice, start, "", std::move(first), std::move(stop),
              accept(":") ? bound() : none());
}

Expression Parser::comprehension(Expression item) {
  Expression node =
      make(Kind::Comprehension, take().position, "", std::move(item));
  adopt(node, expressions(&Parser::target));
  checkTarget(node.operands.back());
  expect("in");
  adopt(node, logical("or"));
  if (accept("if"))
    adopt(node, logical("or"));
  return node;
}

/// What follows an opening bracket. A list is a tuple.
Expression Parser::bracketed(StringRef closer) {
  Expression tuple = make(Kind::Tuple, take().position, "");
  bool lone = closer == ")";
  while (!at(closer)) {
    ast::Position start = here();
    adopt(tuple, accept("*") ? make(Kind::Starred, start, "", binary(0))
                             : expression());
    if (tuple.operands.size() == 1 && at("for") &&
        tuple.operands[0].kind != Kind::Starred) {
      Expression node = comprehension(std::move(tuple.operands[0]));
      expect(closer);
      return node;
    }
    if (!accept(","))
      break;
    lone = false;
  }
  if (!accept(closer))
    unexpected("',' or '" + closer.str() + "'");
  if (lone && !tuple.operands.empty() &&
      tuple.operands[0].kind != Kind::Starred)
    return std::move(tuple.operands[0]);
  return tuple;
}

/// Adjacent strings, which are joined.
Expression Parser::strings() {
  Expression joined = make(Kind::Format, here(), "");
  bool plain = true;
  auto text = [&] {
    joined.text += peek().text;
    adopt(joined, make(Kind::String, joined.position, take().text));
  };
  while (at(Token::Kind::String) || at(Token::Kind::FormatStart)) {
    if (!accept(Token::Kind::FormatStart)) {
      text();
      continue;
    }
    plain = false;
    for (text(); !accept(Token::Kind::FormatEnd); text()) {
      expect("{");
      adopt(joined, expressions());
      expect("}");
    }
  }
  return plain ? make(Kind::String, joined.position, joined.text)
               : std::move(joined);
}

Expression Parser::atom() {
  ast::Position start = here();
  if (at(Token::Kind::Name))
    return make(Kind::Name, start, take().text);
  if (at(Token::Kind::Integer) || at(Token::Kind::Float)) {
    Expression number =
        make(at(Token::Kind::Float) ? Kind::Float : Kind::Integer, start, "");
    number.integer = peek().integer;
    number.real = take().real;
    return number;
  }
  if (at(Token::Kind::String) || at(Token::Kind::FormatStart))
    return strings();
  if (at("None") || at("True") || at("False") || at("..."))
    return make(Kind::Singleton, start, take().text);
  if (at("(") || at("["))
    return bracketed(at("(") ? ")" : "]");
  if (at("{"))
    fail(start, "kernels have no dictionaries or sets; use a tuple");
  unexpected("an expression");
}

} // namespace attile::frontend
