#include "tools/attile/Console.h"

#include "runtime/Files.h"
#include "runtime/Format.h"
#include "runtime/Text.h"
#include "tools/attile/Elements.h"
#include "tools/attile/Pictures.h"
#include "tools/attile/TensorFiles.h"

#include <algorithm>
#include <charconv>

namespace attile::cli {

using Motion = Debugger::Motion;
using Reason = Debugger::Stop::Reason;

struct Console::Command {
  std::string_view name, alias, arguments, meaning;
  void (*run)(Console &, Rest);
};

[[noreturn]] static void refuse(const std::string &message) {
  throw Error(ErrorKind::Value, message);
}

static int numberIn(const std::string &text, std::optional<int> fallback) {
  int number = 0;
  auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number);
  if (text.empty() && fallback)
    return *fallback;
  if (error != std::errc() || *end != '\0' || number < 0)
    refuse(text::format("expected a number, not '{}'", text));
  return number;
}

/// Takes the last word from `text`, which may be quoted, if it has `suffix`.
static std::string takeFile(std::string &text, std::string_view suffix) {
  bool isQuoted = text.ends_with('"') || text.ends_with('\'');
  std::size_t start = isQuoted ? text.rfind(text.back(), text.size() - 2)
                               : text.find_last_of(" \t");
  if (start == std::string::npos)
    return {};
  std::string file = text.substr(start + 1, text.size() - start - 1 - isQuoted);
  if (!file.ends_with(suffix))
    return {};
  text = trimmed(text.substr(0, start));
  return file;
}

std::string summarize(const Debugger::Answer &answer) {
  return answer.value && answer.value->rank > 0 ? summarize(*answer.value)
                                                : answer.text;
}

std::span<const Console::Command> Console::commands() {
  using C = Console &;
  // clang-format off
  static constexpr Command All[] = {
      {"break", "b", "[FILE:]LINE | FUNCTION | point I,J,... [if CONDITION]", "stop there; with only a condition, wherever it holds",
       [](C c, Rest r) { c.added("breakpoint", *c.debugger.addBreakpoint(r.empty() ? std::to_string(c.place().where[0].line) : r)); }},
      {"watch", "", "TENSOR[I, J, ...]", "stop at each store to that element",
       [](C c, Rest r) { c.added("watch", c.debugger.watch(r)); }},
      {"delete", "d", "[NUMBER]", "remove a breakpoint or a watch, or all of them",
       [](C c, Rest r) {
         if (!r.empty())
           return c.debugger.remove(numberIn(r, {}));
         for (const Debugger::Breakpoint &each : c.debugger.breakpoints())
           c.debugger.remove(each.number);
       }},
      {"run", "r", "", "start again, and go to the first stop",
       [](C c, Rest) { c.debugger.leave(), c.report(c.debugger.move(Motion::Continue)); }},
      {"start", "", "", "start again, at the first statement",
       [](C c, Rest) { c.debugger.leave(), c.report(c.debugger.move(Motion::Step)); }},
      {"continue", "c", "[COUNT]", "go to the next stop", [](C c, Rest r) { c.move(Motion::Continue, false, r); }},
      {"step", "s", "[COUNT]", "go to the next statement, into calls", [](C c, Rest r) { c.move(Motion::Step, false, r); }},
      {"next", "n", "[COUNT]", "the same, over calls", [](C c, Rest r) { c.move(Motion::Next, false, r); }},
      {"finish", "", "", "go out of this call, or of this grid point", [](C c, Rest r) { c.move(Motion::Finish, false, r); }},
      {"reverse-continue", "rc", "[COUNT]", "", [](C c, Rest r) { c.move(Motion::Continue, true, r); }},
      {"reverse-step", "rs", "[COUNT]", "", [](C c, Rest r) { c.move(Motion::Step, true, r); }},
      {"reverse-next", "rn", "[COUNT]", "", [](C c, Rest r) { c.move(Motion::Next, true, r); }},
      {"reverse-finish", "", "", "these four do the same, backward", [](C c, Rest r) { c.move(Motion::Finish, true, r); }},
      {"goto", "", "[LAUNCH:]I,J,...[:STEP]", "go to a grid point, and run no other of its launch",
       [](C c, Rest r) { c.report(c.debugger.goTo(Position::parse(r, c.debugger.place() ? c.place().position.launch : 0))); }},
      {"why", "", "TENSOR[I, J, ...]", "go to the store that writes that element",
       [](C c, Rest r) { c.report(c.debugger.why(r)); }},
      {"print", "p", "EXPRESSION", "evaluate anything that the kernel could",
       [](C c, Rest r) { c.write(c.debugger.evaluate(r, c.frame).text); }},
      {"show", "", "EXPRESSION [where MASK] [FILE.png]", "draw a tile as a heat map", [](C c, Rest r) { c.show(r); }},
      {"save", "", "EXPRESSION FILE.npy", "write a tile to a file", [](C c, Rest r) { c.save(r); }},
      {"locals", "", "", "list the frame's variables", [](C c, Rest r) { c.locals(r); }},
      {"list", "l", "[LINE]", "show the source", [](C c, Rest r) { c.list(r); }},
      {"backtrace", "bt", "", "show the calls that led here",
       [](C c, Rest) {
         const Place &at = c.place();
         for (std::size_t i = 0; i < at.where.size(); ++i)
           c.write(text::format("#{} {} at {}:{}", i, at.functions[i], at.where[i].file, at.where[i].line));
         c.write("in " + at.text());
       }},
      {"frame", "f", "[NUMBER]", "look at one of those calls", [](C c, Rest r) { c.showFrame(numberIn(r, c.frame)); }},
      {"up", "", "[COUNT]", "look at its caller", [](C c, Rest r) { c.showFrame(c.frame + std::min(numberIn(r, 1), 999)); }},
      {"down", "", "[COUNT]", "and back", [](C c, Rest r) { c.showFrame(c.frame - numberIn(r, 1)); }},
      {"info", "i", "breakpoints | launches | locals | position", "list those", [](C c, Rest r) { c.info(r); }},
      {"source", "", "FILE", "run the commands in a file",
       [](C c, Rest r) {
         Expected<std::string> text = readFile(r);
         if (!text || c.scripts > 16)
           refuse(text ? "scripts are nested too deeply" : text.error().message);
         c.runScript(*text);
       }},
      {"help", "h", "", "show this", [](C c, Rest r) { c.help(r); }},
      {"detach", "", "", "leave, and let the program that stopped here run on", [](C c, Rest) { c.request = Request::Detach; }},
      {"quit", "q", "", "leave, and make that program's call fail", [](C c, Rest) { c.request = Request::Quit; }},
  };
  // clang-format on
  return All;
}

