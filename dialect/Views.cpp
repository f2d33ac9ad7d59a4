#include "dialect/Views.h"

#include "dialect/Sched.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;

static constexpr StringLiteral AlignedAttribute = "tile.aligned";

void tile::setAligned(LaunchOp launch, unsigned argument) {
  launch.setArgAttr(argument, AlignedAttribute,
                    UnitAttr::get(launch.getContext()));
}

bool tile::isAligned(Value view) {
  BlockArgument root = rootOf(view);
  return cast<LaunchOp>(root.getOwner()->getParentOp())
             .getArgAttr(root.getArgNumber(), AlignedAttribute) != nullptr;
}

bool tile::isWritten(Value view) {
  return llvm::any_of(view.getUsers(),
                      llvm::IsaPred<StoreOp, ScatterOp, sched::CopyOutOp>);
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
  return (what + " is outside axis " + Twine(axis) + " of '" + name +
          "', whose extent is {}")
      .str();
}
