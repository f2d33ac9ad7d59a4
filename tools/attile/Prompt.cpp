// `attile debug`: the Console on a terminal, or on scripts.

#include "runtime/Format.h"
#include "tools/attile/Commands.h"
#include "tools/attile/Console.h"

#include <editline/readline.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>

namespace attile::cli {

// For the callbacks of the line editor and of signals, which take no context.
static Console *theConsole;
static Debugger *theDebugger;

static char **complete(const char *word, int start, int) {
  static std::vector<std::string> matches;
  matches = theConsole->complete(std::string_view(rl_line_buffer, start), word);
  rl_attempted_completion_over = 1;
  return rl_completion_matches(word, [](const char *, int index) -> char * {
    return index < std::ssize(matches) ? strdup(matches[index].c_str())
                                       : nullptr;
  });
}

/// Nothing at the end of the input.
static std::optional<std::string> readLine(const std::string &history) {
  std::unique_ptr<char, void (*)(void *)> line(nullptr, std::free);
  errno = 0;
  // Ctrl-C only abandons the line.
  for (line.reset(readline(Console::Prompt)); !line && errno == EINTR;
       line.reset(readline(Console::Prompt)))
    std::puts(""), errno = 0;
  if (!line)
    return std::nullopt;
  if (*line) {
    add_history(line.get());
    write_history(history.c_str());
  }
  return line.get();
}

int debug(const Options &options) {
  auto write = [](std::string_view line) {
    text::print("{}\n", line);
    std::fflush(stdout);
  };
  Debugger debugger(loadCall(options), write);
  Console console(debugger, write);
  theConsole = &console, theDebugger = &debugger;
  console.coloured = isatty(STDOUT_FILENO) && !std::getenv("NO_COLOR");
  if (winsize size{};
      ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
    console.width = size.ws_col;

  bool failed = false;
  auto attempt = [&](auto action) {
    try {
      action();
    } catch (const Error &error) {
      text::print(stderr, "{}{}\n", error.where().empty() ? "error: " : "",
                  error.what());
      failed = true;
    }
  };
  for (const std::string &where : options.breakpoints)
    debugger.addBreakpoint(where);
  console.report(options.at.empty()
                     ? debugger.move(Debugger::Motion::Step)
                     : debugger.goTo(Position::parse(options.at)));
  bool isTerminal = isatty(STDIN_FILENO) && !options.batch;
  if (isTerminal) {
    struct sigaction action{};
    action.sa_handler = [](int) { theDebugger->setInterrupted(true); };
    sigaction(SIGINT, &action, nullptr);
  }
  attempt([&] {
    for (const std::string &script : options.scripts)
      console.execute("source " + script);
    for (const std::string &command : options.commands)
      console.runScript(command);
  });

  const char *home = std::getenv("HOME");
  std::string history =
      home ? std::string(home) + "/.attile_history" : "/dev/null";
  if (isTerminal) {
    rl_attempted_completion_function = complete;
    rl_basic_word_break_characters = " \t()[],+*/=<>&|~";
    using_history();
    stifle_history(1000);
    read_history(history.c_str());
  }
  while (!options.batch && console.request == Console::Request::None) {
    // The program that stopped here goes on when its call is over.
    if (options.attached && !debugger.place())
      return 0;
    std::optional<std::string> line = isTerminal ? readLine(history) : "";
    if (!line || (!isTerminal && !std::getline(std::cin, *line)))
      break;
    debugger.setInterrupted(false);
    attempt([&] {
      if (isTerminal)
        console.execute(line->empty() ? console.repeated : *line);
      else
        console.runScript(*line);
    });
  }
  if (options.attached)
    return console.request == Console::Request::Detach ? DetachedStatus : 1;
  return failed && !isTerminal;
}

} // namespace attile::cli
