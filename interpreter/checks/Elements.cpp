#include "interpreter/checks/Elements.h"

#include <algorithm>
#include <cmath>

namespace attile::interpreter {

static int64_t laneAt(DType dtype, const std::byte *data) {
  int64_t lane = 0;
  if (sizeOf(dtype) == 4)
    std::memcpy(&lane, data, 4);
  else
    lane = static_cast<int64_t>(simd::laneOf(dtype, data));
  return dtype == DType::I64 ? lane : static_cast<int32_t>(lane);
}

double realAt(DType dtype, const std::byte *data) {
  int64_t lane = laneAt(dtype, data);
  return isFloat(dtype) ? std::bit_cast<float>(static_cast<int32_t>(lane))
                        : static_cast<double>(lane);
}

/// Whether the bits of any magnitude reach `least`, but for those of `spared`.
template <typename Bits>
static bool reaches(const Matrix &matrix, Bits least, Bits spared) {
  constexpr Bits Magnitude = std::numeric_limits<Bits>::max() >> 1;
  auto test = [=](Bits bits) -> Bits {
    return (Bits(bits & Magnitude) >= least) & (bits != spared);
  };
  Bits found = 0;
  for (int row = 0; row < matrix.rows; ++row) {
    const Bits *bits = &matrix.get<Bits>(row, 0);
    if (matrix.columnStride == 1) {
#pragma omp simd reduction(| : found)
      for (int column = 0; column < matrix.columns; ++column)
        found |= test(bits[column]);
    } else {
      for (int column = 0; column < matrix.columns; ++column)
        found |= test(bits[column * matrix.columnStride]);
    }
  }
  return found != 0;
}

bool hasExtreme(const Matrix &matrix, bool butMasks) {
  auto infinite = [&]<typename Bits>(Bits infinity) {
    Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
    return reaches<Bits>(matrix, infinity, butMasks ? sign | infinity : 0);
  };
  switch (matrix.dtype) {
  case DType::F32:
    return infinite(uint32_t{0x7F800000});
  case DType::BF16:
    return infinite(uint16_t{0x7F80});
  case DType::F16:
    return infinite(uint16_t{0x7C00});
  case DType::F8E5M2:
    return reaches<uint8_t>(matrix, 0x7B, 0);
  case DType::F8E4M3:
    return reaches<uint8_t>(matrix, 0x7E, 0);
  default:
    return false;
  }
}

Elements::Elements(Machine &machine, Reg reg)
    : registerType(&machine.typeOf(reg)), tile(machine.tile(reg)),
      scalar(machine.scalar<uint64_t>(reg)) {}

const std::byte *Elements::at(int64_t position) const {
  if (type().kind == RegisterType::Kind::Scalar)
    return reinterpret_cast<const std::byte *>(&scalar);
  auto [row, column] = std::div(static_cast<int>(position), type().columns);
  return tile.at(std::min(row, tile.rows - 1),
                 std::min(column, tile.columns - 1));
}

int64_t Elements::integer(int64_t position) const {
  return laneAt(type().dtype, at(position));
}

bool Elements::hasExtreme() const {
  if (type().kind == RegisterType::Kind::Tile)
    return interpreter::hasExtreme(tile.shortened());
  uint64_t bits = scalar;
  return interpreter::hasExtreme(
      {reinterpret_cast<std::byte *>(&bits), type().dtype, 1, 1});
}

static bool wraps(simd::Op op, int64_t a, int64_t b, int64_t result) {
  using Exact = __int128;
  Exact exact = op == simd::Op::AddI        ? Exact{a} + b
                : op == simd::Op::SubI      ? Exact{a} - b
                : op == simd::Op::MulI      ? Exact{a} * b
                : op == simd::Op::ShiftLeft ? Exact{a} << (b & 63)
                                            : Exact{a};
  return exact != result;
}

bool overflows(const Lone &lone, std::span<const Elements> operands,
               const Elements &result, int64_t position) {
  if (lone.indexes)
    return wraps(lone.op, operands.front().integer(position),
                 operands.back().integer(position), result.integer(position));
  DType dtype = result.type().dtype;
  double first = operands[0][position];
  if (lone.op == simd::Op::FToS8)
    return std::isfinite(first) && (first >= 128 || first <= -129);
  if (dtype == DType::F8E4M3 || dtype == DType::F8E5M2)
    // These are where rounding would give the next code.
    return operands.size() == 1 && std::isfinite(first) &&
           std::abs(first) > (dtype == DType::F8E4M3 ? 464 : 61439.99);
  return isFloat(dtype) && std::isinf(result[position]) &&
         std::ranges::all_of(operands, [&](const Elements &operand) {
           return std::isfinite(operand[position]) && operand[position] != 0;
         });
}

std::optional<Access> accessOf(const Program &program,
                               const Instruction &instruction) {
  auto make = [&](Access::Mode mode, Reg view, Reg value) {
    return Access{mode, program.views[program.types[view].view].operand, value};
  };
  const Operation *operation = &instruction.operation;
  if (const auto *load = std::get_if<op::Load>(operation))
    return make(Access::Read, load->box.view, load->result);
  if (const auto *gather = std::get_if<op::Gather>(operation))
    return make(Access::Read, gather->at.view, gather->result);
  if (const auto *store = std::get_if<op::Store>(operation))
    return make(store->add ? Access::Add : Access::Store, store->box.view,
                store->value);
  if (const auto *scatter = std::get_if<op::Scatter>(operation))
    return make(scatter->add ? Access::Add : Access::Store, scatter->at.view,
                scatter->value);
  return std::nullopt;
}

std::optional<int> findIn(const Matrix &run, const std::byte *address) {
  intptr_t distance = reinterpret_cast<intptr_t>(address) -
                      reinterpret_cast<intptr_t>(run.data);
  int64_t pitch = run.columnStride * sizeOf(run.dtype);
  int64_t column = pitch == 0 ? 0 : distance / pitch;
  if (column < 0 || column >= run.columns || column * pitch != distance)
    return std::nullopt;
  return static_cast<int>(column);
}

} // namespace attile::interpreter
