// Makes a mask of indices cost one comparison for each element.
//
// A thread's column indices are one base plus constants. Keeping them in that
// form, `base + 9 < stop` becomes `9 < stop - base`, whose right side all the
// columns share. Two such tests with one constant merge into a test against the
// smaller bound, and a test of the row alone folds into the bound as well.
//
// Each function gives the result's registers, or nothing if it does not apply.

#ifndef ATTILE_BACKENDS_NVPTX_INDEXTILES_H
#define ATTILE_BACKENDS_NVPTX_INDEXTILES_H

#include "backends/nvptx/Thread.h"

namespace attile::nvptx {

/// A sum or a difference, which is `isExact` if it does not wrap. Elements on
/// one diagonal of `i - j` come to be one register.
Registers combineIndices(Thread &thread, const Registers &a, const Registers &b,
                         bool subtracts, bool isExact);
/// `(indices & mask) >> shift`, in a form that shows which results are equal or
/// constant.
Registers bitsOfIndices(Thread &thread, const Registers &indices, uint32_t mask,
                        unsigned shift);
Registers compareIndices(Thread &thread, llvm::CmpInst::Predicate predicate,
                         const Registers &a, const Registers &b);
Registers intersectBounds(Thread &thread, const Registers &a,
                          const Registers &b);

/// The longest power of two, up to `most`, such that `indices` are runs of that
/// many consecutive ones.
int64_t runOf(const Registers &indices, int64_t most);
/// Whether `index` is sure to be a multiple of the power of two `length`.
bool isMultipleOf(Thread &thread, Register index, int64_t length);

} // namespace attile::nvptx

#endif // ATTILE_BACKENDS_NVPTX_INDEXTILES_H
