#include "lowering/Emitter.h"

using namespace mlir;
using namespace attile::lowering;

static Value constantOf(Emitter &emit, Type type, TypedAttr element) {
  if (auto tile = dyn_cast<RankedTensorType>(type))
    element = DenseElementsAttr::get(tile, element);
  return arith::ConstantOp::create(emit, element);
}

Value Emitter::integer(Type type, int64_t number) {
  return constantOf(*this, type,
                    getIntegerAttr(getElementTypeOrSelf(type), number));
}

Value Emitter::real(Type type, double number) {
  return constantOf(*this, type,
                    getFloatAttr(getElementTypeOrSelf(type), number));
}

Value Emitter::zero(Type type) {
  return constantOf(*this, type, getZeroAttr(getElementTypeOrSelf(type)));
}

Value Emitter::like(Value model, Term term) {
  if (!term.value)
    return integer(model.getType(), term.number);
  auto tile = dyn_cast<RankedTensorType>(model.getType());
  if (!tile || isa<RankedTensorType>(term.value.getType()))
    return term.value;
  return createOrFold<tile::SplatOp>(tile.clone(term.value.getType()),
                                     term.value);
}

Emitter::Values Emitter::branch(Value condition, TypeRange types,
                                function_ref<Values()> then,
                                function_ref<Values()> otherwise) {
  auto op = scf::IfOp::create(*this, types, condition, /*addThenBlock=*/true,
                              /*addElseBlock=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  scf::YieldOp::create(*this, then());
  setInsertionPointToStart(op.elseBlock());
  scf::YieldOp::create(*this, otherwise());
  return op.getResults();
}

void Emitter::when(Value condition, function_ref<void()> then) {
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  then();
}

Emitter::Values Emitter::loop(ValueRange initial,
                              function_ref<Value(Values &)> test,
                              function_ref<Values(ValueRange)> step) {
  auto startBlock = [&](Region &region, TypeRange types) -> Values {
    SmallVector<Location> locations(types.size(), getLoc());
    return Values(createBlock(&region, {}, types, locations)->getArguments());
  };
  // The result types are known only once the test is built.
  Region before;
  Values state;
  {
    InsertionGuard guard(*this);
    state = startBlock(before, initial.getTypes());
    Value condition = test(state);
    scf::ConditionOp::create(*this, condition, state);
  }
  auto op = scf::WhileOp::create(*this, ValueRange(state).getTypes(), initial);
  op.getBefore().takeBody(before);
  InsertionGuard guard(*this);
  scf::YieldOp::create(*this,
                       step(startBlock(op.getAfter(), op.getResultTypes())));
  return op.getResults();
}

Emitter::Values Emitter::count(Value from, Value to, Value by,
                               ValueRange initial,
                               function_ref<Values(Value, ValueRange)> step) {
  auto op = scf::ForOp::create(*this, from, to, by, initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(*this,
                       step(op.getInductionVar(), op.getRegionIterArgs()));
  return op.getResults();
}
