// `vjp`: reverse-mode derivatives of elementwise functions.

#ifndef ATTILE_FRONTEND_DERIVATIVES_H
#define ATTILE_FRONTEND_DERIVATIVES_H

#include "frontend/Evaluator.h"

namespace attile::frontend {

/// Traces `function(x, *rest)`, and returns its value and its pullback.
///
/// `pullback(gradient, *sums, where=None)` returns the gradient of `x`. Each of
/// `sums` is None, or a tensor to add the gradient of that item of `rest` to.
/// Positions at which `where` is false contribute nothing, not even a NaN.
Object vjp(Evaluator &evaluator, const Object &function, const Number &x,
           ArrayRef<Object> rest);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_DERIVATIVES_H
