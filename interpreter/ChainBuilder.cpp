#include "interpreter/ChainBuilder.h"

#include <algorithm>
#include <array>

namespace attile::interpreter {

using simd::Domain;
using simd::Op;

namespace {
struct Row {
  std::string_view name;
  Domain domain;
};
} // namespace

static constexpr std::array Rows{
#define ELEMENTWISE(Id, name, domain, expression) Row{name, Domain::domain},
#include "interpreter/simd/Elementwise.def"
};

std::optional<Op> findElementwise(std::string_view name) {
  const auto *row = std::ranges::find(Rows, name, &Row::name);
  if (row == Rows.end())
    return std::nullopt;
  return static_cast<Op>(row - Rows.begin());
}

static bool isCast(Op op) { return op >= Op::ExtF && op <= Op::TruncI; }

/// Whether `op` gives a value of its result's type without any rounding.
static bool isExact(Op op) {
  return (op >= Op::And && op <= Op::Select) ||
         (op >= Op::Eq && op <= Op::ExtF);
}

ChainBuilder::Node ChainBuilder::apply(Op op, bool wide, Node a, Node b,
                                       Node c) {
  steps.push_back({simd::stripIndex(op, wide), nodes, a, b == Missing ? a : b,
                   c == Missing ? a : c});
  return nodes++;
}

ChainBuilder::Node ChainBuilder::stored(Reg reg) {
  auto [entry, isInput] = forms.try_emplace(reg);
  Forms &value = entry->second;
  if (isInput) {
    inputs.push_back(reg);
    value.stored = nodes++;
  } else if (value.stored == Missing) {
    auto conversions = simd::conversionsOf(dtypeOf(reg));
    value.stored =
        conversions ? apply(conversions->narrow, false, value.raw) : value.raw;
  }
  return value.stored;
}

ChainBuilder::Node ChainBuilder::exact(Reg reg) {
  if (!forms.contains(reg) || forms[reg].exact == Missing) {
    Node node = stored(reg);
    auto conversions = simd::conversionsOf(dtypeOf(reg));
    forms[reg].exact =
        conversions ? apply(conversions->widen, false, node) : node;
  }
  return forms[reg].exact;
}

ChainBuilder::Node ChainBuilder::operand(Reg reg, Domain domain) {
  if (domain == Domain::Signed && dtypeOf(reg) == DType::Bool)
    return apply(Op::SignBool, false, exact(reg));
  if (domain == Domain::Unsigned && dtypeOf(reg) == DType::I8)
    return apply(Op::UnsignI8, false, exact(reg));
  return exact(reg);
}

ChainBuilder::Halves ChainBuilder::halvesOf(Reg reg) {
  std::optional<uint64_t> constant = program->types[reg].constant;
  if (constant && *constant <= UINT32_MAX && !halves.contains(reg))
    halves[reg] = {apply(Op::TruncI, true, exact(reg)), Missing, true};
  return halves[reg];
}

ChainBuilder::Halves ChainBuilder::halvesOf(Op op,
                                            std::span<const Reg> operands) {
  if ((op == Op::ExtS || op == Op::ExtU) && dtypeOf(operands[0]) == DType::I32)
    return {exact(operands[0]), Missing, op == Op::ExtU};
  if (operands.size() != 2)
    return {};
  Halves a = halvesOf(operands[0]), b = halvesOf(operands[1]);
  std::optional<uint64_t> constant = program->types[operands[1]].constant;
  if (op == Op::And && constant == UINT32_MAX && a.low != Missing)
    return {a.low, Missing, true};
  if ((op == Op::ShiftS || op == Op::ShiftU) && constant == 32)
    return {a.high};
  if (op == Op::MulI && a.isHighZero && b.isHighZero)
    return {apply(Op::MulI, false, a.low, b.low),
            apply(Op::MulHighU, false, a.low, b.low)};
  return {};
}

bool ChainBuilder::isOnlyStored(Reg reg) const {
  return !forms.contains(reg) || forms.at(reg).raw == Missing;
}

void ChainBuilder::add(Op op, Reg result, std::span<const Reg> operands) {
  added.push_back({op, result, {operands.begin(), operands.end()}});
  if (dtypeOf(result) == DType::I64)
    halves[result] = halvesOf(op, operands);
  if (op == Op::TruncI && halves.contains(operands[0]) &&
      halves[operands[0]].low != Missing) {
    forms[result].raw = halves[operands[0]].low;
    return;
  }
  // Four bools as stored take the room of one lane.
  if ((op == Op::And || op == Op::Or) && dtypeOf(result) == DType::Bool &&
      isOnlyStored(operands[0]) && isOnlyStored(operands[1])) {
    Node a = stored(operands[0]), b = stored(operands[1]);
    forms[result].stored =
        apply(op == Op::And ? Op::AllByte : Op::AnyByte, false, a, b);
    return;
  }
  if (op == Op::Copy) {
    Node bits = stored(operands[0]);
    forms[result].stored = bits;
    return;
  }
  std::array<Node, 3> given{Missing, Missing, Missing};
  for (size_t i = 0; i < operands.size(); ++i)
    given[i] = operand(operands[i], Rows[static_cast<size_t>(op)].domain);
  bool wide = dtypeOf(operands[0]) == DType::I64;
  Node raw = isCast(op) && wide == (dtypeOf(result) == DType::I64)
                 ? given[0]
                 : apply(op, wide, given[0], given[1], given[2]);
  forms[result] = {raw, Missing, isExact(op) ? raw : Missing};
}

/// Follows a false `input` through the steps, to find what still matters.
static op::Chain::Gate gateOf(const op::Chain &chain, int input) {
  struct Slot {
    bool isFalse = false;
    std::set<int> sources;
  };
  int inputs = static_cast<int>(chain.inputs.size());
  std::vector<Slot> slots(inputs + chain.outputs.size() + chain.temporaries);
  for (int i = 0; i < inputs; ++i)
    slots[i] = i == input ? Slot{true} : Slot{false, {i}};
  for (const op::Chain::Step &step : chain.steps) {
    auto op = static_cast<Op>(step.strip / 2);
    Slot result;
    if (op == Op::Select && slots[step.c].isFalse)
      result = slots[step.b];
    else if ((op == Op::And || op == Op::AllByte || op == Op::WidenBool ||
              op == Op::NarrowBool) &&
             (slots[step.a].isFalse || slots[step.b].isFalse))
      result.isFalse = true;
    else
      for (int operand : {step.a, step.b, step.c})
        result.sources.merge(std::set(slots[operand].sources));
    slots[step.result] = result;
  }
  std::set<int> others;
  for (size_t i = 0; i < chain.outputs.size(); ++i)
    others.merge(slots[inputs + i].sources);
  return {input, {others.begin(), others.end()}};
}

std::set<Reg> ChainBuilder::findLongPart() const {
  constexpr int Long = 32;
  if (std::ssize(added) < Long)
    return {};
  // The lines that each result is made of. NoReg stands for any other tile.
  std::map<Reg, std::set<Reg>> lines;
  std::map<std::set<Reg>, int> counts;
  for (const Added &one : added) {
    std::set<Reg> own;
    for (Reg reg : one.operands) {
      RegisterType::Pattern pattern = program->types[reg].pattern;
      if (lines.contains(reg))
        own.insert(lines[reg].begin(), lines[reg].end());
      else if (pattern != RegisterType::Pattern::Uniform)
        own.insert(pattern == RegisterType::Pattern::Lines ? reg : NoReg);
    }
    counts[own] += own.contains(NoReg) ? 0 : 1;
    lines[one.result] = std::move(own);
  }
  auto [shared, count] = *std::ranges::max_element(
      counts, {}, [](const auto &entry) { return entry.second; });
  std::set<Reg> part;
  for (auto one = added.rbegin(); count >= Long && one != added.rend(); ++one)
    if (lines[one->result] == shared || part.contains(one->result)) {
      part.insert(one->result);
      part.insert(one->operands.begin(), one->operands.end());
    }
  std::erase_if(part, [&](Reg reg) { return !lines.contains(reg); });
  return part;
}

std::vector<op::Chain> ChainBuilder::finish(const Regs &outputs) {
  std::set<Reg> part = findLongPart();
  if (part.empty())
    return {fuse(outputs)};
  ChainBuilder first(*program), second(*program);
  std::set<Reg> needed(outputs.begin(), outputs.end());
  for (const Added &one : added) {
    bool isFirst = part.contains(one.result);
    (isFirst ? first : second).add(one.op, one.result, one.operands);
    if (!isFirst)
      needed.insert(one.operands.begin(), one.operands.end());
  }
  Regs early, late;
  std::ranges::set_intersection(part, needed, std::back_inserter(early));
  std::ranges::copy_if(outputs, std::back_inserter(late),
                       [&](Reg reg) { return !part.contains(reg); });
  std::vector<op::Chain> chains;
  if (!early.empty())
    chains.emplace_back(first.fuse(early)).seeksRepeats = true;
  if (!late.empty())
    chains.push_back(second.fuse(late));
  return chains;
}

op::Chain ChainBuilder::fuse(const Regs &outputs) {
  std::map<Node, int> slots;
  int fixed = 0;
  for (Reg input : inputs)
    slots[stored(input)] = fixed++;
  for (Reg output : outputs) {
    Node node = stored(output);
    // A cast that is no work shares its operand's node, which has its slot.
    if (slots.contains(node))
      node = sizeOf(dtypeOf(output)) == 1
                 ? apply(Op::AnyByte, false, node)
                 : apply(Op::Copy, dtypeOf(output) == DType::I64, node);
    slots[node] = fixed++;
  }

  // Going backward, a temporary takes a slot at its last use and gives it back
  // at the step that makes it. No step writes a slot that it reads.
  op::Chain chain{inputs, outputs};
  std::vector<int> spare;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (!slots.contains(step->result))
      continue;
    for (Node node : {step->a, step->b, step->c}) {
      if (slots.contains(node))
        continue;
      if (spare.empty())
        spare.push_back(fixed + chain.temporaries++);
      slots[node] = spare.back();
      spare.pop_back();
    }
    if (slots[step->result] >= fixed)
      spare.push_back(slots[step->result]);
    chain.steps.push_back({step->strip, slots[step->result], slots[step->a],
                           slots[step->b], slots[step->c]});
  }
  std::ranges::reverse(chain.steps);
  for (int i = 0; i < std::ssize(inputs); ++i)
    if (dtypeOf(inputs[i]) == DType::Bool &&
        program->types[inputs[i]].kind == RegisterType::Kind::Tile)
      chain.gates.push_back(gateOf(chain, i));
  return chain;
}

} // namespace attile::interpreter
