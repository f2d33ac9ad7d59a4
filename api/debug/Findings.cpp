// Positions, places and findings as text.

#include "api/debug/Replay.h"
#include "runtime/Format.h"

#include <charconv>
#include <filesystem>

namespace attile {

Position Position::parse(std::string_view text, std::size_t launch) {
  std::vector<std::vector<std::int64_t>> parts(1);
  bool valid = true;
  for (const char *at = text.begin(); valid && at != text.end();) {
    if (*at == ':')
      parts.emplace_back();
    if (std::string_view(":, ()").contains(*at)) {
      ++at;
      continue;
    }
    auto [end, error] =
        std::from_chars(at, text.end(), parts.back().emplace_back());
    valid = error == std::errc() && parts.back().back() >= 0;
    at = end;
  }
  if (parts.size() == 1)
    parts.insert(parts.begin(), {static_cast<std::int64_t>(launch)});
  if (parts.size() == 2)
    parts.push_back({0});
  if (!valid || parts.size() != 3 || parts[0].size() != 1 || parts[1].empty() ||
      parts[2].size() != 1)
    throw Error(ErrorKind::Value,
                text::format("expected a grid point such as 0,2,1, perhaps as "
                             "LAUNCH:0,2,1 or LAUNCH:0,2,1:STEP, not '{}'",
                             text));
  return {static_cast<std::size_t>(parts[0][0]), parts[1], parts[2][0]};
}

std::string Position::text() const {
  return text::format("{}:{}:{}", launch, text::join(point, ","), step);
}

std::string Place::text() const {
  std::string result =
      text::format("grid point ({}) of launch {}",
                   text::join(position.point, ", "), position.launch);
  const char *separator = ": ";
  for (const auto &[name, start, size] : indices)
    if (name != "_")
      result +=
          text::format("{}{}={}{}", std::exchange(separator, ", "), name, start,
                       size ? text::format(":{}", start + size) : "");
  return result;
}

std::string shellWord(std::string_view word) {
  if (!word.empty() && std::ranges::all_of(word, [](unsigned char c) {
        return std::isalnum(c) || std::strchr("+,-./:=@_", c);
      }))
    return std::string(word);
  std::string quoted = "'";
  for (char c : word)
    quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string debug::Replay::render(std::string_view severity,
                                  const Failure &failure) const {
  return attile::render(severity, failure, texts);
}

Finding debug::Replay::complete(Finding finding, const std::string &words,
                                const std::string &notes) const {
  finding.report =
      render("error", {ErrorKind::Value,
                       text::format("{} [{}]", finding.message, finding.kind),
                       finding.where});
  if (!notes.empty())
    finding.report += "\n" + notes;
  if (!finding.place)
    return finding;
  finding.report += "\nat " + finding.place->text();
  try {
    const char *folder = std::getenv("ATTILE_DUMP");
    finding.command = text::format(
        "attile debug {} --at {}",
        !words.empty()
            ? words
            : shellWord(saved.writeIn(
                  folder && *folder
                      ? folder
                      : std::filesystem::temp_directory_path().string())),
        finding.place->position.text());
    finding.report += "\nto stop there: " + finding.command;
  } catch (const std::exception &error) {
    finding.report +=
        text::format("\nthe call was not saved: {}", error.what());
  }
  return finding;
}

} // namespace attile
