#include "interpreter/checks/Origins.h"

#include "runtime/Format.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace attile::interpreter {

using simd::Op;

/// Past this many origins, each step has only one.
static constexpr size_t MaxOrigins = 1 << 21;

std::string Origin::expression() const {
  std::vector<std::string> terms;
  for (double operand : std::span(operands).first(arity))
    terms.push_back(kind == Origin::Kind::Wrap
                        ? text::format("{:.0f}", operand)
                        : text::number(static_cast<float>(operand)));
  const Operation &operation = instruction->operation;
  if (std::holds_alternative<op::Dot>(operation))
    return text::format("a product that has the term {} * {}{}", terms[0],
                        terms[1],
                        arity > 2 ? ", added to " + terms[2] + "," : "");
  if (std::holds_alternative<op::SoftmaxStep>(operation))
    return text::format("a softmax step on {}", text::join(terms, " and "));
  if (!instruction->lone)
    return text::format("a sum that includes {}", text::join(terms, " and "));

  Op op = instruction->lone->op;
  if (op >= Op::ExtF)
    return text::format("converting {}", terms[0]);
  constexpr std::pair<Op, const char *> Symbols[] = {
      {Op::AddF, "+"}, {Op::SubF, "-"},      {Op::MulF, "*"}, {Op::DivF, "/"},
      {Op::RemF, "%"}, {Op::PowF, "**"},     {Op::AddI, "+"}, {Op::SubI, "-"},
      {Op::MulI, "*"}, {Op::ShiftLeft, "<<"}};
  for (auto [known, symbol] : Symbols)
    if (op == known)
      return text::format("{} {} {}", terms[0], symbol, terms[1]);
  constexpr std::string_view Names[] = {
#define ELEMENTWISE(Id, name, domain, expression) name,
#include "interpreter/simd/Elementwise.def"
  };
  std::string_view name = Names[static_cast<size_t>(op)];
  return text::format("{}({})", name.substr(name.find('.') + 1),
                      text::join(terms, ", "));
}

//===----------------------------------------------------------------------===//
// One element
//===----------------------------------------------------------------------===//

Origins::Source Origins::telling(Source a, Source b) {
  // Zero, which is no mark, wraps around to be the latest.
  if (a.mark != b.mark)
    return a.mark - 1 < b.mark - 1 ? a : b;
  return std::isnan(a.value) || std::abs(a.value) >= std::abs(b.value) ? a : b;
}

Origins::Mark Origins::originate(Origin::Kind kind, Reg reg, int64_t position,
                                 const Sources &sources,
                                 const std::byte *address) {
  if (!moment)
    moment = when(*instruction);
  else if (origins.size() >= MaxOrigins)
    return origins.size();
  Origin &origin =
      origins.emplace_back(Origin{kind, sources.count, instruction,
                                  &program->types[reg], *moment, position});
  origin.address = address;
  for (int i = 0; i < sources.count; ++i)
    origin.operands[i] = sources[i].value;
  return origins.size();
}

