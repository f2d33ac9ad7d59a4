// Elementwise.def's rows on single elements.

#include "interpreter/simd/Lanes.h"

#include <cstring>

namespace attile::interpreter::simd {

template <typename Row, typename T>
[[gnu::always_inline]] static inline void apply(const Step &step,
                                                uint64_t *registers) {
  auto read = [&]<typename Value>(int reg, Value value) {
    std::memcpy(&value, &registers[reg], sizeof value);
    return value;
  };
  ResultOf<Row, T> result =
      Row::lane(read(step.a, T()), read(step.b, T()), read(step.c, 0));
  // A whole register, because a load cannot be served from a narrower store.
  uint64_t bits = 0;
  std::memcpy(&bits, &result, sizeof result);
  registers[step.result] = bits;
}

static void applyToGroup(const Step &step, uint64_t *registers) {
  std::array<uint32_t, Group> lanes{static_cast<uint32_t>(registers[step.a])};
  Slot slot{reinterpret_cast<std::byte *>(lanes.data()), 0};
  strips()[step.strip](slot, slot, slot, slot, 1, 1);
  registers[step.result] = lanes[0];
}

void runOnScalars(std::span<const Step> steps, uint64_t *registers) {
  for (const Step &step : steps)
    switch (step.strip) {
#define VECTORISED(Id, name, function)                                         \
  case stripIndex(Op::Id):                                                     \
    applyToGroup(step, registers);                                             \
    break;
#define ELEMENTWISE(Id, name, domain, expression)                              \
  case stripIndex(Op::Id):                                                     \
    apply<row::Id, LaneOf<Domain::domain, false>>(step, registers);            \
    break;                                                                     \
  case stripIndex(Op::Id, true):                                               \
    apply<row::Id, LaneOf<Domain::domain, true>>(step, registers);             \
    break;
#include "interpreter/simd/Elementwise.def"
    default:
      break;
    }
}

uint64_t laneOf(DType dtype, const std::byte *element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, sizeOf(dtype));
  if (std::optional<Conversions> conversions = conversionsOf(dtype))
    runOnScalars(std::array{Step{stripIndex(conversions->widen)}}, &bits);
  return bits;
}

} // namespace attile::interpreter::simd
