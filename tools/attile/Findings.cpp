// `attile check` and `attile diff`.

#include "runtime/Format.h"
#include "runtime/Json.h"
#include "tools/attile/Commands.h"
#include "tools/attile/Elements.h"
#include "tools/attile/Page.h"
#include "tools/attile/TensorFiles.h"

#include <charconv>

namespace attile::cli {

using OrderedJson = nlohmann::ordered_json;

/// The words that give `attile debug` the same call.
static std::string replayOf(const Options &options) {
  std::string words = shellWord(options.kernel);
  for (const std::string &word : options.arguments.words)
    words += " " + shellWord(word);
  if (options.arguments.seed != 0)
    words += text::format(" --seed {}", options.arguments.seed);
  return words;
}

static OrderedJson toJson(const Finding &finding) {
  OrderedJson json{{"kind", finding.kind},
                   {"message", finding.message},
                   {"where", OrderedJson::array()}};
  for (const auto &[file, line, column] : finding.where)
    json["where"].push_back(
        {{"file", file}, {"line", line}, {"column", column}});
  if (!finding.element.empty())
    json["element"] = finding.element;
  if (const std::optional<Place> &place = finding.place) {
    json["launch"] = place->position.launch;
    json["point"] = place->position.point;
    json["indices"] = OrderedJson::object();
    for (const Place::Index &index : place->indices)
      json["indices"][index.name] = index.start;
    json["command"] = finding.command;
  }
  return json;
}

static int report(const Options &options, const std::vector<Finding> &findings,
                  OrderedJson json = OrderedJson::object()) {
  json["version"] = 1;
  json["findings"] = OrderedJson::array();
  for (const Finding &finding : findings)
    if (options.json)
      json["findings"].push_back(toJson(finding));
    else
      text::print("{}\n", finding.report);
  if (options.json)
    text::print("{}\n", json.dump(2, ' ', false,
                                  OrderedJson::error_handler_t::replace));
  else if (findings.empty())
    text::print("no findings\n");
  return findings.empty() ? 0 : 1;
}

int check(const Options &options) {
  SavedCall call = loadCall(options);
  try {
    call.kernel(call.named(), {.arch = options.arch,
                               .blocks = options.blocks,
                               .seed = options.arguments.seed,
                               .print =
                                   [&](std::string_view line) {
                                     text::print(options.json ? stderr : stdout,
                                                 "{}\n", line);
                                   },
                               .processors = call.processors,
                               .check = true,
                               .replay = replayOf(options),
                               .plain = true});
  } catch (const CheckError &error) {
    return report(options, error.findings);
  }
  return report(options, {});
}

static SourceLocation parseLine(const std::string &text) {
  std::size_t colon = text.rfind(':');
  SourceLocation place{text.substr(0, colon == std::string::npos ? 0 : colon)};
  std::from_chars(text.data() + (colon + 1), text.data() + text.size(),
                  place.line);
  if (place.line == 0)
    throw Error(ErrorKind::Value,
                text::format("expected [FILE:]LINE, not '{}'", text));
  return place;
}

int diff(const Options &options) {
  SavedCall call = loadCall(options);
  DiffOptions how{.device = parseDevice(options.device),
                  .arch = options.arch,
                  .tolerance = options.tolerance,
                  .replay = replayOf(options)};
  if (!options.fault.empty())
    how.fault = parseLine(options.fault);
  if (isTensorFile(options.against)) {
    TensorFile file = openTensors(options.against);
    for (const std::string &name : file.names)
      how.expected.emplace_back(name, file.read(name));
  } else if (options.against.ends_with(".tile")) {
    how.reference =
        loadKernel(options.against + ":" + call.kernel.function().name());
  } else if (!options.against.empty()) {
    how.reference = loadKernel(options.against);
  }
  Difference difference = attile::diff(call, how);

  OrderedJson outputs = OrderedJson::array();
  for (const Difference::Pair &pair : difference.outputs) {
    outputs.push_back({{"name", pair.name},
                       {"wrong", pair.wrong},
                       {"largest_error", pair.largest},
                       {"allowed", pair.allowed}});
    if (!options.json)
      text::print("{}\n", describe(pair));
  }
  if (const std::optional<Finding> &finding = difference.finding;
      !options.output.empty())
    writePage(options.output, call.kernel.function().name(), difference,
              mapTiles(call, finding && finding->place
                                 ? std::optional(finding->place->position)
                                 : std::nullopt));
  return report(options,
                difference.finding ? std::vector{*difference.finding}
                                   : std::vector<Finding>(),
                {{"outputs", outputs}});
}

} // namespace attile::cli