Origins::Mark Origins::judge(Reg reg, int64_t position, double value,
                             const Sources &sources, bool overflowed,
                             const std::byte *address) {
  DType dtype = program->types[reg].dtype;
  Op op = instruction->lone ? instruction->lone->op : Op::AddF;
  auto goesOn = [&](const Source &source) {
    switch (origins[source.mark - 1].kind) {
    case Origin::Kind::Wrap:
      return !isFloat(dtype) && dtype != DType::Bool && op != Op::And &&
             op != Op::Xor;
    case Origin::Kind::Overflow:
      if (op >= Op::MaximumF && op <= Op::MinNumF)
        return source.value == value;
      return dtype != DType::Bool &&
             (!std::isfinite(value) || op >= Op::ExtF || op == Op::DivF ||
              (value != 0 && source.value != -HUGE_VAL));
    default:
      return !std::isfinite(value);
    }
  };
  Mark mark = 0;
  bool hadNaN = false;
  for (const Source &source : std::span(sources).first(sources.count)) {
    hadNaN |= std::isnan(source.value);
    if (source.mark != 0 && source.mark - 1 < mark - 1 && goesOn(source))
      mark = source.mark;
  }
  if (mark != 0 || !(overflowed || (std::isnan(value) && !hadNaN)))
    return mark;
  Origin::Kind kind = std::isnan(value)      ? Origin::Kind::NaN
                      : dtype >= DType::BF16 ? Origin::Kind::Infinite
                      : isFloat(dtype) || op == Op::FToS8
                          ? Origin::Kind::Overflow
                          : Origin::Kind::Wrap;
  return originate(kind, reg, position, sources, address);
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

bool Origins::isClean(Machine &machine, Reg result) const {
  return std::ranges::all_of(
             given,
             [&](const auto &one) { return marks[one.first].empty(); }) &&
         !Elements(machine, result).hasExtreme();
}

template <typename SourcesOf>
void Origins::derive(Machine &machine, Reg result, SourcesOf sourcesOf) {
  Elements values(machine, result);
  const std::optional<Lone> &lone = instruction->lone;
  std::vector<Elements> operands;
  if (lone)
    for (Reg reg : lone->operands)
      operands.push_back(given.at(reg));
  for (int64_t i = 0; i < values.size(); ++i) {
    Sources sources = sourcesOf(i);
    double value = values[i];
    bool overflowed =
        lone ? overflows(*lone, operands, values, i)
             : value == HUGE_VAL &&
                   std::ranges::all_of(std::span(sources).first(sources.count),
                                       [](const Source &source) {
                                         return std::isfinite(source.value);
                                       });
    if (Mark mark = judge(result, i, value, sources, overflowed)) {
      marks[result].resize(values.size());
      marks[result][i] = mark;
    }
  }
}

std::vector<Origins::Source> Origins::summarize(Reg reg, bool ofColumns,
                                                Reg keep) {
  const RegisterType &type = program->types[reg];
  std::vector<Source> lines(ofColumns ? type.columns : type.rows);
  for (int i = 0; i < type.rows * type.columns; ++i) {
    Source element = source(reg, i);
    Source &line = lines[ofColumns ? i % type.columns : i / type.columns];
    if (keep == NoReg || given.at(keep)[i] != 0)
      line = telling(line, element);
  }
  return lines;
}

void Origins::follow(Machine &machine, const op::Chain &chain) {
  const std::optional<Lone> &lone = instruction->lone;
  for (Reg output : chain.outputs)
    marks[output].clear();
  if (!lone || (isClean(machine, lone->result) && !lone->indexes &&
                lone->op != Op::FToS8))
    return;
  derive(machine, lone->result, [&](int64_t i) {
    auto operand = [&](Reg reg) {
      return source(reg, given.at(reg).size() == 1 ? 0 : i);
    };
    Sources sources;
    if (lone->op == Op::Select)
      sources.add(
          operand(lone->operands[operand(lone->operands[2]).value == 0]));
    else
      for (Reg reg : lone->operands)
        sources.add(operand(reg));
    return sources;
  });
}

void Origins::follow(Machine &machine, const op::Dot &dot) {
  marks[dot.result].clear();
  if (isClean(machine, dot.result))
    return;
  std::vector<Source> rows = summarize(dot.a, false),
                      columns = summarize(dot.b, true);
  int depth = program->types[dot.a].columns, width = std::ssize(columns);
  derive(machine, dot.result, [&](int64_t i) {
    Sources sources;
    sources.add(rows[i / width]);
    sources.add(columns[i % width]);
    // An unmarked infinity makes a NaN only with its own partner: show that.
    bool inRow = std::isinf(sources[0].value);
    if (sources[0].mark + sources[1].mark == 0 && !moment &&
        (inRow || std::isinf(sources[1].value)))
      for (int k = 0; k < depth; ++k)
        if (Source a = source(dot.a, i / width * depth + k),
            b = source(dot.b, k * width + i % width);
            std::isinf(inRow ? a.value : b.value))
          sources[0] = a, sources[1] = b;
    if (dot.acc != NoReg)
      sources.add(source(dot.acc, i));
    return sources;
  });
}

/// The distance between neighbours along `axis`, in row-major order.
static int64_t strideOf(const std::vector<int64_t> &shape, int axis) {
  return std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1},
                         std::multiplies());
}

void Origins::follow(Machine &machine, const op::Reduce &reduce) {
  marks[reduce.result].clear();
  if (isClean(machine, reduce.result))
    return;
  const std::vector<int64_t> &shape = program->types[reduce.source].shape;
  int64_t stride = strideOf(shape, reduce.axis), length = shape[reduce.axis];
  derive(machine, reduce.result, [&](int64_t i) {
    Sources sources;
    sources.add({});
    for (int64_t k = 0; k < length; ++k)
      sources[0] = telling(
          sources[0], source(reduce.source,
                             (i / stride * length + k) * stride + i % stride));
    return sources;
  });
}

