// The instructions that make a register from others of the same lane.

#include "tests/simulator/Machine.h"

#include <algorithm>
#include <cmath>

using namespace attile;
using namespace attile::simulator;
using Text = std::string_view;
using Wide = __int128;

std::optional<Type> Type::named(Text name) {
  static const std::map<Text, Type> floats{
      {"f64", {'f', 64, 11}}, {"f32", {'f', 32, 8}}, {"f16", {'f', 16, 5}},
      {"bf16", {'f', 16, 8}}, {"e4m3", {'f', 8, 4}}, {"e5m2", {'f', 8, 5}}};
  int count = name.ends_with("x2") ? 2 : 1;
  if (auto found = floats.find(name.substr(0, name.size() - 2 * (count - 1)));
      found != floats.end())
    return Type{'f', found->second.bits, found->second.exponentBits, count};
  if (name == "pred")
    return Type{'b', 1};
  if (name.size() > 1 && Text("bus").find(name[0]) != Text::npos &&
      std::isdigit(name[1]))
    return Type{name[0], static_cast<int>(std::strtol(&name[1], nullptr, 10))};
  return std::nullopt;
}

double Type::decode(Word word) const {
  if (bits == 64)
    return std::bit_cast<double>(word);
  if (exponentBits == 8)
    return std::bit_cast<float>(
        static_cast<std::uint32_t>(word << (32 - bits)));
  int fraction = bits - 1 - exponentBits, bias = (1 << (exponentBits - 1)) - 1;
  int size = truncate(word << 1) >> 1, infinity = (2 * bias + 1) << fraction;
  double sign = word >> (bits - 1) & 1 ? -1 : 1;
  if (exponentBits == 4 ? size == 0x7F : size >= infinity)
    return size == infinity ? sign * INFINITY : NAN;
  int exponent = std::max(size >> fraction, 1);
  return sign * std::ldexp(size - ((exponent - 1) << fraction),
                           exponent - bias - fraction);
}

/// To the nearest, and ties to even. The 8-bit floats saturate.
Word Type::encode(double value) const {
  if (bits == 64)
    return std::bit_cast<Word>(value);
  if (bits == 32)
    return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (std::isnan(value))
    return truncate(~Word{0}) >> 1;
  int fraction = bits - 1 - exponentBits, bias = (1 << (exponentBits - 1)) - 1;
  double size = std::min(std::abs(value), 0x1p200);
  int exponent = std::max(std::ilogb(size), 1 - bias);
  Word rounded = ((exponent + bias - 1) << fraction) +
                 std::lrint(std::ldexp(size, fraction - exponent));
  Word largest =
      exponentBits == 4 ? 0x7E : ((2 * bias + 1) << fraction) - (bits == 8);
  return std::min(rounded, largest) | static_cast<Word>(std::signbit(value))
                                          << (bits - 1);
}

/// `compute` of up to four sources.
template <typename F>
static Action laneWise(const Instruction &op, F compute) {
  std::array<int, 4> sources{};
  std::size_t next = 0;
  for (std::size_t i = 1; i < op.operands.size(); ++i)
    for (int number : op.operands[i])
      sources.at(next++) = number;
  return [=, result = op.operands[0][0]](Warp &warp) {
    auto [a, b, c, d] = sources;
    warp.forEachLane([&](int lane) {
      warp[result][lane] = compute(std::array{warp[a][lane], warp[b][lane],
                                              warp[c][lane], warp[d][lane]});
    });
    return true;
  };
}

static Action move(const Instruction &op) {
  std::size_t parts = op.operands[1].size(), results = op.operands[0].size();
  Type part{'b', static_cast<int>(op.types[0].bits / (parts * results))};
  if (results == 1)
    return laneWise(op, [=](auto x) {
      Word whole = 0;
      for (std::size_t i = 0; i < parts; ++i)
        whole |= part.truncate(x[i]) << i * part.bits;
      return whole;
    });
  return [=, &op](Warp &warp) {
    for (std::size_t i = 0; i < results; ++i)
      warp.forEachLane([&](int lane) {
        warp[op.operands[0][i]][lane] =
            part.truncate(warp[op.operands[1]][lane] >> i * part.bits);
      });
    return true;
  };
}

