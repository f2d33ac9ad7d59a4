// `attile dap`: the debugger over the Debug Adapter Protocol, on the standard
// streams. https://microsoft.github.io/debug-adapter-protocol/specification

#include "runtime/Format.h"
#include "runtime/Json.h"
#include "tools/attile/Commands.h"
#include "tools/attile/Console.h"

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <iostream>
#include <thread>

namespace attile::cli {

using Json = nlohmann::json;
using Motion = Debugger::Motion;
using Reason = Debugger::Stop::Reason;

namespace {

/// Reads requests on a thread of its own, so that `pause` gets through.
class Inbox {
public:
  /// Null at the end of the input.
  Json take() {
    std::unique_lock lock(mutex);
    arrived.wait(lock, [&] { return !requests.empty(); });
    Json request = std::move(requests.front());
    requests.pop_front();
    return request;
  }
  void setDebugger(std::shared_ptr<Debugger> own) {
    std::lock_guard lock(mutex);
    debugger = std::move(own);
  }
  void fill();

private:
  std::mutex mutex;
  std::condition_variable arrived;
  std::deque<Json> requests;
  std::shared_ptr<Debugger> debugger;
};

class Adapter {
public:
  explicit Adapter(Inbox &inbox) : inbox(inbox) {}
  /// Returns false after the last request.
  bool serve(const Json &request);

private:
  /// What a `variablesReference` stands for.
  struct Owner {
    std::string expression;
    int frame;
    bool isGrid = false;
  };

  void send(Json message);
  void event(const char *name, Json body = Json::object()) {
    send({{"type", "event"}, {"event", name}, {"body", std::move(body)}});
  }
  void announce(const Debugger::Stop &stop);
  Json handle(const std::string &command, const Json &arguments);
  void launch(const Json &arguments);
  Json setBreakpoints(const std::string &file, const Json &wanted);
  Json sourceOf(const std::string &file);
  Json stackTrace();
  int refer(Owner owner);
  Json describe(const Debugger::Answer &answer, const Owner &self);
  Json variables(const Owner &owner);
  Json evaluate(const Json &arguments);