void Console::execute(std::string_view given) {
  std::string line = trimmed(given);
  if (line.empty() || line[0] == '#')
    return;
  std::string word = line.substr(0, line.find_first_of(" \t"));
  std::vector<std::string_view> names;
  const Command *found = nullptr;
  for (const Command &command : commands()) {
    if (command.name.starts_with(word))
      names.push_back((found = &command)->name);
    if (command.name == word || command.alias == word) {
      names = {(found = &command)->name};
      break;
    }
  }
  if (names.size() != 1)
    refuse(
        names.empty()
            ? text::format("there is no command '{}'; `help` lists them", word)
            : text::format("'{}' may be {}", word, text::join(names, " or ")));
  bool repeats = found->arguments == "[COUNT]" || found->name == "finish";
  repeated = repeats ? line : found->name == "list" ? "list" : "";
  found->run(*this, trimmed(line.substr(word.size())));
}

void Console::runScript(std::string_view text) {
  std::shared_ptr<void> leave(nullptr, [&](void *) { --scripts; });
  ++scripts;
  text = withoutByteOrderMark(text);
  while (!text.empty() && request == Request::None) {
    std::size_t end = std::min(text.find_first_of("\r\n"), text.size() - 1);
    std::string line = trimmed(text.substr(0, end + (text[end] != '\n')));
    text.remove_prefix(end + 1);
    if (line.empty() || line[0] == '#')
      continue;
    write(Prompt + line);
    execute(line);
  }
}

std::vector<std::string> Console::complete(std::string_view before,
                                           std::string_view word) {
  std::vector<std::string> names;
  std::size_t dot = word.rfind('.');
  std::string owner(word.substr(0, dot == std::string_view::npos ? 0 : dot));
  if (trimmed(before).empty()) {
    for (const Command &command : commands())
      names.emplace_back(command.name);
  } else if (trimmed(before) == "info") {
    names = {"breakpoints", "launches", "locals", "position"};
  } else if (debugger.place()) {
    try {
      for (const Debugger::Answer &member : debugger.membersOf(owner, frame))
        names.push_back(owner + member.name);
    } catch (const Error &) {
      return {};
    }
  }
  std::erase_if(
      names, [&](const std::string &name) { return !name.starts_with(word); });
  return names;
}

//===----------------------------------------------------------------------===//
// Moving
//===----------------------------------------------------------------------===//

const Place &Console::place() const {
  if (!debugger.place())
    refuse("the call has finished; `run` or `start` begins it again");
  return *debugger.place();
}

void Console::move(Motion motion, bool reverse, Rest count) {
  std::optional<Position> from;
  if (!reverse || debugger.place())
    from = place().position;
  Debugger::Stop stop;
  Reason usual = motion == Motion::Continue ? Reason::Breakpoint : Reason::Step;
  for (int left = std::max(numberIn(count, 1), 1); left > 0; --left)
    if (stop = debugger.move(motion, reverse);
        stop.reason != usual &&
        (stop.reason != Reason::Watch || motion != Motion::Continue))
      break;
  const std::optional<Place> &to = debugger.place();
  report(stop, from && to && stop.reason == Reason::Step &&
                   from->launch == to->position.launch &&
                   from->point == to->position.point);
}

