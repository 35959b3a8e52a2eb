// Range analysis: proved bounds on values, which decide where a float32 model may use fp16 operands.
#pragma once

#include <algorithm>
#include <limits>
#include <map>
#include <optional>

#include "ir/graph.h"
#include "ops/recurrence.h"

namespace fusible {

/// Holds every value but NaN, up to rounding.
struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  double magnitude() const { return std::max(-low, high); }
  bool operator==(const Interval&) const = default;
};

/// What is known of a tensor.
struct Extent {
  Interval values{};
  /// No row is longer than this, in the L2 norm. Only a norm gives a length, and a product after it is bounded by that.
  double row_length = std::numeric_limits<double>::infinity();
};

/// The bounds of a program's outputs. Inputs past the end of `inputs` are unbounded.
std::vector<Interval> bound_program(const Program& program, std::span<const Interval> inputs);

/// A bound far above the usual values would push them below fp16's range, so looser ones are not used.
constexpr double kLargestUsefulBound = 1024;

/// What is known of the operands of a recurrence's products, state 0 among them.
struct StateBound {
  /// A power of two. Once the operands are within it, or within any larger power of two, they stay there.
  double steady = 1;
  /// Whether a larger initial state can outlast the first step, as in a GRU.
  bool initial_state_lingers = false;
};

/// `first_state` is the cell's input number of state 0.
std::optional<StateBound> bound_states(const ops::Recurrence& recurrence, int64_t first_state);

/// Bounds on a graph's values. A weight is read only when a bound that is asked for depends on it.
class Ranges {
 public:
  explicit Ranges(const Graph& graph) : graph_(graph) {}
  Interval of(Value value) { return extent_of(value).values; }

 private:
  Extent extent_of(Value value);
  Extent compute(Value value);
  /// The largest L2 norm along `axis` of a matrix.
  double longest_line(Value matrix, int64_t axis, int depth = 0);
  Interval of_recurrence(const Node& node, int result);

  const Graph& graph_;
  std::map<Value, Extent> known_;
  int depth_ = 0;
};

}  // namespace fusible
