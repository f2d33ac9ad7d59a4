// Takes an object as the kind that an operation needs, or stops with an error
// that calls it `what`.

#ifndef ATTILE_FRONTEND_COERCIONS_H
#define ATTILE_FRONTEND_COERCIONS_H

#include "frontend/Emitter.h"

namespace attile::frontend {

[[noreturn]] void failExpected(Emitter &e, const Object &object,
                               const llvm::Twine &what, StringRef wanted);

Number asNumber(Emitter &e, const Object &object, const llvm::Twine &what);
Number asTile(Emitter &e, const Object &object, const llvm::Twine &what);
/// An integer scalar, as a weak one.
Number asInteger(Emitter &e, const Object &object, const llvm::Twine &what);
/// An integer, which is compiled in.
int64_t asConstant(Emitter &e, const Object &object, const llvm::Twine &what);
/// A bool, which is compiled in.
bool asFlag(Emitter &e, const Object &object, const llvm::Twine &what);
/// An axis, which may count from the end.
size_t asAxis(Emitter &e, const Object &object, size_t rank);
Element asElement(Emitter &e, const Object &object, const llvm::Twine &what);
TensorRef asTensor(Emitter &e, const Object &object, const llvm::Twine &what);
/// The items of a tuple, or else the object alone.
std::vector<Object> itemsOf(const Object &object);
/// The shape of a tile.
Shape asShape(Emitter &e, const Object &object);

/// A constant slice of `length` items, by Python's rules.
struct Selection {
  int64_t first, step, count;
};
Selection select(Emitter &e, const Slice &slice, int64_t length);
/// A constant index among `length` items, which may count from the end.
int64_t asPosition(Emitter &e, const Object &index, int64_t length,
                   const std::string &container);
/// The items of `index`, with `...` and omitted axes as `:`.
std::vector<Object> expandIndex(Emitter &e, const Object &index, size_t rank,
                                const std::string &container);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_COERCIONS_H
