// Thread's conversions between f32 and the narrower floats.

#include "backends/nvptx/Thread.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

/// The first GPUs with instructions for 8-bit floats.
static constexpr int ByteFloatCapability = 89;

namespace {
struct ByteFloat {
  explicit ByteFloat(mlir::Type type)
      : hasInfinity(isa<mlir::Float8E5M2Type>(type)),
        fractionBits(hasInfinity ? 2 : 3), bias(hasInfinity ? 15 : 7) {}
  StringRef pairName() const { return hasInfinity ? "e5m2x2" : "e4m3x2"; }

  bool hasInfinity;
  int fractionBits, bias;
};
} // namespace

/// Two bytes as a pair of f16, which holds them exactly.
static Register widenPair(Thread &t, Register bytes, ByteFloat format) {
  auto *halves = FixedVectorType::get(t.getHalfTy(), 2);
  if (t.capability >= ByteFloatCapability)
    return t.CreateBitCast(
        t.compute({formatv("cvt.rn.f16x2.{0} $0, $1;", format.pairName()),
                   {t.getInt32Ty()},
                   {bytes}})
            .front(),
        halves);
  Register high = t.compute("prmt.b32", {t.CreateZExt(bytes, t.getInt32Ty()),
                                         t.i32(0), t.i32(0x1404)});
  if (format.hasInfinity)
    return t.CreateBitCast(high, halves);
  // With its exponent moved down a bit, it is an f16 of 2^-8 its value. All
  // ones is NaN.
  Register size = t.CreateLShr(t.CreateAnd(high, 0x7F007F00), 1);
  Register nanBit =
      t.CreateAnd(t.CreateAdd(size, t.i32(0x00800080)), 0x40004000);
  Register small = t.CreateOr({size, nanBit, t.CreateAnd(high, 0x80008000)});
  return t.CreateFMul(t.CreateBitCast(small, halves),
                      ConstantFP::get(halves, 256));
}

static Register narrowToByte(Thread &t, Register value, ByteFloat format) {
  if (t.capability >= ByteFloatCapability)
    return t.CreateTrunc(
        t.compute({formatv("cvt.rn.satfinite.{0}.f32 $0, $1, $1;",
                           format.pairName()),
                   {t.getInt16Ty()},
                   {value}})
            .front(),
        t.getInt8Ty());
  auto bitsOf = [&](Register x) { return t.CreateBitCast(x, t.getInt32Ty()); };
  int dropped = 23 - format.fractionBits;
  Register size = t.CreateMinNum(t.CreateUnaryIntrinsic(Intrinsic::fabs, value),
                                 t.f32(format.hasInfinity ? 57344 : 448));
  // Adding this rounds at the last bit that is kept.
  Register power = t.max(t.CreateAnd(bitsOf(size), 0x7F800000),
                         t.i32((128 - format.bias) << 23));
  Register large =
      t.CreateBitCast(t.CreateAdd(power, t.i32(dropped << 23)), t.getFloatTy());
  Register rounded = t.CreateFSub(t.CreateFAdd(size, large), large);
  Register bits = t.CreateLShr(
      bitsOf(t.CreateFMul(rounded, t.f32(std::ldexp(1.0, format.bias - 127)))),
      dropped);
  bits = t.CreateOr(bits, t.CreateAnd(t.CreateLShr(bitsOf(value), 24), 0x80));
  return t.CreateTrunc(
      t.CreateSelect(t.CreateFCmpUNO(value, value), t.i32(0x7F), bits),
      t.getInt8Ty());
}

Registers Thread::widenToHalves(ArrayRef<Register> bytes, mlir::Type from) {
  Registers whole(bytes), pairs;
  whole.resize(alignTo(bytes.size(), 4), getInt8(0));
  for (Register pair :
       fromWords(toWords(whole), getInt16Ty(), std::ssize(whole) / 2))
    pairs.push_back(widenPair(*this, pair, ByteFloat(from)));
  return Registers(ArrayRef(unpack(pairs)).take_front(bytes.size()));
}

Register Thread::widen(Register value, mlir::Type from) {
  return CreateFPExt(from.getIntOrFloatBitWidth() == 8
                         ? widenToHalves(value, from).front()
                         : value,
                     getFloatTy());
}

Register Thread::narrow(Register value, mlir::Type to) {
  return to.getIntOrFloatBitWidth() == 8
             ? narrowToByte(*this, value, ByteFloat(to))
             : CreateFPTrunc(value, typeOf(to));
}

Registers Thread::narrow(ArrayRef<Register> values, mlir::Type to) {
  if (to.getIntOrFloatBitWidth() != 16 || values.size() % 2 != 0)
    return map_to_vector<4>(values,
                            [&](Register value) { return narrow(value, to); });
  Registers pairs;
  for (size_t first = 0; first < values.size(); first += 2)
    pairs.push_back(CreateFPTrunc(vectorOf(values.slice(first, 2)),
                                  FixedVectorType::get(typeOf(to), 2)));
  return unpack(pairs);
}
