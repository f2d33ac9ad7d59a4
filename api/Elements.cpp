#include "api/Elements.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/APSInt.h"

namespace attile {

static const llvm::fltSemantics *semanticsOf(DType dtype) {
  switch (dtype) {
  case DType::F8E4M3:
    return &llvm::APFloat::Float8E4M3FN();
  case DType::F8E5M2:
    return &llvm::APFloat::Float8E5M2();
  case DType::F16:
    return &llvm::APFloat::IEEEhalf();
  case DType::BF16:
    return &llvm::APFloat::BFloat();
  case DType::F32:
    return &llvm::APFloat::IEEEsingle();
  default:
    return nullptr;
  }
}

std::uint64_t bitsOf(const Operand &scalar, DType dtype) {
  const auto *integer = std::get_if<std::int64_t>(&scalar);
  llvm::APFloat real(integer ? static_cast<double>(*integer)
                             : std::get<double>(scalar));
  bool inexact = false;
  if (dtype == DType::Bool)
    return !real.isZero();
  if (const llvm::fltSemantics *semantics = semanticsOf(dtype)) {
    real.convert(*semantics, llvm::APFloat::rmNearestTiesToEven, &inexact);
    return real.bitcastToAPInt().getZExtValue();
  }
  if (integer)
    return *integer;
  llvm::APSInt truncated(8 * sizeOf(dtype), /*isUnsigned=*/false);
  real.convertToInteger(truncated, llvm::APFloat::rmTowardZero, &inexact);
  return truncated.getZExtValue();
}

} // namespace attile
