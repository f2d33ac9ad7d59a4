// Runs hand-written IR in the interpreter.

#ifndef ATTILE_TESTS_UNIT_INTERPRETER_HARNESS_H
#define ATTILE_TESTS_UNIT_INTERPRETER_HARNESS_H

#include "interpreter/Interpreter.h"

#include <gmock/gmock.h>

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace attile::test {

constexpr double Infinity = std::numeric_limits<double>::infinity();

/// A dense tensor. Floats are converted by LLVM, and not by the interpreter.
class Array {
public:
  Array(DType dtype, std::vector<int64_t> shape,
        const std::vector<double> &values = {});
  /// Floats from a normal distribution, or small integers.
  static Array random(DType dtype, std::vector<int64_t> shape, unsigned seed);
  /// 0, 1, 2, ...
  static Array counting(DType dtype, std::vector<int64_t> shape);

  size_t size() const { return bytes.size() / sizeOf(layout.dtype); }
  uint64_t bits(size_t i) const;
  void setBits(size_t i, uint64_t bits);
  double operator[](size_t i) const;
  void set(size_t i, double value);
  std::vector<double> values() const;

  TensorView view();

private:
  TensorView layout;
  std::vector<std::byte> bytes;
};

/// The type as MLIR spells it.
std::string mlirNameOf(DType dtype);

/// Replaces each `$NAME` that `values` has.
std::string fill(std::string text,
                 const std::map<std::string, std::string> &values);

/// Decodes one launch. In its body, `%c12` is that i32, and `%cm3` is -3.
Expected<std::shared_ptr<const interpreter::Program>>
decodeText(const std::string &text);

Expected<> runText(const std::string &text,
                   const std::vector<Operand> &operands,
                   const interpreter::RunOptions &options = {});

/// "ok", or the failure as "line: message".
std::string outcomeOf(const Expected<> &result);

/// The bits that MLIR folds `operation` to, at each position of `operands`. It
/// is the text of one operation on the scalars `%x0`, `%x1`, ...
std::vector<std::optional<uint64_t>>
foldEach(const std::string &operation, const std::vector<DType> &types,
         const std::vector<Array> &operands, unsigned result);

/// Calls `test` with each SIMD target that this processor can run.
void onEveryTarget(const std::function<void()> &test);

/// Calls `test` with OpenMP set to this many threads.
void withThreads(int threads, const std::function<void()> &test);

} // namespace attile::test

#endif // ATTILE_TESTS_UNIT_INTERPRETER_HARNESS_H
