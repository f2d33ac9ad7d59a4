#include "api/Report.h"

#include "api/Library.h"

#include <fmt/format.h>

#include <algorithm>

namespace attile {

/// The line of `text` that follows `skipped` others.
static std::optional<std::string> lineOf(std::string_view text,
                                         unsigned skipped) {
  if (text.starts_with("\xEF\xBB\xBF"))
    text.remove_prefix(3);
  for (; skipped > 0; --skipped) {
    std::size_t end = text.find_first_of("\r\n");
    if (end == std::string_view::npos)
      return std::nullopt;
    text.remove_prefix(end + (text.substr(end, 2) == "\r\n" ? 2 : 1));
  }
  return std::string(text.substr(0, text.find_first_of("\r\n")));
}

static std::optional<std::string> lineAt(const SourceLocation &place,
                                         Sources sources) {
  // Functions from one Python file are sources of one name, and the last line
  // of one may be the first of the next.
  const frontend::Source *nearest = nullptr;
  for (const frontend::Source *source : sources)
    if (source->file == place.file && source->firstLine <= place.line &&
        (!nearest || source->firstLine > nearest->firstLine))
      nearest = source;
  if (nearest)
    return lineOf(nearest->text, place.line - nearest->firstLine);
  std::optional<std::string> text = readLibrary(place.file);
  if (!text)
    text = frontend::readFile(place.file);
  return text && place.line > 0 ? lineOf(*text, place.line - 1) : std::nullopt;
}

/// Blanks as wide as what comes before `column`, which counts characters.
static std::string indentTo(std::string_view line, unsigned column) {
  std::string blanks;
  for (char byte : line)
    if ((byte & 0xC0) != 0x80 && blanks.size() + 1 < column)
      blanks += byte == '\t' ? '\t' : ' ';
  return blanks;
}

std::string render(std::string_view severity, const Failure &failure,
                   Sources sources) {
  if (failure.where.empty())
    return failure.message;
  std::vector<std::string> lines;
  for (const SourceLocation &place : failure.where) {
    lines.push_back(fmt::format(
        "{}:{}:{}: {}", place.file, place.line, place.column,
        lines.empty() ? fmt::format("{}: {}", severity, failure.message)
                      : "note: called from here"));
    if (std::optional<std::string> line = lineAt(place, sources))
      lines.push_back(
          fmt::format("{}\n{}^", *line, indentTo(*line, place.column)));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

void raise(Failure failure, Sources sources) {
  std::string report = render("error", failure, sources);
  throw Error(std::move(failure), report);
}

SourceLocation convert(const frontend::Location &location) {
  return {location.file, location.line, location.column};
}

Failure convert(const frontend::Error &error) {
  constexpr std::array Kinds{ErrorKind::Source, ErrorKind::Type,
                             ErrorKind::Value, ErrorKind::File};
  Failure failure{Kinds[static_cast<int>(error.kind)], error.message};
  for (const frontend::Location &location : error.where)
    failure.where.push_back(convert(location));
  return failure;
}

} // namespace attile
