// The canonical form of a program.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/dim.h"
#include "ir/program.h"

namespace fusible {

struct SimplifyOptions {
  /// Whether a cast from float32 to a 16-bit float must round even where its result is only computed with.
  bool keeps_roundings = false;
  /// Whether constant factors and divisors may be merged into one factor, which changes the last bit.
  bool merges_scales = false;
  /// The length of the rows that it reduces, if that is static.
  std::optional<int64_t> columns{};
};

/// For the rows of a tensor with this shape.
std::optional<int64_t> static_columns(const Dims& shape);

/// Folds constants, drops identities, does 16-bit arithmetic in float32, and gives one spelling to softmax, norms and
/// GELU. Constants become second operands. Inputs keep their numbers.
Program simplify(const Program& program, const SimplifyOptions& options);

/// What orders operands that commute. `kind` is all that a signature shows of an input, and `rank` breaks ties.
struct InputKey {
  std::uint64_t kind = 0;
  int rank = 0;
};

/// Orders the operands that commute, and numbers the inputs after the first `fixed` as the program meets them.
/// Returns the old numbers of those inputs, without the ones that it does not read.
std::vector<int> order_program(Program& program, std::span<const InputKey> inputs, int fixed);

/// Reorders `items`, the first of which was input number `fixed`, by the result of `order_program`.
template <class T>
std::vector<T> in_order(std::span<const T> items, const std::vector<int>& order, int fixed) {
  std::vector<T> ordered;
  ordered.reserve(order.size());
  for (const int input : order) ordered.push_back(items[input - fixed]);
  return ordered;
}

bool commutes(Opcode opcode);

}  // namespace fusible
