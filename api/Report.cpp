#include "api/Report.h"

#include "api/Library.h"
#include "runtime/Format.h"
#include "runtime/Text.h"

#include <algorithm>

namespace attile {

static void addSources(const Value &value,
                       std::vector<const frontend::Source *> &sources) {
  if (const auto *function = std::get_if<Function>(&value))
    for (const auto *source : frontend::sourcesOf(*function->parsed().module))
      sources.push_back(source);
  if (const auto *tuple = std::get_if<Tuple>(&value))
    for (const Value &item : *tuple)
      addSources(item, sources);
}

std::vector<const frontend::Source *> sourcesOf(const Function &kernel,
                                                const Arguments &arguments) {
  std::vector<const frontend::Source *> sources;
  addSources(kernel, sources);
  for (const Value &value : arguments.positional)
    addSources(value, sources);
  for (const auto &[name, value] : arguments.named)
    addSources(value, sources);
  return sources;
}

/// Makes the lines of `text` those from `first` on, counting from 1.
static void putLines(std::vector<std::string> &lines, std::string_view text,
                     std::size_t first) {
  text = withoutByteOrderMark(text);
  for (std::size_t line = std::max<std::size_t>(first, 1);; ++line) {
    std::size_t end = text.find_first_of("\r\n");
    lines.resize(std::max(lines.size(), line));
    if (!text.empty())
      lines[line - 1] = text.substr(0, end);
    if (end == std::string_view::npos)
      return;
    text.remove_prefix(end + (text.substr(end, 2) == "\r\n" ? 2 : 1));
  }
}

std::vector<std::string> linesOf(const std::string &file, Sources sources) {
  // Functions from one Python file are sources of one name, and the last line
  // of one may be the first of the next.
  std::vector<const frontend::Source *> own;
  for (const frontend::Source *source : sources)
    if (source->file == file)
      own.push_back(source);
  std::ranges::sort(own, {}, &frontend::Source::firstLine);
  std::vector<std::string> lines;
  if (own.empty() || own[0]->firstLine > 1) {
    std::optional<std::string> text = readLibrary(file);
    if (!text)
      text = frontend::readFile(file);
    if (text)
      putLines(lines, *text, 1);
  }
  for (const frontend::Source *source : own)
    putLines(lines, source->text, source->firstLine);
  return lines;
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
    lines.push_back(text::format(
        "{}:{}:{}: {}", place.file, place.line, place.column,
        lines.empty() ? text::format("{}: {}", severity, failure.message)
                      : "note: called from here"));
    std::vector<std::string> text = linesOf(place.file, sources);
    if (std::size_t index = place.line - 1; index < text.size())
      lines.push_back(text::format("{}\n{}^", text[index],
                                   indentTo(text[index], place.column)));
  }
  return text::join(lines, "\n");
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