static Action conversion(const Instruction &op) {
  Type to = op.types[0], from = op.types[1];
  if (to.count == 2)
    return laneWise(op, [=](auto x) {
      bool isPair = from.count == 2;
      return to.encode(from.decode(isPair ? x[0] >> from.bits : x[0]))
                 << to.bits |
             to.encode(from.decode(x[!isPair]));
    });
  if (from.kind != 'f')
    return laneWise(op, [=](auto x) -> Word {
      std::int64_t value = from.extend(x[0]);
      return to.kind == 'f'
                 ? to.encode(from.kind == 's' ? static_cast<double>(value)
                                              : static_cast<double>(
                                                    static_cast<Word>(value)))
                 : to.extend(value);
    });
  using Rounding = double (*)(double);
  Rounding round = op.has("rzi")   ? static_cast<Rounding>(std::trunc)
                   : op.has("rmi") ? static_cast<Rounding>(std::floor)
                   : op.has("rni") ? static_cast<Rounding>(std::nearbyint)
                                   : [](double x) { return x; };
  return laneWise(op, [=](auto x) -> Word {
    double value = round(from.decode(x[0]));
    if (to.kind == 'f')
      return to.encode(value);
    Wide limit = Wide{1} << (to.bits - (to.kind == 's'));
    return std::isnan(value)
               ? (to.bits == 64 || from.bits == 64 ? Wide{1} << (to.bits - 1)
                                                   : 0)
               : std::clamp<Wide>(std::clamp(value, -0x1p70, 0x1p70),
                                  to.kind == 's' ? -limit : 0, limit - 1);
  });
}

static Action comparison(const Instruction &op) {
  // The outcomes that make it true: less, equal, greater and unordered.
  static const std::map<Text, int> byName{{"lt", 1}, {"eq", 2}, {"le", 3},
                                          {"gt", 4}, {"ne", 5}, {"ge", 6},
                                          {"nu", 7}, {"na", 8}};
  Text name = op.parts[1];
  int outcomes = byName.at(name.substr(0, 2)) | (name.ends_with('u') ? 8 : 0);
  return laneWise(op, [outcomes, type = op.types[0]](auto x) {
    std::partial_ordering order =
        type.kind == 'f'   ? type.decode(x[0]) <=> type.decode(x[1])
        : type.kind == 's' ? type.extend(x[0]) <=> type.extend(x[1])
                           : type.truncate(x[0]) <=> type.truncate(x[1]);
    return (outcomes & (std::is_lt(order)   ? 1
                        : std::is_eq(order) ? 2
                        : std::is_gt(order) ? 4
                                            : 8)) != 0;
  });
}

/// The hardware's tanh promises 11 bits, so it gives no more here.
static double coarse(double x) {
  return std::bit_cast<double>((std::bit_cast<Word>(x) + (Word{1} << 40)) &
                               ~Word{0} << 41);
}

static Action floatArithmetic(const Instruction &op) {
  // clang-format off
#define ROW(name, value) {name, [](double a, double b, double c) -> double { return value; }}
  static const std::map<Text, double (*)(double, double, double)> rows{
    ROW("add", a + b), ROW("sub", a - b), ROW("mul", a * b), ROW("div", a / b), ROW("fma", std::fma(a, b, c)),
    ROW("neg", -a), ROW("abs", std::abs(a)), ROW("copysign", std::copysign(b, a)),
    ROW("min", std::fmin(a, b)), ROW("max", std::fmax(a, b)),
    ROW("rcp", 1 / a), ROW("sqrt", std::sqrt(a)), ROW("rsqrt", 1 / std::sqrt(a)),
    ROW("ex2", std::exp2(a)), ROW("lg2", std::log2(a)), ROW("sin", std::sin(a)), ROW("cos", std::cos(a)),
    ROW("tanh", coarse(std::tanh(a))),
  };
#undef ROW
  // clang-format on
  if (!rows.contains(op.name()))
    return {};
  return laneWise(op, [compute = rows.at(op.name()), type = op.types[0],
                       flushes = op.has("ftz"),
                       keepsNan = op.has("NaN")](auto x) {
    Word packed = 0;
    for (int shift = 0; shift < type.count * type.bits; shift += type.bits) {
      double a = type.decode(x[0] >> shift), b = type.decode(x[1] >> shift);
      double value = keepsNan && std::isunordered(a, b)
                         ? NAN
                         : compute(a, b, type.decode(x[2] >> shift));
      packed |=
          type.encode(flushes && std::abs(value) < 0x1p-126 ? 0 * value : value)
          << shift;
    }
    return packed;
  });
}

