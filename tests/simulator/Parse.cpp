#include "tests/simulator/Machine.h"

#include <algorithm>

using namespace attile::simulator;
using Text = std::string_view;

static std::vector<Text> split(Text text, Text separators) {
  std::vector<Text> words;
  for (std::size_t start = 0; start < text.size();) {
    std::size_t end =
        std::min(text.find_first_of(separators, start), text.size());
    if (end > start)
      words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

static Text takeWord(Text &text) {
  Text word = text.substr(0, text.find_first_of(" \t\n"));
  text.remove_prefix(
      std::min(text.find_first_not_of(" \t\n", word.size()), text.size()));
  return word;
}

bool Instruction::has(Text part) const {
  return std::ranges::find(parts, part) != parts.end();
}

static Instruction parse(Text text, std::map<Text, int> &registers) {
  auto numberOf = [&](Text name) {
    return registers.try_emplace(name, registers.size()).first->second;
  };
  Instruction op{text};
  if (text.starts_with('@')) {
    op.guardIsNegated = text[1] == '!';
    op.guard = numberOf(takeWord(text).substr(1 + op.guardIsNegated));
  }
  op.parts = split(takeWord(text), ".");
  for (Text part : op.parts)
    if (std::optional<Type> type = Type::named(part))
      op.types.push_back(*type);
  while (!text.empty()) {
    std::size_t close = text[0] == '['   ? text.find(']')
                        : text[0] == '{' ? text.find('}')
                                         : 0;
    Text operand = text.substr(0, text.find(',', close));
    text.remove_prefix(std::min(
        text.find_first_not_of(", \t\n", operand.size()), text.size()));
    std::size_t plus = operand.find('+');
    op.offsets.push_back(
        plus == Text::npos ? 0 : std::strtoll(&operand[plus + 1], nullptr, 0));
    op.operands.emplace_back();
    for (Text name : split(operand.substr(0, plus), "[]{},| \t\n"))
      op.operands.back().push_back(numberOf(name));
  }
  return op;
}

Program::Program(Text ptx) {
  Text rest = ptx.substr(ptx.find(".entry"));
  for (Text word : split(rest.substr(0, rest.find(')')), " \t\n[,"))
    if (word.find("_param_") != Text::npos)
      parameters.push_back(word);
  rest = rest.substr(rest.find("\n{"), rest.find("\n}") - rest.find("\n{"));

  // A label of inline PTX comes many times, each before its branch.
  std::map<Text, std::size_t> labels;
  std::vector<std::pair<std::size_t, Text>> forward;
  for (std::size_t start = 0;
       (start = rest.find_first_not_of("{}; \t\n")) != Text::npos;) {
    rest.remove_prefix(start);
    Text first = rest.substr(0, rest.find_first_of(" \t\n"));
    bool isLine = rest.starts_with("//") || first == ".loc";
    Text statement = first.ends_with(':') && !isLine
                         ? first
                         : rest.substr(0, rest.find(isLine ? '\n' : ';'));
    rest.remove_prefix(statement.size());
    if (isLine || first.starts_with('.'))
      continue;
    if (first.ends_with(':')) {
      labels[first.substr(0, first.size() - 1)] = instructions.size();
      continue;
    }
    Instruction &op = instructions.emplace_back(parse(statement, registers));
    if (op.name() != "bra")
      continue;
    if (Text label = split(statement, " \t").back(); labels.contains(label))
      op.target = labels[label];
    else
      forward.emplace_back(instructions.size() - 1, label);
  }
  for (auto [branch, label] : forward)
    instructions[branch].target = labels.at(label);
}