void Origins::follow(Machine &machine, const op::Cumsum &cumsum) {
  marks[cumsum.result].clear();
  if (isClean(machine, cumsum.result))
    return;
  const std::vector<int64_t> &shape = program->types[cumsum.source].shape;
  int64_t stride = strideOf(shape, cumsum.axis);
  Elements sums(machine, cumsum.result);
  derive(machine, cumsum.result, [&](int64_t i) {
    Sources sources;
    if (i / stride % shape[cumsum.axis] > 0)
      sources.add({sums[i - stride], markOf(cumsum.result, i - stride)});
    sources.add(source(cumsum.source, i));
    return sources;
  });
}

void Origins::follow(Machine &machine, const op::SoftmaxStep &step) {
  std::vector<Source> rows;
  for (auto [result, from] : {std::pair(step.weights, step.scores),
                              {step.newShift, step.shift},
                              {step.newSum, step.sum},
                              {step.newAcc, step.acc}}) {
    if (result == NoReg)
      continue;
    marks[result].clear();
    if (isClean(machine, result))
      continue;
    if (rows.empty())
      rows = summarize(step.scores, false, step.keep);
    const RegisterType &type = program->types[result];
    int width = type.shape.size() == 2 ? type.columns : 1;
    derive(machine, result, [&, from = from](int64_t i) {
      Sources sources;
      sources.add(source(from, i));
      sources.add(rows[i / width]);
      sources.add(source(step.shift, i / width));
      return sources;
    });
  }
}

//===----------------------------------------------------------------------===//
// Moving elements
//===----------------------------------------------------------------------===//

template <typename From>
void Origins::rearrange(Reg result, Reg source, From from) {
  const RegisterType &type = program->types[result];
  Marks moved(marks[source].empty() ? 0 : type.rows * type.columns);
  for (int i = 0; i < std::ssize(moved); ++i)
    moved[i] = marks[source][from(i)];
  marks[result] = std::move(moved);
}

void Origins::follow(Machine &, const op::Move &move) {
  std::vector<Marks> moved;
  for (size_t i = 0; i < move.to.size(); ++i) {
    // It may broadcast. No register changes until all have been read.
    const RegisterType &from = program->types[move.from[i]];
    int width = program->types[move.to[i]].columns;
    Marks old = marks[move.to[i]];
    rearrange(move.to[i], move.from[i], [&](int at) {
      return std::min(at / width, from.rows - 1) * from.columns +
             std::min(at % width, from.columns - 1);
    });
    moved.push_back(std::exchange(marks[move.to[i]], std::move(old)));
  }
  for (size_t i = 0; i < move.to.size(); ++i)
    marks[move.to[i]] = std::move(moved[i]);
}

void Origins::follow(Machine &, const op::Splat &splat) {
  rearrange(splat.result, splat.source, [](int) { return 0; });
}

void Origins::follow(Machine &, const op::Transpose &transpose) {
  const RegisterType &from = program->types[transpose.source];
  rearrange(transpose.result, transpose.source, [&](int at) {
    return at % from.rows * from.columns + at / from.rows;
  });
}

void Origins::follow(Machine &, const op::Restride &restride) {
  const std::vector<int64_t> &to = program->types[restride.result].shape,
                             &from = program->types[restride.source].shape;
  rearrange(restride.result, restride.source, [&](int at) {
    int64_t position = 0;
    for (int axis = 0; axis < std::ssize(restride.offsets); ++axis)
      position += restride.offsets[axis] * strideOf(from, axis);
    for (int axis = 0; axis < std::ssize(to); ++axis)
      position += at / strideOf(to, axis) % to[axis] * restride.steps[axis] *
                  strideOf(from, restride.axes[axis]);
    return position;
  });
}

void Origins::follow(Machine &, const op::Reshape &reshape) {
  marks[reshape.result] = marks[reshape.source];
}