void Console::report(const Debugger::Stop &stop, bool isNear) {
  stopped = stop;
  frame = listed = 0;
  if (!stop.message.empty())
    write(stop.message);
  if (!debugger.place() || place().where.empty())
    return;
  // Like gdb, a step says only what has changed.
  const SourceLocation &at = place().where[0];
  std::string where = text::format("{} at {}", place().functions[0], at.file);
  std::string point = place().text();
  if (!isNear || where + point != context)
    write(text::format("{}:{}, in {}", where, at.line, point));
  context = where + point;
  showLines(at.file, at.line, at.line);
}

void Console::added(const char *kind, const Debugger::Breakpoint &breakpoint) {
  write(
      text::format("{} {} is at {}", kind, breakpoint.number, breakpoint.text));
}

//===----------------------------------------------------------------------===//
// Looking
//===----------------------------------------------------------------------===//

void Console::showLines(const std::string &file, int first, int last) {
  std::vector<std::string> lines = debugger.linesOf(file);
  int current =
      debugger.place() && first < last ? place().where[frame].line : 0;
  for (int line = std::max(first, 1); line <= last && line <= std::ssize(lines);
       ++line)
    write(trimmed(lines[line - 1]).empty()
              ? text::format("{:>5}", line)
              : text::format("{:>5} {} {}", line, line == current ? '>' : ' ',
                             lines[line - 1]));
}

void Console::showFrame(int number) {
  if (number < 0 || number >= std::ssize(place().where))
    refuse(text::format("there is no frame {}", number));
  frame = number, listed = 0;
  const SourceLocation &at = place().where[frame];
  write(text::format("#{} {} at {}:{}", frame, place().functions[frame],
                     at.file, at.line));
  showLines(at.file, at.line, at.line);
}

void Console::list(Rest where) {
  const SourceLocation &at = place().where[frame];
  int first =
      where.empty() && listed > 0
          ? listed + 1
          : std::max(std::min(numberIn(where, at.line), 1 << 30) - 5, 1);
  showLines(at.file, first, listed = first + 9);
}

void Console::locals(Rest) {
  for (const Debugger::Answer &variable : debugger.membersOf("", frame)) {
    std::string text = summarize(variable);
    constexpr std::size_t MaxLength = 160;
    write(text::format("{} = {}", variable.name,
                       text.size() > MaxLength
                           ? text.substr(0, text.rfind(' ', MaxLength)) + " ..."
                           : text));
  }
}

void Console::info(Rest what) {
  auto is = [&](std::string_view name) {
    return !what.empty() && name.starts_with(what);
  };
  if (is("breakpoints") || is("watchpoints")) {
    for (const Debugger::Breakpoint &each : debugger.breakpoints())
      write(text::format("{}  {}  (stops so far: {})", each.number, each.text,
                         each.hits));
  } else if (is("locals")) {
    locals({});
  } else if (is("launches")) {
    int number = 0;
    for (const auto &[name, where, points] : debugger.launches())
      write(text::format(
          "{}  {} at {}:{}{}", number++, name, where.file, where.line,
          points ? text::format(", {} grid points", *points) : ""));
  } else if (is("position")) {
    write(text::format("{}, which is in {}", place().position.text(),
                       place().text()));
  } else {
    refuse("expected `info` breakpoints, launches, locals or position");
  }
}

static Tensor tileOf(const Debugger::Answer &answer) {
  if (!answer.value)
    refuse(text::format("expected a tile, not {}; index a tensor to get one",
                        answer.text));
  return *answer.value;
}

void Console::show(Rest what) {
  std::string expression = what, file = takeFile(expression, ".png");
  std::size_t split = expression.rfind(" where ");
  Debugger::Answer answer =
      debugger.evaluate(expression.substr(0, split), frame);
  Tensor tile = tileOf(answer);
  if (split != std::string::npos)
    answer.mask = tileOf(debugger.evaluate(
        text::format("({}) & full(({}).shape, True, bool)",
                     expression.substr(split + 7), expression.substr(0, split)),
        frame));
  Picture picture(tile, answer.mask);
  if (file.empty())
    return write(picture.text(coloured, width));
  picture.writePng(file);
  write(text::format("wrote {}, from {:.4g} to {:.4g}", file, picture.low,
                     picture.high));
}

void Console::save(Rest what) {
  std::string expression = what, file = takeFile(expression, ".npy");
  if (file.empty())
    refuse("expected an expression, and then FILE.npy");
  Tensor tile = tileOf(debugger.evaluate(expression, frame));
  writeTensors(file, {{"", tile}});
  write(text::format("wrote {}: {}", file, summarize(tile)));
}

void Console::help(Rest) {
  for (const Command &command : commands()) {
    std::string usage = text::format("{}{}{} {}", command.name,
                                     command.alias.empty() ? "" : ", ",
                                     command.alias, command.arguments);
    write(trimmed(
        text::format("{:<33}{}{}", usage,
                     usage.size() > 32 ? "\n" + std::string(33, ' ') : "",
                     command.meaning)));
  }
}

} // namespace attile::cli
