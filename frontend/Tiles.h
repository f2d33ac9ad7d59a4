// Operations on whole tiles: shapes, reductions, products and the softmax.

#ifndef ATTILE_FRONTEND_TILES_H
#define ATTILE_FRONTEND_TILES_H

#include "frontend/Emitter.h"

namespace attile::frontend {

Number transpose(Emitter &e, const Number &tile, ArrayRef<int32_t> order);
/// The order that undoes `order`.
SmallVector<int32_t> inverseOf(ArrayRef<int32_t> order);
/// `tile.reshape(shape)`, in which one size may be -1.
Number reshapeChecked(Emitter &e, const Number &tile, Shape shape);
/// `tile[index]`.
Number subscript(Emitter &e, const Number &tile, const Object &index);
Number concat(Emitter &e, ArrayRef<Number> parts, size_t axis);

/// Along `axis`, or else over every element.
Number reduce(Emitter &e, const Number &tile, tile::Reduction kind,
              std::optional<size_t> axis);
Number cumsum(Emitter &e, const Number &tile, size_t axis);
Number dot(Emitter &e, const Number &a, const Number &b, bool tf32);

struct SoftmaxStep {
  Number weights, shift, sum;
  std::optional<Number> acc;
};
/// `type` is what the weights will be converted to.
SoftmaxStep softmaxStep(Emitter &e, Element type, const Number &scores,
                        const Number &shift, const Number &sum,
                        const std::optional<Number> &acc,
                        const std::optional<Number> &keep);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_TILES_H