void Origins::follow(Machine &, const op::Concat &concat) {
  const std::vector<int64_t> &shape = program->types[concat.result].shape;
  Marks &joined = marks[concat.result] = {};
  int64_t width = strideOf(shape, concat.axis - 1), start = 0;
  for (Reg part : concat.parts) {
    int64_t own = strideOf(program->types[part].shape, concat.axis - 1);
    for (int64_t i = 0; i < std::ssize(marks[part]); ++i) {
      joined.resize(strideOf(shape, -1));
      joined[i / own * width + start + i % own] = marks[part][i];
    }
    start += own;
  }
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

void Origins::follow(Machine &machine, const Access &access) {
  Marks &own = marks[access.value];
  bool reads = access.mode == Access::Read;
  if (reads)
    own.clear();
  const Extent *extent = shadow.extentOf(access.operand);
  auto found = memory.find(extent);
  const double *sum = sums.data();
  for (const auto &[start, run] : touched) {
    bool isClean = found == memory.end() && own.empty() &&
                   (access.mode == Access::Store || !hasExtreme(run));
    for (int column = 0; column < run.columns && !isClean; ++column) {
      const std::byte *address = run.at(0, column);
      int64_t position = start + column, cell = extent->indexOf(address);
      double value = realAt(run.dtype, address);
      Mark mark = found == memory.end() ? 0 : found->second.marks[cell];
      if (reads) {
        if (mark == 0 && std::isnan(value) && extent->isArgument &&
            blamesArguments)
          mark = originate(Origin::Kind::Argument, access.value, position, {},
                           address);
        if (mark != 0) {
          own.resize(Elements(machine, access.value).size());
          own[position] = mark;
        }
        continue;
      }
      if (access.mode == Access::Add) {
        Sources sources;
        sources.add({sum[column], mark});
        sources.add(source(access.value, position));
        mark = judge(access.value, position, value, sources,
                     std::isinf(value) &&
                         std::isfinite(sources[0].value + sources[1].value),
                     address);
      } else {
        mark = markOf(access.value, position);
      }
      if (mark != 0 && found == memory.end())
        found = memory.emplace(extent, Memory{Words(extent->count())}).first;
      if (found != memory.end()) {
        found->second.marks[cell] = mark;
        found->second.isMarked |= mark != 0;
        stored = std::max<size_t>(stored, mark);
      }
    }
    if (access.mode == Access::Add)
      sum += run.columns;
  }
}

std::optional<std::pair<Origin, const std::byte *>>
Origins::findIn(const Extent &extent) {
  auto found = memory.find(&extent);
  if (found == memory.end() || !found->second.isMarked)
    return std::nullopt;
  Mark first = 0;
  size_t where = 0;
  for (size_t cell = 0, count = extent.count(); cell < count; ++cell)
    if (Mark mark = found->second.marks[cell];
        mark - 1 < first - 1 && origins[mark - 1].kind != Origin::Kind::Wrap)
      first = mark, where = cell;
  found->second.isMarked = first != 0;
  if (first == 0)
    return std::nullopt;
  return std::pair(origins[first - 1], extent.begin + where * extent.granule);
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

void Origins::beginPoint(const Program &running) {
  program = &running;
  marks.assign(running.types.size(), {});
  origins.resize(stored);
}

const Origin *Origins::before(Machine &machine) {
  instruction = &machine.next();
  moment.reset();
  given.clear();
  touched.clear();
  sums.clear();
  auto hold = [&](const Regs &regs) {
    for (Reg reg : regs)
      given.try_emplace(reg, machine, reg);
  };
  hold(instruction->lone ? instruction->lone->operands : instruction->reads);
  if (std::optional<Access> access = accessOf(*program, *instruction)) {
    hold({access->value});
    machine.forEachTouched([&](int64_t start, const Matrix &run) {
      touched.emplace_back(start, run);
      for (int i = 0; i < run.columns && access->mode == Access::Add; ++i)
        sums.push_back(realAt(run.dtype, run.at(0, i)));
    });
  }

  const Origin *wrapped = nullptr;
  auto use = [&](const Regs &indices, Reg valid = NoReg) {
    for (Reg reg : indices)
      for (int64_t i = 0; i < std::ssize(marks[reg]) && !wrapped; ++i)
        if (Mark mark = marks[reg][i];
            mark != 0 && origins[mark - 1].kind == Origin::Kind::Wrap &&
            (valid == NoReg || given.at(valid)[i] != 0))
          wrapped = &origins[mark - 1];
  };
  std::visit(
      [&]<typename T>(const T &operation) {
        if constexpr (requires { operation.at.valid; }) {
          use(operation.at.indices, operation.at.valid);
        } else if constexpr (requires { operation.box.view; }) {
          use(operation.box.indices);
          use(operation.box.stops);
        } else if constexpr (std::is_same_v<T, op::Slice>) {
          use({operation.start, operation.stop});
        }
      },
      instruction->operation);
  return wrapped;
}

void Origins::after(Machine &machine) {
  if (std::optional<Access> access = accessOf(*program, *instruction))
    return follow(machine, *access);
  std::visit(
      [&](const auto &operation) {
        if constexpr (requires { this->follow(machine, operation); })
          this->follow(machine, operation);
      },
      instruction->operation);
}

} // namespace attile::interpreter
