// The debugger's commands, as gdb spells them. The prompt, scripts and the
// debug adapter's console all come through here.

#ifndef ATTILE_TOOLS_ATTILE_CONSOLE_H
#define ATTILE_TOOLS_ATTILE_CONSOLE_H

#include "api/Debugging.h"

namespace attile::cli {

/// A scalar's value, or a tile's type and range.
std::string summarize(const Debugger::Answer &answer);

class Console {
public:
  using Writer = std::function<void(std::string_view line)>;
  Console(Debugger &debugger, Writer write)
      : debugger(debugger), write(std::move(write)) {}

  /// Runs one command, or throws.
  void execute(std::string_view line);
  /// Runs each line, after showing it.
  void runScript(std::string_view text);
  /// What `word`, which follows `before`, may be the start of.
  std::vector<std::string> complete(std::string_view before,
                                    std::string_view word);
  /// A stop that `isNear` is a step within one grid point.
  void report(const Debugger::Stop &stop, bool isNear = false);

  static constexpr const char *Prompt = "(attile) ";
  /// For `show`.
  bool coloured = false;
  int width = 80;
  /// What an empty line repeats.
  std::string repeated;
  /// The latest stop, which whoever handles it may clear.
  std::optional<Debugger::Stop> stopped;
  enum class Request : std::uint8_t { None, Quit, Detach };
  Request request = Request::None;

private:
  struct Command;
  static std::span<const Command> commands();
  using Rest = const std::string &;

  void move(Debugger::Motion motion, bool reverse, Rest count);
  const Place &place() const;
  void showFrame(int number);
  void showLines(const std::string &file, int first, int last);
  void added(const char *kind, const Debugger::Breakpoint &breakpoint);
  void info(Rest what);
  void list(Rest where);
  void locals(Rest);
  void show(Rest what);
  void save(Rest what);
  void help(Rest);

  Debugger &debugger;
  Writer write;
  int frame = 0;
  /// The function and the indices of the last stop.
  std::string context;
  /// The last line that `list` showed.
  int listed = 0;
  int scripts = 0;
};

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_CONSOLE_H
