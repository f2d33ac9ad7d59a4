#include "dialect/Views.h"

#include "dialect/Sched.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;

static constexpr StringLiteral AlignedAttribute = "tile.aligned",
                               AliasesAttribute = "tile.aliases";

void tile::setAligned(LaunchOp launch, unsigned argument) {
  launch.setArgAttr(argument, AlignedAttribute,
                    UnitAttr::get(launch.getContext()));
}

bool tile::isAligned(Value view) {
  BlockArgument root = rootOf(view);
  return cast<LaunchOp>(root.getOwner()->getParentOp())
             .getArgAttr(root.getArgNumber(), AlignedAttribute) != nullptr;
}

static ArrayRef<int32_t> aliasesOf(tile::LaunchOp launch, unsigned argument) {
  auto others =
      launch.getArgAttrOfType<DenseI32ArrayAttr>(argument, AliasesAttribute);
  return others ? others.asArrayRef() : ArrayRef<int32_t>();
}

void tile::setAliased(LaunchOp launch, unsigned first, unsigned second) {
  for (auto [one, other] : {std::pair(first, second), {second, first}}) {
    SmallVector<int32_t> others(aliasesOf(launch, one));
    others.push_back(static_cast<int32_t>(other));
    launch.setArgAttr(one, AliasesAttribute,
                      DenseI32ArrayAttr::get(launch.getContext(), others));
  }
}

SmallVector<Operation *> tile::accessesOf(Value view) {
  BlockArgument root = rootOf(view);
  auto launch = cast<LaunchOp>(root.getOwner()->getParentOp());
  SmallVector<Value> views{root};
  for (int32_t other : aliasesOf(launch, root.getArgNumber()))
    views.push_back(launch.getArgument(other));
  SmallVector<Operation *> accesses;
  while (!views.empty()) {
    for (Operation *user : views.pop_back_val().getUsers()) {
      if (auto slice = dyn_cast<SliceOp>(user))
        views.push_back(slice);
      else if (!isa<ExtentOp>(user))
        accesses.push_back(user);
    }
  }
  return accesses;
}

bool tile::isWritten(Value view) {
  return llvm::any_of(accessesOf(view),
                      llvm::IsaPred<StoreOp, ScatterOp, sched::CopyOutOp>);
}

bool tile::TensorQuery::operator()(Value view) {
  auto [known, isNew] = answers.try_emplace(rootOf(view));
  if (isNew)
    known->second = question(view);
  return known->second;
}

bool tile::isKnownAtLaunch(Value scalar) {
  return matchPattern(scalar, m_Constant()) ||
         (isa<BlockArgument>(scalar) &&
          isa<LaunchOp>(scalar.getParentBlock()->getParentOp()));
}

std::string tile::outsideFormat(StringRef what, Value view, size_t axis) {
  std::string name;
  for (char letter : nameOf(view))
    name.append(letter == '{' || letter == '}' ? 2 : 1, letter);
  return (what + " is outside axis " + Twine(axis) + " of " + name +
          ", whose extent is {}")
      .str();
}
