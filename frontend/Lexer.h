// Splits source text into Python's tokens.

#ifndef ATTILE_FRONTEND_LEXER_H
#define ATTILE_FRONTEND_LEXER_H

#include "frontend/Ast.h"

namespace attile::frontend {

struct Token {
  enum class Kind : std::uint8_t {
    Name,
    Symbol, ///< An operator, a bracket or a keyword.
    Integer,
    Float,
    String,
    /// An f-string is `FormatStart`, then strings and `{` expression `}`, then
    /// `FormatEnd`.
    FormatStart,
    FormatEnd,
    Newline,
    Indent,
    Dedent,
    End,
  };
  Kind kind = Kind::End;
  /// A string's value, or the spelling of anything else.
  std::string text;
  ast::Position position;
  std::int64_t integer = 0;
  double real = 0;
};

/// The last token is `End`. The first line's indentation counts as none.
std::vector<Token> tokenize(const Source &source);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_LEXER_H
