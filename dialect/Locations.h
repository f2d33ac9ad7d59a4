// Reads source positions out of MLIR's locations.

#ifndef ATTILE_DIALECT_LOCATIONS_H
#define ATTILE_DIALECT_LOCATIONS_H

#include "mlir/IR/Location.h"

#include <vector>

namespace attile::tile {

/// The place in the source that `location` names, then the calls that it was
/// inlined through. `Place` is an aggregate of a file, a line and a column,
/// such as the runtime's SourceLocation.
template <typename Place>
std::vector<Place> placesOf(mlir::Location location) {
  if (auto file = mlir::dyn_cast<mlir::FileLineColRange>(location))
    return {Place{file.getFilename().str(), file.getStartLine(),
                  file.getStartColumn()}};
  if (auto name = mlir::dyn_cast<mlir::NameLoc>(location))
    return placesOf<Place>(name.getChildLoc());
  std::vector<Place> places;
  if (auto call = mlir::dyn_cast<mlir::CallSiteLoc>(location)) {
    places = placesOf<Place>(call.getCallee());
    for (Place &caller : placesOf<Place>(call.getCaller()))
      places.push_back(std::move(caller));
  } else if (auto fused = mlir::dyn_cast<mlir::FusedLoc>(location)) {
    for (mlir::Location part : fused.getLocations())
      if (places.empty())
        places = placesOf<Place>(part);
  }
  return places;
}

} // namespace attile::tile

#endif // ATTILE_DIALECT_LOCATIONS_H