static Wide permuteBytes(Wide bytes, Wide selectors) {
  Wide result = 0;
  for (int i = 0; i < 4; ++i) {
    auto byte = static_cast<std::int8_t>(bytes >> 8 * (selectors >> 4 * i & 7));
    result |= Wide{(selectors >> 4 * i & 8 ? byte >> 7 : byte) & 0xFF} << 8 * i;
  }
  return result;
}

static Action integerArithmetic(const Instruction &op) {
  // clang-format off
#define ROW(name, value) {name, [](Wide a, Wide b, Wide c) -> Wide { return value; }}
  static const std::map<Text, Wide (*)(Wide, Wide, Wide)> rows{
    ROW("add", a + b), ROW("sub", a - b), ROW("mul", a * b), ROW("mad", a * b), ROW("neg", -a), ROW("abs", a < 0 ? -a : a),
    ROW("div", b ? a / b : -1), ROW("rem", b ? a % b : -1), ROW("min", std::min(a, b)), ROW("max", std::max(a, b)),
    ROW("and", a & b), ROW("or", a | b), ROW("xor", a ^ b), ROW("not", ~a), ROW("cvta", a),
    ROW("shl", a << std::min<unsigned>(b, 64)), ROW("shr", a >> std::min<unsigned>(b, 64)),
    ROW("prmt", permuteBytes(b << 32 | a, c)), ROW("popc", std::popcount(static_cast<Word>(a))),
  };
#undef ROW
  // clang-format on
  Type type = op.types[0];
  if (op.name() == "bfe")
    return laneWise(op, [=](auto x) {
      return type.truncate(
          Type{type.kind, static_cast<int>(x[2])}.extend(x[0] >> x[1]));
    });
  if (op.name() == "shf")
    return laneWise(op, [=, left = op.has("l")](auto x) {
      return type.truncate((x[1] << 32 | type.truncate(x[0])) >>
                           (left ? 32 - x[2] % 32 : x[2] % 32));
    });
  if (!rows.contains(op.name()))
    return {};
  Type result{'b', type.bits << op.has("wide")};
  return laneWise(op, [=, compute = rows.at(op.name()),
                       dropped = op.has("hi") ? type.bits : 0,
                       adds = op.name() == "mad",
                       rectifies = op.has("relu")](auto x) {
    auto wide = [&](Word word) {
      return type.kind == 's' ? Wide{type.extend(word)}
                              : Wide{type.truncate(word)};
    };
    Wide value = compute(wide(x[0]), wide(x[1]), wide(x[2])) >> dropped;
    return result.truncate(rectifies && value < 0 ? 0
                                                  : value + (adds ? x[2] : 0));
  });
}

Action simulator::arithmetic(const Instruction &op) {
  if (op.types.empty())
    return {};
  if (op.name() == "mov")
    return move(op);
  if (op.name() == "selp")
    return laneWise(op, [](auto x) { return x[2] & 1 ? x[0] : x[1]; });
  if (op.name() == "cvt")
    return conversion(op);
  if (op.name() == "setp")
    return comparison(op);
  return op.types[0].kind == 'f' ? floatArithmetic(op) : integerArithmetic(op);
}