  Inbox &inbox;
  std::shared_ptr<Debugger> debugger;
  std::optional<Console> console;
  /// What to do once the request has had its response.
  std::function<void()> then;
  Json configuration;
  /// The numbers of each file's breakpoints. Functions' have no file.
  std::map<std::string, std::vector<int>> breakpoints;
  /// The files that are not on the disk, which `sourceReference` numbers.
  std::vector<std::string> sources;
  std::vector<Owner> owners;
  int sequence = 0;
  /// What the client counts lines and columns from, less 1.
  int lineShift = 0, columnShift = 0;
};

} // namespace

void Inbox::fill() {
  constexpr std::size_t MaxLength = 1 << 24;
  for (bool more = true; more;) {
    std::size_t length = 0;
    for (std::string line; std::getline(std::cin, line) && line.size() > 1;)
      if (line.starts_with("Content-Length:"))
        length = std::strtoul(line.c_str() + line.find(':') + 1, nullptr, 10);
    std::string text(std::min(length, MaxLength), '\0');
    std::cin.read(text.data(), std::ssize(text));
    Json request = Json::parse(text, nullptr, false);
    more = std::cin && request.is_object() && request["command"].is_string();
    std::lock_guard lock(mutex);
    if (debugger && (!more || request["command"] == "pause" ||
                     request["command"] == "disconnect"))
      debugger->setInterrupted(true);
    requests.push_back(more ? std::move(request) : Json());
    arrived.notify_one();
  }
}

void Adapter::send(Json message) {
  message["seq"] = ++sequence;
  std::string text =
      message.dump(-1, ' ', false, Json::error_handler_t::replace);
  text::print("Content-Length: {}\r\n\r\n{}", text.size(), text);
  std::fflush(stdout);
}

void Adapter::announce(const Debugger::Stop &stop) {
  owners.clear();
  if (stop.reason == Reason::End) {
    event("exited", {{"exitCode", 0}});
    return event("terminated");
  }
  constexpr std::array Reasons{"step",      "breakpoint", "data breakpoint",
                               "exception", "pause",      "entry"};
  event("stopped", {{"reason", Reasons[static_cast<int>(stop.reason)]},
                    {"text", stop.message},
                    {"threadId", 1},
                    {"allThreadsStopped", true}});
}

void Adapter::launch(const Json &arguments) {
  if (arguments.contains("cwd"))
    std::filesystem::current_path(arguments["cwd"].get<std::string>());
  Options options;
  options.kernel = arguments.value("kernel", "");
  if (options.kernel.empty())
    throw Error(ErrorKind::Value,
                "the configuration needs a \"kernel\": FILE.tile:NAME");
  options.arguments.words = arguments.value("args", std::vector<std::string>());
  options.arguments.seed = arguments.value("seed", 0);
  auto write = [this](std::string_view line) {
    event("output",
          {{"category", "stdout"}, {"output", std::string(line) + "\n"}});
  };
  debugger = std::make_shared<Debugger>(loadCall(options), write);
  console.emplace(*debugger, write);
  inbox.setDebugger(debugger);
  configuration = arguments;
  // Only now can breakpoints be checked, so only now are they asked for.
  then = [this] { event("initialized"); };
}

Json Adapter::setBreakpoints(const std::string &file, const Json &wanted) {
  std::vector<Debugger::Breakpoint> existing = debugger->breakpoints();
  for (int number : std::exchange(breakpoints[file], {}))
    if (std::ranges::contains(existing, number, &Debugger::Breakpoint::number))
      debugger->remove(number);
  Json results = Json::array();
  for (const Json &one : wanted) {
    std::string where =
        file.empty() ? one.at("name").get<std::string>()
                     : text::format("{}:{}", file,
                                    one.at("line").get<int>() - lineShift);
    if (Json condition = one.value("condition", Json());
        condition.is_string() && !condition.get<std::string>().empty())
      where += " if " + condition.get<std::string>();
    try {
      const Debugger::Breakpoint &made = *debugger->addBreakpoint(where);
      breakpoints[file].push_back(made.number);
      results.push_back({{"id", made.number}, {"verified", true}});
      if (made.line)
        results.back()["line"] = made.line->line + lineShift;
    } catch (const Error &error) {
      results.push_back({{"verified", false}, {"message", error.message()}});
    }
  }
  return {{"breakpoints", results}};
}

Json Adapter::sourceOf(const std::string &file) {
  Json source{{"name", std::filesystem::path(file).filename()}, {"path", file}};
  if (std::error_code ignored; std::filesystem::exists(file, ignored)) {
    source["path"] = std::filesystem::absolute(file).lexically_normal();
    return source;
  }
  if (!std::ranges::contains(sources, file))
    sources.push_back(file);
  source["sourceReference"] =
      std::ranges::find(sources, file) - sources.begin() + 1;
  return source;
}

Json Adapter::stackTrace() {
  Json frames = Json::array();
  if (const std::optional<Place> &place = debugger->place())
    for (const SourceLocation &at : place->where)
      frames.push_back({{"id", frames.size() + 1},
                        {"name", place->functions[frames.size()]},
                        {"source", sourceOf(at.file)},
                        {"line", at.line + lineShift},
                        {"column", at.column + columnShift}});
  return {{"stackFrames", frames}, {"totalFrames", frames.size()}};
}

int Adapter::refer(Owner owner) {
  owners.push_back(std::move(owner));
  return static_cast<int>(owners.size());
}

Json Adapter::describe(const Debugger::Answer &answer, const Owner &self) {
  bool opens = answer.hasMembers || (answer.value && answer.value->rank > 0);
  return {{"value", summarize(answer)},
          {"evaluateName", self.expression},
          {"variablesReference", opens ? refer(self) : 0}};
}

Json Adapter::variables(const Owner &owner) {
  Json all = Json::array();
  auto add = [&](const std::string &name, const std::string &value) {
    all.push_back(
        {{"name", name}, {"value", value}, {"variablesReference", 0}});
  };
  if (owner.isGrid) {
    const Place &place = debugger->place().value();
    add("position", place.position.text());
    for (const auto &[name, start, size] : place.indices)
      add(name, size ? text::format("{}:{}", start, start + size)
                     : std::to_string(start));
    return all;
  }
  std::string prefix =
      owner.expression.empty() ? "" : "(" + owner.expression + ")";
  for (const Debugger::Answer &member :
       debugger->membersOf(owner.expression, owner.frame)) {
    all.push_back(describe(member, {prefix + member.name, owner.frame}));
    all.back()["name"] = member.name.substr(member.name.starts_with('.'));
  }
  if (!all.empty() || prefix.empty())
    return all;
  // A tile opens into its rows, and a row into its elements.
  for (const Debugger::Answer &row : debugger->membersOf(
           text::format("[{0}[i] for i in range(min(len({0}), 1024))]", prefix),
           owner.frame)) {
    all.push_back(describe(row, {prefix + row.name, owner.frame}));
    all.back()["name"] = row.name;
  }
  return all;
}

Json Adapter::evaluate(const Json &arguments) {
  std::string expression = arguments.at("expression");
  int frame = arguments.value("frameId", 1) - 1;
  // In the console, the prompt's commands work too, after a dot.
  if (expression.starts_with('.') && expression.size() > 1 &&
      std::isalpha(expression[1])) {
    console->stopped.reset();
    console->execute(expression.substr(1));
    if (console->stopped)
      then = [this] { announce(*console->stopped); };
    return {{"result", ""}, {"variablesReference", 0}};
  }
  Debugger::Answer answer = debugger->evaluate(expression, frame);
  Json result = describe(answer, {expression, frame});
  return {{"result", arguments.value("context", "") == "repl"
                         ? Json(answer.text)
                         : result["value"]},
          {"variablesReference", result["variablesReference"]}};
}

Json Adapter::handle(const std::string &command, const Json &arguments) {
  if (command == "initialize") {
    lineShift = arguments.value("linesStartAt1", true) - 1;
    columnShift = arguments.value("columnsStartAt1", true) - 1;
    return {{"supportsConfigurationDoneRequest", true},
            {"supportsConditionalBreakpoints", true},
            {"supportsFunctionBreakpoints", true},
            {"supportsEvaluateForHovers", true},
            {"supportsStepBack", true}};
  }
  if (command == "launch")
    return launch(arguments), Json::object();
  if (command == "disconnect" || command == "setExceptionBreakpoints")
    return Json::object();
  if (!debugger)
    throw Error(ErrorKind::Value, "no kernel has been launched");

  constexpr std::tuple<std::string_view, Motion, bool> Motions[] = {
      {"continue", Motion::Continue, false},
      {"next", Motion::Next, false},
      {"stepIn", Motion::Step, false},
      {"stepOut", Motion::Finish, false},
      {"stepBack", Motion::Next, true},
      {"reverseContinue", Motion::Continue, true}};
  for (auto [name, motion, reverse] : Motions)
    if (command == name) {
      then = [=, this] { announce(debugger->move(motion, reverse)); };
      return {{"allThreadsContinued", true}};
    }
  // The inbox has already stopped whatever came before it.
  if (command == "pause")
    return debugger->setInterrupted(false), Json::object();
  if (command == "configurationDone") {
    then = [this] {
      bool stops = configuration.value("stopOnEntry", false);
      Debugger::Stop stop =
          configuration.contains("at")
              ? debugger->goTo(
                    Position::parse(configuration["at"].get<std::string>()))
              : debugger->move(stops ? Motion::Step : Motion::Continue);
      announce(stop.reason == Reason::Step ? Debugger::Stop{Reason::Start}
                                           : stop);
    };
    return Json::object();
  }
  if (command == "setBreakpoints")
    return setBreakpoints(arguments.at("source").at("path"),
                          arguments.value("breakpoints", Json::array()));
  if (command == "setFunctionBreakpoints")
    return setBreakpoints("", arguments.at("breakpoints"));
  if (command == "threads")
    return {
        {"threads",
         {{{"id", 1},
           {"name", debugger->place() ? debugger->place()->text() : "grid"}}}}};
  if (command == "stackTrace")
    return stackTrace();
  if (command == "scopes") {
    int frame = arguments.at("frameId").get<int>() - 1;
    return {{"scopes",
             {{{"name", "Locals"},
               {"presentationHint", "locals"},
               {"expensive", false},
               {"variablesReference", refer({"", frame})}},
              {{"name", "Grid"},
               {"expensive", false},
               {"variablesReference", refer({"", frame, true})}}}}};
  }
  if (command == "variables")
    return {{"variables",
             variables(Owner(owners.at(
                 arguments.at("variablesReference").get<int>() - 1)))}};
  if (command == "evaluate")
    return evaluate(arguments);
  if (command == "source")
    return {{"content",
             text::join(debugger->linesOf(sources.at(
                            arguments.at("sourceReference").get<int>() - 1)),
                        "\n")}};
  throw Error(ErrorKind::Value,
              text::format("attile does not support '{}'", command));
}

bool Adapter::serve(const Json &request) {
  if (request.is_null())
    return false;
  std::string command = request["command"];
  Json response{{"type", "response"},
                {"request_seq", request.value("seq", Json(0))},
                {"command", command},
                {"success", true}};
  try {
    Json arguments = request.value("arguments", Json());
    response["body"] =
        handle(command, arguments.is_object() ? arguments : Json::object());
  } catch (const std::exception &error) {
    response.update({{"success", false},
                     {"message", error.what()},
                     {"body", Json::object()}});
  }
  send(std::move(response));
  try {
    if (std::function<void()> action = std::exchange(then, nullptr))
      action();
  } catch (const std::exception &error) {
    event("output", {{"category", "stderr"},
                     {"output", text::format("{}\n", error.what())}});
    event("terminated");
  }
  return command != "disconnect";
}

int serveAdapter() {
  // The reading thread may outlive this function, blocked on its input.
  static auto *inbox = new Inbox;
  std::thread([] { inbox->fill(); }).detach();
  for (Adapter adapter(*inbox); adapter.serve(inbox->take());) {
  }
  return 0;
}

} // namespace attile::cli
