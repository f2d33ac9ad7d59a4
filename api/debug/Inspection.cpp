// To stop inside a program, this saves the call and has `attile debug` replay
// it on the terminal. So the prompt exists once, and no program links it.

#include "api/debug/Inspection.h"

#include "api/Programs.h"
#include "api/debug/Replay.h"
#include "runtime/Format.h"
#include "runtime/Try.h"

#include <unistd.h>

namespace attile::debug {

Settings Settings::read() {
  Settings settings;
  for (char **entry = environ; entry && *entry; ++entry) {
    if (**entry != 'A' || std::strncmp(*entry, "ATTILE_", 7) != 0)
      continue;
    std::string_view rest = *entry + 7;
    for (auto [name, value] : {std::pair<std::string_view, std::string_view *>{
                                   "INTERPRET=", &settings.interpret},
                               {"OFFLOAD=", &settings.offload},
                               {"CHECK=", &settings.check},
                               {"DEBUG=", &settings.debug},
                               {"DUMP=", &settings.dump}})
      if (rest.starts_with(name))
        *value = rest.substr(name.size());
  }
  return settings;
}

/// Returns the command's status. `where` is blamed if there is no terminal.
static int openDebugger(const SavedCall &call, std::vector<std::string> words,
                        bool needsTerminal, const std::string &where) {
  static std::mutex oneAtATime;
  std::lock_guard lock(oneAtATime);
  std::unique_ptr<FILE, int (*)(FILE *)> terminal(
      needsTerminal ? std::fopen("/dev/tty", "r+e") : nullptr, std::fclose);
  // A job in the background would be suspended when it read.
  if (needsTerminal &&
      (!terminal || tcgetpgrp(fileno(terminal.get())) != getpgrp()))
    throw Error(ErrorKind::File,
                where + "there is no terminal for the debugger. ATTILE_DEBUG=0 "
                        "runs on, and ATTILE_DUMP=FOLDER saves the call for "
                        "`attile debug`");
  ScratchFolder folder;
  words.insert(words.begin(), {libraryFolder() / "../bin/attile", "debug",
                               call.writeIn(folder.path)});
  return runProgram(std::move(words), "which is the debugger",
                    terminal ? fileno(terminal.get()) : -1);
}

/// Opens the debugger if the call comes to `breakpoint()` or to `wanted`.
static void stopIfReached(const SavedCall &call, bool hasBreakpoint,
                          const std::string &wanted) {
  static std::atomic<bool> detached = false;
  if (detached)
    return;
  Debugger debugger(call, [](std::string_view) {});
  bool isAtStart = wanted == "1";
  bool isHere =
      !wanted.empty() && !isAtStart && debugger.addBreakpoint(wanted, true);
  if (!isAtStart && !isHere && !hasBreakpoint)
    return;
  using Reason = Debugger::Stop::Reason;
  // The call itself reports a failure.
  if (Reason reason = debugger
                          .move(isAtStart ? Debugger::Motion::Step
                                          : Debugger::Motion::Continue)
                          .reason;
      reason == Reason::End || reason == Reason::Failure)
    return;
  const Place &place = *debugger.place();
  std::vector<std::string> words{"--attached", "--at", place.position.text()};
  if (isHere)
    words.push_back("--break=" + wanted);
  int status =
      openDebugger(call, words, true,
                   text::format("{}:{}: the kernel stops here, but ",
                                place.where[0].file, place.where[0].line));
  if (status == DetachedStatus)
    detached = true;
  else if (status != 0)
    throw Error(ErrorKind::Value, "the debugger quit");
}

SavedCall save(const Kernel &kernel, const Binding &binding,
               const Placement &placement, const CallOptions &options) {
  SavedCall saved{kernel, {}, placement.processors};
  for (std::size_t i = 0; i < binding.values.size(); ++i)
    if (const Parameter &parameter = kernel.parameters()[i];
        !parameter.defaultValue ||
        binding.values[i] != &*parameter.defaultValue)
      saved.arguments.emplace_back(parameter.name, *binding.values[i]);
  return snapshot(std::move(saved), {}, options.stream);
}

static void runDebugger(const SavedCall &call,
                        std::span<const std::string> commands) {
  std::vector<std::string> words;
  for (const std::string &command : commands)
    words.push_back("--ex=" + command);
  if (!commands.empty())
    words.emplace_back("--batch");
  if (openDebugger(call, words, commands.empty(), "") != 0)
    throw Error(ErrorKind::Value, "a command of the debugger failed");
}

Expected<Results> inspect(const Kernel &kernel, Call &call,
                          const Placement &placement,
                          const CallOptions &options,
                          const Settings &settings) {
  const Specialization &code = call.specialization();
  ATTILE_TRY(call.arguments().requireData());
  bool mayStop = !options.plain && settings.debug != "0" &&
                 (code.hasBreakpoint() || !settings.debug.empty());
  std::optional<SavedCall> saved;
  if (mayStop || options.debug || !settings.dump.empty())
    saved = save(kernel, call.arguments(), placement, options);

  if (!settings.dump.empty())
    text::print(stderr, "attile: saved {}\n",
                saved->writeIn(std::string(settings.dump)));
  if (options.debug)
    runDebugger(*saved, *options.debug);
  else if (mayStop)
    stopIfReached(*saved, code.hasBreakpoint(), std::string(settings.debug));

  if (options.check)
    ATTILE_TRY(check(kernel, call, placement, options,
                     !Settings::isOn(settings.check)));
  else if (code.hasPrint() && (!placement.interpreted || !options.arch.empty()))
    return runAndPrint(kernel, call.arguments(), placement, options);
  else
    ATTILE_TRY(call.run(placement.gpu, placement.interpreted, options));
  return call.results();
}

} // namespace attile::debug
