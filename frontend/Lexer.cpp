#include "frontend/Lexer.h"

#include "frontend/Diagnostics.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <charconv>

using llvm::StringRef;

namespace attile::frontend {
namespace {
class Lexer {
public:
  explicit Lexer(const Source &source);
  std::vector<Token> run();

private:
  void indent();
  void token();
  void name();
  void number();
  void symbol();
  void string(StringRef prefix, ast::Position start);
  void escape(std::string &value);
  void field(std::string &value);

  /// Consumes `count` bytes, and returns them.
  StringRef advance(size_t count = 1);
  bool skip(StringRef text) {
    return rest.starts_with(text) && !advance(text.size()).empty();
  }
  char peek(size_t ahead = 0) const {
    return ahead < rest.size() ? rest[ahead] : '\0';
  }
  Token &add(Token::Kind kind, ast::Position start, StringRef text = "") {
    return tokens.emplace_back(Token{kind, text.str(), start});
  }
  [[noreturn]] void fail(ast::Position at, std::string message) const {
    failAt(source, at, std::move(message));
  }

  const Source &source;
  std::string text;
  StringRef rest;
  ast::Position position;
  std::vector<Token> tokens;
  std::vector<unsigned> indents;
  std::vector<Token> brackets;
};
} // namespace

static constexpr unsigned TabWidth = 8;
static constexpr size_t MaxBrackets = 50;

static bool isKeyword(StringRef name) {
  static constexpr StringRef Keywords[] = {
      "False",  "None",   "True",    "and",      "as",       "assert", "async",
      "await",  "break",  "class",   "continue", "def",      "del",    "elif",
      "else",   "except", "finally", "for",      "from",     "global", "if",
      "import", "in",     "is",      "lambda",   "nonlocal", "not",    "or",
      "pass",   "raise",  "return",  "try",      "while",    "with",   "yield"};
  return llvm::is_contained(Keywords, name);
}

static llvm::UTF32 firstCharacter(StringRef text) {
  llvm::UTF32 character = 0;
  const llvm::UTF8 *first = text.bytes_begin();
  llvm::convertUTF8Sequence(&first, text.bytes_end(), &character,
                            llvm::lenientConversion);
  return character;
}

/// Beyond ASCII, all but the blocks of spaces, punctuation and signs.
static bool continuesName(llvm::UTF32 c) {
  if (c < 0x80)
    return llvm::isAlnum(static_cast<char>(c)) || c == '_';
  return c == U'µ' ||
         (c >= 0xC0 && c != U'×' && c != U'÷' && (c < 0x2000 || c > 0x303F) &&
          (c < 0xFE00 || c > 0xFFFF));
}

Lexer::Lexer(const Source &source)
    : source(source), position{source.firstLine, 1} {
  StringRef raw = source.text;
  if (raw.size() > MaxSourceBytes)
    fail(position, llvm::formatv("this file is too large; the limit is {} MB",
                                 MaxSourceBytes >> 20));
  raw.consume_front("\xEF\xBB\xBF");
  for (size_t i = 0; i < raw.size(); ++i)
    if (!raw.substr(i).starts_with("\r\n"))
      text += raw[i] == '\r' ? '\n' : raw[i];
  if (text.contains('\0'))
    fail(position, "this is not UTF-8 text");
  if (!llvm::json::isUTF8(text))
    text = llvm::json::fixUTF8(text);
  text += '\n';
  rest = text;
}

StringRef Lexer::advance(size_t count) {
  StringRef taken = rest.take_front(count);
  rest = rest.drop_front(taken.size());
  for (char byte : taken) {
    if (byte == '\n')
      position = {position.line + 1, 1};
    else if ((byte & 0xC0) != 0x80)
      ++position.column;
  }
  return taken;
}

/// Reads the white space that starts a line.
void Lexer::indent() {
  unsigned width = 0;
  for (char space : advance(rest.find_first_not_of(" \t\f")))
    width = space == '\t' ? (width / TabWidth + 1) * TabWidth
                          : width + (space == ' ');
  if (peek() == '\n' || peek() == '#')
    return;
  if (indents.empty() || width > indents.back()) {
    if (!indents.empty())
      add(Token::Kind::Indent, position);
    indents.push_back(width);
  }
  for (; indents.size() > 1 && width < indents.back(); indents.pop_back())
    add(Token::Kind::Dedent, position);
  if (width != indents.back())
    fail(position, "this indentation matches no outer block");
}

void Lexer::name() {
  ast::Position start = position;
  std::string word;
  while (continuesName(firstCharacter(rest)))
    word += advance(llvm::getNumBytesForUTF8(peek()));
  std::string prefix = StringRef(word).lower();
  if ((peek() == '"' || peek() == '\'') &&
      llvm::is_contained({"f", "r", "fr", "rf"}, prefix))
    return string(prefix, start);
  add(isKeyword(word) ? Token::Kind::Symbol : Token::Kind::Name, start, word);
}

void Lexer::number() {
  ast::Position start = position;
  bool prefixed = peek() == '0' && StringRef("xXoObB").contains(peek(1));
  std::string digits;
  while (llvm::isAlnum(peek()) || peek() == '_' || peek() == '.' ||
         (!prefixed && (peek() == '+' || peek() == '-') &&
          llvm::toLower(digits.back()) == 'e'))
    if (char c = advance().front(); c != '_')
      digits += llvm::toLower(c);

  if (!prefixed && digits.find_first_of(".e") != std::string::npos) {
    Token &token = add(Token::Kind::Float, start, digits);
    const char *end = digits.data() + digits.size();
    auto [stop, error] = std::from_chars(digits.data(), end, token.real);
    if (stop != end)
      fail(start, "'" + digits + "' is not a number");
    if (error != std::errc())
      fail(start, digits + " is beyond the range of a float");
    return;
  }
  llvm::APInt value;
  if (StringRef(digits).getAsInteger(prefixed ? 0 : 10, value))
    fail(start, "'" + digits + "' is not a number");
  // A pattern of bits may use the sign bit too.
  if (value.getActiveBits() > (prefixed ? 64 : 63))
    fail(start, digits + " does not fit in 64 bits");
  add(Token::Kind::Integer, start, digits).integer = value.getZExtValue();
}

void Lexer::symbol() {
  static constexpr StringRef Long[] = {
      "**=", "//=", ">>=", "<<=", "...", "**", "//", ">>",
      "<<",  "<=",  ">=",  "==",  "!=",  "->", "+=", "-=",
      "*=",  "/=",  "%=",  "&=",  "|=",  "^=", "@="};
  ast::Position start = position;
  for (StringRef symbol : Long)
    if (skip(symbol)) {
      add(Token::Kind::Symbol, start, symbol);
      return;
    }
  if (!StringRef("+-*/%@&|^~<>=.,:;()[]{}").contains(peek())) {
    llvm::UTF32 character = firstCharacter(rest);
    fail(
        start,
        character < 0x80 && llvm::isPrint(peek())
            ? llvm::formatv("unexpected '{}'", peek()).str()
            : llvm::formatv("unexpected character U+{0:X-4}", character).str());
  }
  Token &token = add(Token::Kind::Symbol, start, advance());
  if (StringRef("([{").contains(token.text)) {
    if (brackets.size() >= MaxBrackets)
      fail(start,
           llvm::formatv("brackets are nested too deeply; the limit is {}",
                         MaxBrackets));
    brackets.push_back(token);
  } else if (size_t kind = StringRef(")]}").find(token.text);
             kind != StringRef::npos) {
    if (brackets.empty())
      fail(start, "this '" + token.text + "' closes nothing");
    if (brackets.back().text[0] != "([{"[kind])
      fail(start, llvm::formatv("this '{}' does not match the '{}' of line {}",
                                token.text, brackets.back().text,
                                brackets.back().position.line));
    brackets.pop_back();
  }
}

/// Reads what follows a backslash in a string.
void Lexer::escape(std::string &value) {
  ast::Position start = position;
  if (skip("\n"))
    return;
  if (size_t known = StringRef("ntr\\'\"").find(peek());
      known != StringRef::npos) {
    advance();
    value += "\n\t\r\\'\""[known];
  } else if (size_t width = StringRef("xuU").find(peek());
             width != StringRef::npos) {
    advance();
    unsigned character = 0;
    std::array<char, UNI_MAX_UTF8_BYTES_PER_CODE_POINT> bytes{};
    char *end = bytes.data();
    if (advance(2 << width).getAsInteger(16, character) ||
        !llvm::ConvertCodePointToUTF8(character, end))
      fail(start, "this escape names no character");
    value.append(bytes.data(), end);
  } else {
    value += '\\';
  }
}

/// Reads `{expression}` in an f-string, after the text `value`.
void Lexer::field(std::string &value) {
  size_t label = tokens.size(), depth = brackets.size();
  add(Token::Kind::String, position, std::exchange(value, ""));
  const char *first = rest.data() + 1;
  symbol();
  while (brackets.size() > depth) {
    if (rest.empty())
      fail(brackets.back().position, "this '{' is never closed");
    bool outermost = brackets.size() == depth + 1;
    if (outermost && peek() == ':')
      fail(position, "format specifications are not supported");
    if (outermost && peek() == '=' && peek(1) != '=') {
      advance(rest.find_first_not_of(' ', 1));
      tokens[label].text.append(first, rest.begin());
    } else if (!outermost || !(skip("!r") || skip("!s"))) {
      token();
    }
  }
}

void Lexer::string(StringRef prefix, ast::Position start) {
  bool formatted = prefix.contains('f');
  StringRef quote = advance(peek(1) == peek() && peek(2) == peek() ? 3 : 1);
  if (formatted)
    add(Token::Kind::FormatStart, start);
  std::string value;
  while (!skip(quote)) {
    if (rest.empty() || (peek() == '\n' && quote.size() == 1))
      fail(start, "this string is never closed");
    if (peek() == '\\' && prefix.contains('r'))
      value += advance(2);
    else if (skip("\\"))
      escape(value);
    else if (formatted && (rest.starts_with("{{") || rest.starts_with("}}")))
      value += advance(2).front();
    else if (formatted && peek() == '{')
      field(value);
    else
      value += advance();
  }
  add(Token::Kind::String, start, value);
  if (formatted)
    add(Token::Kind::FormatEnd, position);
}

/// Reads one token, or some white space, within a logical line.
void Lexer::token() {
  char c = peek();
  if (c == '#')
    advance(rest.find('\n'));
  else if (skip("\\\n") || skip(" ") || skip("\t") || skip("\f") || skip("\n"))
    return;
  else if (llvm::isDigit(c) || (c == '.' && llvm::isDigit(peek(1))))
    number();
  else if (c == '"' || c == '\'')
    string("", position);
  else if (continuesName(firstCharacter(rest)))
    name();
  else
    symbol();
}

std::vector<Token> Lexer::run() {
  ast::Position last = position;
  while (!rest.empty()) {
    indent();
    size_t before = tokens.size();
    while (!rest.empty() && (peek() != '\n' || !brackets.empty()))
      token();
    if (tokens.size() > before) {
      last = position;
      add(Token::Kind::Newline, last);
    }
    advance();
  }
  if (!brackets.empty())
    fail(brackets.back().position,
         "this '" + brackets.back().text + "' is never closed");
  for (; indents.size() > 1; indents.pop_back())
    add(Token::Kind::Dedent, last);
  add(Token::Kind::End, last);
  return std::move(tokens);
}

std::vector<Token> tokenize(const Source &source) {
  return Lexer(source).run();
}

} // namespace attile::frontend
