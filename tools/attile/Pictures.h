// Heat maps of tiles: for a terminal, and as pixels.

#ifndef ATTILE_TOOLS_ATTILE_PICTURES_H
#define ATTILE_TOOLS_ATTILE_PICTURES_H

#include "api/Attile.h"

namespace attile::cli {

class Picture {
public:
  using Colour = std::array<std::uint8_t, 3>;

  /// The last axis is the columns. -inf is hidden, and so is what `mask` is
  /// not.
  explicit Picture(const Tensor &tile, const std::optional<Tensor> &mask = {});

  /// No larger than this. Each cell shows the most striking of those it covers.
  Picture shrunk(std::int64_t maxRows, std::int64_t maxColumns) const;

  Colour colourOf(float value) const;
  /// With ANSI's colours, or else with digits for levels.
  std::string text(bool coloured, int width) const;
  void writePng(const std::string &path) const;

  std::int64_t rows, columns;
  /// How many of the tile's rows and columns each cell covers.
  std::int64_t rowStep = 1, columnStep = 1;
  /// Hidden ones are -inf.
  std::vector<float> cells;
  /// The ends of the scale.
  float low = 0, high = 0;

private:
  float levelOf(float value) const;
};

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_PICTURES_H
