// The tensor cores' instructions, and those that move their fragments. A warp
// makes 16 rows of a product, whichever instruction it runs.

#include "tests/simulator/Machine.h"

#include <cstring>

using namespace attile;
using namespace attile::simulator;

static constexpr int Rows = 16, MostDepth = 32, MostColumns = 256;
static constexpr Type Single{'f', 32, 8};
using Matrix = std::array<std::array<float, MostColumns>, MostDepth>;

/// `ldmatrix` and `stmatrix`. Lanes `8 * i` on give the rows of matrix `i`.
static Action moveMatrices(const Instruction &op) {
  return [&op, loads = op.name() == "ldmatrix",
          transposes = op.has("trans")](Warp &warp) {
    const Operand &words = op.operands[!loads];
    std::array<std::byte *, WarpSize> rows{};
    for (std::size_t row = 0; row < 8 * words.size(); ++row)
      rows[row] = warp.block->shared(warp.address(op, loads, row), 16);
    for (std::size_t i = 0; i < words.size(); ++i) {
      for (int element = 0; element < 64; ++element) {
        int row = element / 8, column = element % 8;
        void *there = transposes ? rows[8 * i + column] + 2 * row
                                 : rows[8 * i + row] + 2 * column;
        void *here =
            reinterpret_cast<std::byte *>(&warp[words[i]][element / 2]) +
            element % 2 * 2;
        std::memcpy(loads ? here : there, loads ? there : here, 2);
      }
    }
    return true;
  };
}

/// An operand in registers, as [depth][outer]. Its words go down `blocks`
/// blocks of 8 rows, and then along the depth.
static void readFragment(Warp &warp, const Operand &words, int blocks,
                         Type type, Matrix &into) {
  int run = 32 / type.bits;
  for (int word = 0; word < std::ssize(words); ++word)
    for (int lane = 0; lane < WarpSize; ++lane)
      for (int i = 0; i < run; ++i)
        into[(word / blocks * 4 + lane % 4) * run + i]
            [word % blocks * 8 + lane / 4] =
                type.decode(warp[words[word]][lane] >> i * type.bits);
}

/// The same from shared memory, from `first` on along the outer axis.
static void readShared(Warp &warp, Word descriptor, bool isTransposed,
                       int first, int count, Type type, Matrix &into) {
  require(descriptor >> 46 == 1 << 16,
          "the simulator knows only the 128-byte swizzle");
  auto field = [&](int bit) { return (descriptor >> bit & 0x3FFF) << 4; };
  int size = type.bits / 8;
  for (int depth = 0; depth < 32 / size; ++depth) {
    for (int outer = first; outer < first + count; ++outer) {
      int row = isTransposed ? depth : outer,
          byte = (isTransposed ? outer : depth) * size;
      Word address = field(0) + row / 8 * field(32) + row % 8 * 128 +
                     byte / 128 * field(16) + byte % 128;
      Word element = 0;
      std::memcpy(&element, warp.block->shared(swizzle(address), size), size);
      into[depth][outer - first] = type.decode(element);
    }
  }
}

static void multiply(Warp &warp, const Matrix &a, const Matrix &b, int depth,
                     const Operand &result, const Operand *acc) {
  std::array<std::array<float, MostColumns>, Rows> product{};
  for (int row = 0; row < Rows; ++row)
    for (int k = 0; k < depth; ++k)
      for (std::size_t column = 0; column < 2 * result.size(); ++column)
        product[row][column] += a[k][row] * b[k][column];
  for (std::size_t i = 0; i < result.size(); ++i)
    for (int lane = 0; lane < WarpSize; ++lane)
      warp[result[i]][lane] = Single.encode(
          product[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] +
          (acc ? Single.decode(warp[(*acc)[i]][lane]) : 0));
}

static bool product(const Instruction &op, Warp &warp) {
  static thread_local Matrix a, b;
  const std::vector<Operand> &operands = op.operands;
  Type type = op.types[1];
  const Operand *acc = &operands[3];
  if (operands[1].size() > 1)
    readFragment(warp, operands[1], 2, type, a);
  if (op.name() == "mma") {
    readFragment(warp, operands[2], 1, type, b);
  } else {
    auto isSet = [&](std::size_t operand) {
      return type.bits == 16 && warp[operands[operand]][0] != 0;
    };
    if (operands[1].size() == 1)
      readShared(warp, warp[operands[1]][0], isSet(6), warp.number % 4 * Rows,
                 Rows, type, a);
    readShared(warp, warp[operands[2]][0], isSet(operands.size() - 1), 0,
               2 * std::ssize(operands[0]), type, b);
    acc = warp[operands[3]][0] & 1 ? operands.data() : nullptr;
  }
  multiply(warp, a, b, 256 / type.bits, operands[0], acc);
  return true;
}

Action simulator::matrixOperation(const Instruction &op) {
  if (op.name() == "ldmatrix" || op.name() == "stmatrix")
    return moveMatrices(op);
  if (op.name() == "mma" || op.name() == "wgmma")
    return [&op](Warp &warp) { return product(op, warp); };
  return {};
}
