// The grammar of statements and definitions.

#include "frontend/Parser.h"

#include "llvm/ADT/STLExtras.h"

using llvm::StringRef;

namespace attile::frontend {
using ast::Expression;
using ast::Statement;

void Parser::checkTarget(const Expression &target) const {
  using enum Expression::Kind;
  if (target.kind == Tuple || target.kind == Starred) {
    if (std::ranges::count(target.operands, Starred, &Expression::kind) > 1)
      fail(target.position, "only one target may have a '*'");
    for (const Expression &item : target.operands)
      checkTarget(item);
  } else if (!llvm::is_contained({Name, Subscript, Attribute}, target.kind)) {
    fail(target.position, "this cannot be assigned to");
  }
}

Statement Parser::assignment() {
  Statement node{Statement::Kind::Evaluate, here()};
  node.expressions.push_back(expressions());
  StringRef symbol = at(Token::Kind::Symbol) ? StringRef(peek().text) : "";
  if (symbol.size() > 1 && symbol.ends_with("=")) {
    checkTarget(node.expressions[0]);
    if (node.expressions[0].kind == Expression::Kind::Tuple)
      fail(here(), "'" + symbol.str() + "' needs a single target");
    node.kind = Statement::Kind::Update;
    node.text = symbol.drop_back();
    node.position = take().position;
    node.expressions.push_back(expressions());
    return node;
  }
  // A variable's annotation is for other tools.
  if (node.expressions[0].kind == Expression::Kind::Name && accept(":")) {
    expression();
    if (!at("="))
      unexpected("'='");
  }
  while (accept("=")) {
    checkTarget(node.expressions.back());
    node.kind = Statement::Kind::Assign;
    node.expressions.push_back(expressions());
  }
  return node;
}

std::string Parser::dottedName() {
  std::string path = name();
  while (accept("."))
    path += "." + name();
  return path;
}

Statement Parser::import() {
  Statement node{Statement::Kind::Import, here()};
  if (depth > 1)
    fail(here(), "imports belong at the top of the file");
  if (accept("from")) {
    accept(".");
    node.position = here();
    node.text = dottedName();
  }
  expect("import");
  if (!node.text.empty() && at("*")) {
    node.names.push_back({"*", "", take().position});
    return node;
  }
  bool bracketed = accept("(");
  do {
    if (bracketed && at(")") && !node.names.empty())
      break;
    ast::Position start = here();
    std::string imported = dottedName();
    node.names.push_back(
        {imported,
         accept("as") ? name() : StringRef(imported).split('.').first.str(),
         start});
  } while (accept(","));
  if (bracketed)
    expect(")");
  return node;
}

Statement Parser::simpleStatement() {
  Statement node{Statement::Kind::Pass, here()};
  if (at("from") || at("import"))
    return import();
  if (accept("pass"))
    return node;
  if (at("continue") || at("break")) {
    node.kind =
        at("break") ? Statement::Kind::Break : Statement::Kind::Continue;
    if (!inLoop)
      fail(here(), "'" + peek().text + "' is outside a loop");
    take();
  } else if (accept("return")) {
    node.kind = Statement::Kind::Return;
    if (!inFunction)
      fail(node.position, "'return' is outside a function");
    node.expressions.push_back(startsExpression() ? expressions() : none());
  } else if (accept("assert")) {
    node.kind = Statement::Kind::Assert;
    node.expressions.push_back(expression());
    node.expressions.push_back(accept(",") ? expression() : none());
  } else if (accept("raise")) {
    node.kind = Statement::Kind::Raise;
    if (peek().text != "ValueError" && peek().text != "TypeError")
      unexpected("ValueError or TypeError");
    node.text = take().text;
    expect("(");
    node.expressions.push_back(expression());
    accept(",");
    expect(")");
  } else if (at(Token::Kind::Symbol) &&
             llvm::is_contained({"async", "await", "class", "del", "global",
                                 "nonlocal", "try", "with", "yield"},
                                peek().text)) {
    fail(here(), "'" + peek().text + "' is not part of the kernel language");
  } else {
    return assignment();
  }
  return node;
}

std::vector<Statement> Parser::block() {
  expect(":");
  std::vector<Statement> body;
  if (!accept(Token::Kind::Newline)) {
    statement(body);
    return body;
  }
  if (!accept(Token::Kind::Indent))
    unexpected("an indented block");
  while (!accept(Token::Kind::Dedent))
    statement(body);
  return body;
}

Statement Parser::conditional() {
  Statement node{Statement::Kind::If, take().position};
  node.expressions.push_back(expression());
  node.body = block();
  if (at("elif")) {
    auto level = nest();
    node.otherwise.push_back(conditional());
  } else if (accept("else")) {
    node.otherwise = block();
  }
  return node;
}

Statement Parser::loop() {
  Statement node{at("for") ? Statement::Kind::For : Statement::Kind::While};
  node.position = take().position;
  if (node.kind == Statement::Kind::For) {
    node.expressions.push_back(expressions(&Parser::target));
    checkTarget(node.expressions[0]);
    expect("in");
  }
  node.expressions.push_back(expressions());
  llvm::SaveAndRestore inside(inLoop, true);
  node.body = block();
  if (at("else"))
    fail(here(), "a loop cannot have an 'else'");
  return node;
}

std::vector<ast::Parameter> Parser::parameters(StringRef closer) {
  std::vector<ast::Parameter> list;
  bool keywordOnly = false, defaults = false;
  while (!at(closer)) {
    if (at("**"))
      fail(here(), "'**' parameters are not part of the kernel language");
    bool starred = !keywordOnly && accept("*");
    if (!(starred && at(",")) && !accept("/")) {
      ast::Parameter parameter{
          .position = here(), .variadic = starred, .keywordOnly = keywordOnly};
      parameter.name = name();
      if (std::ranges::contains(list, parameter.name, &ast::Parameter::name))
        fail(parameter.position, "'" + parameter.name + "' is named twice");
      if (closer == ")" && accept(":"))
        parameter.annotation = expression();
      if (!starred && accept("="))
        parameter.defaultValue = expression();
      else if (defaults && !starred && !keywordOnly)
        fail(parameter.position,
             "'" + parameter.name +
                 "' needs a default, as those before it have");
      defaults |= parameter.defaultValue.has_value();
      list.push_back(std::move(parameter));
    }
    keywordOnly |= starred;
    if (!accept(","))
      break;
  }
  expect(closer);
  return list;
}

Statement Parser::definition() {
  ast::Function function;
  while (accept("@")) {
    Expression decorator = expression();
    if (!accept(Token::Kind::Newline))
      unexpected("the end of the line");
    if (decorator.text != "kernel" && decorator.text != "function")
      fail(decorator.position,
           "the only decorators are 'kernel' and 'function'" +
               suggest(decorator.text, {"kernel", "function"}));
    function.isKernel |= decorator.text == "kernel";
  }
  expect("def");
  function.position = here();
  function.name = name();
  expect("(");
  function.parameters = parameters(")");
  if (accept("->"))
    expression();
  llvm::SaveAndRestore inside(inFunction, true), outside(inLoop, false);
  function.body = block();
  if (const Statement &first = function.body[0];
      first.kind == Statement::Kind::Evaluate &&
      first.expressions[0].kind == Expression::Kind::String)
    function.documentation = first.expressions[0].text;
  Statement node{Statement::Kind::Define, function.position};
  node.function = std::make_shared<ast::Function>(std::move(function));
  return node;
}

void Parser::statement(std::vector<Statement> &into) {
  auto level = nest();
  if (at(Token::Kind::Indent))
    fail(here(), "this line is indented, but no block starts here");
  if (at("if"))
    return into.push_back(conditional());
  if (at("for") || at("while"))
    return into.push_back(loop());
  if (at("def") || at("@"))
    return into.push_back(definition());
  do
    into.push_back(simpleStatement());
  while (accept(";") && !at(Token::Kind::Newline));
  if (!accept(Token::Kind::Newline))
    unexpected("the end of the line");
}

std::vector<Statement> Parser::file() {
  std::vector<Statement> body;
  while (!at(Token::Kind::End))
    statement(body);
  for (const Statement &node : body)
    if (!llvm::is_contained({Statement::Kind::Define, Statement::Kind::Import,
                             Statement::Kind::Assign, Statement::Kind::Assert,
                             Statement::Kind::Pass},
                            node.kind) &&
        (node.kind != Statement::Kind::Evaluate ||
         node.expressions[0].kind != Expression::Kind::String))
      fail(node.position, "only imports, constants and functions may stand "
                          "outside a function");
  return body;
}

Statement Parser::loneFunction(llvm::ArrayRef<std::string> extra) {
  // Python has already run the decorators.
  while (at("@"))
    while (!at(Token::Kind::End) && take().kind != Token::Kind::Newline)
      ;
  auto level = nest();
  Statement node{Statement::Kind::Define, here()};
  ast::Function function =
      *(at("lambda") ? lambda().function : definition().function);
  for (const std::string &name : extra)
    function.parameters.push_back({name, function.position});
  node.function = std::make_shared<ast::Function>(std::move(function));
  return node;
}

} // namespace attile::frontend
