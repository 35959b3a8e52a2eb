// Ops whose results have sizes that depend on data.
#include <limits>

#include "onnx/call.h"
#include "ops/indexing.h"

namespace fusible::onnx {
namespace {

Value flatten(Builder& b, Value x) { return b.reshape(x, {product(b.shape(x))}); }

// For each axis of `shape`, the indices of the elements with these numbers.
Values unravel(Builder& b, Value numbers, const Dims& shape) {
  Values indices;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    indices.push_back(b.map({numbers, b.size(product(std::span(shape).subspan(axis + 1))), b.size(shape[axis])},
                            [](auto in) { return in[0] / in[1] % in[2]; }));
  }
  return indices;
}

Value stack(Builder& b, Values vectors, int64_t axis) {
  for (Value& vector : vectors) vector = b.unsqueeze(vector, axis);
  return b.concat(vectors, axis);
}

Values non_zero(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Value found = add_true_positions(b, flatten(b, b.cast(x, DType::kBool)));
  return {b.rank(x) <= 1 ? b.unsqueeze(found, 0) : stack(b, unravel(b, found, b.shape(x)), 0)};
}

// The input and its axis, or without one all its elements.
std::pair<Value, int64_t> along_axis(const Call& call) {
  if (!call.has("axis")) return {flatten(call.builder, call.input(0)), 0};
  return {call.input(0), normalize_axis(call.attribute<int64_t>("axis"), call.builder.rank(call.input(0)))};
}

Values compress(const Call& call) {
  Builder& b = call.builder;
  const auto [x, axis] = along_axis(call);
  return {b.gather(x, add_true_positions(b, flatten(b, b.cast(call.input(1), DType::kBool))), axis)};
}

// Sorts the rows, last column first, and finds where each run of equal ones starts.
Values unique(const Call& call) {
  constexpr int64_t kMostColumns = 256;
  Builder& b = call.builder;
  const auto [x, axis] = along_axis(call);
  const Dim count = b.shape(x)[axis];
  const Value moved = b.move_axis(x, axis, 0);
  const Dim columns = product(std::span(b.shape(moved)).subspan(1));
  require(columns.is_constant() && columns.value() <= kMostColumns,
          "the compared slices must have a static size of at most {}", kMostColumns);
  const Value rows = b.reshape(b.dtype(x) == DType::kBool ? b.cast(moved, DType::kI32) : moved, {count, columns});
  const Value places = b.positions_along({count}, 0);
  Value order = places;
  for (int64_t column = columns.value() - 1; column >= 0; --column) {
    const Value keys = b.gather(b.squeeze(b.slice(rows, 1, column, 1), 1), order, 0);
    order = b.gather(order, add_sorted(b, keys, 0, count, false)[1], 0);
  }
  const Value sorted = b.gather(rows, order, 0);
  const Value before = b.gather(sorted, b.map({places}, [](auto in) { return in[0] - 1; }), 0);
  const Value starts = b.reduce({sorted, before, b.unsqueeze(places, 1)}, {1}, false, [](auto in) {
    const Expr differs = ~equal(in[0], in[1]) & (equal(in[0], in[0]) | equal(in[1], in[1]));
    return row_max((differs | equal(in[2], 0)).cast(DType::kI64));
  });
  const Value heads = add_true_positions(b, b.cast(starts, DType::kBool));
  const Dim distinct = b.shape(heads)[0];
  const auto invert = [&](Value permutation, Value values) {
    return add_scatter_points(b, b.splat(0.0, DType::kI64, b.shape(values)), Values{permutation}, values,
                              ops::Combine::kReplace);
  };
  Value firsts = b.gather(order, heads, 0);
  Value inverse =
      invert(order, b.map({add_accumulation(b, starts, 0, ops::Combine::kAdd)}, [](auto in) { return in[0] - 1; }));
  if (call.integer("sorted", 1) == 0) {
    const Values by_first = add_sorted(b, firsts, 0, distinct, false);
    firsts = by_first[0];
    inverse = b.gather(invert(by_first[1], b.positions_along({distinct}, 0)), inverse, 0);
  }
  const Value counts =
      add_scatter_points(b, b.splat(0.0, DType::kI64, {distinct}), Values{inverse}, b.size(1), ops::Combine::kAdd);
  return {b.gather(x, firsts, axis), firsts, inverse, counts};
}

// The low and the high ends of the boxes' two axes, each [batch, 1, boxes].
Values find_edges(const Call& call, Value boxes) {
  Builder& b = call.builder;
  const Values numbers = b.split(b.transpose(boxes, {0, 2, 1}), 1, Dims(4, 1));
  Values edges;
  for (int edge = 0; edge < 4; ++edge) {
    edges.push_back(b.map({numbers[edge % 2], numbers[edge % 2 + 2]}, [&](auto in) {
      if (call.flag("center_point_box")) return in[0] + in[1] * (edge < 2 ? -0.5 : 0.5);
      return edge < 2 ? min(in[0], in[1]) : max(in[0], in[1]);
    }));
  }
  return edges;
}

Expr overlap_of(std::span<const Expr> a, std::span<const Expr> b) {
  const auto shared = [&](int axis) { return max(min(a[axis + 2], b[axis + 2]) - max(a[axis], b[axis]), 0); };
  const auto area = [](std::span<const Expr> box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return shared(0) * shared(1) / (area(a) + area(b) - shared(0) * shared(1));
}

// Each step takes the best box that is left in every class at once.
Values non_max_suppression(const Call& call) {
  constexpr double kGone = -std::numeric_limits<double>::infinity();
  Builder& b = call.builder;
  const Dims shape = b.shape(call.input(1));
  require(shape.size() == 3, "the scores must have 3 axes, not {}", shape.size());
  const Values edges = find_edges(call, b.conform(call.input(0), {shape[0], shape[2], 4}, "the boxes"));
  const auto threshold = [&](std::size_t i, double absent) {
    return call.optional_input(i) ? b.reshape(call.input(i), {}) : b.scalar(absent, DType::kF32);
  };
  const Value most_overlap = threshold(3, 0);
  const Value scores =
      b.map({call.input(1), threshold(4, kGone)}, [&](auto in) { return select(in[0] > in[1], in[0], kGone); });
  const Value places = b.positions_along(shape, 2);
  const auto any_left = [&](Value left) {
    return b.reduce({left}, {0, 1, 2}, false, [&](auto in) { return row_max(in[0]) > kGone; });
  };
  const auto step = [&](Value /*number*/, std::span<const Value> left) -> LoopStep {
    const Values best = add_sorted(b, left[0], 2, 1, true);
    Values inputs{left[0], places, best[1], most_overlap};
    inputs.insert(inputs.end(), edges.begin(), edges.end());
    for (const Value edge : edges)
      inputs.push_back(add_gather_points(b, b.squeeze(edge, 1), Values{b.positions_along(shape, 0), best[1]}));
    const Value rest = b.map(inputs, [&](auto in) {
      return select(equal(in[1], in[2]) | (overlap_of(in.subspan(4), in.subspan(8)) > in[3]), kGone, in[0]);
    });
    return {any_left(rest),
            {rest},
            {b.move_axis(b.map(best, [&](auto in) { return select(in[0] > kGone, in[1], -1); }), 2, 0)}};
  };
  const Dim most = call.optional_input(2) ? min(call.known_number(2, "max_output_boxes_per_class"), shape[2]) : 0;
  const Value chosen = b.move_axis(add_loop(b, {most, any_left(scores), {scores}, step})[1], 0, 2);
  const Value kept = add_true_positions(b, flatten(b, b.map({chosen}, [](auto in) { return in[0] >= 0; })));
  Values columns = unravel(b, kept, b.shape(chosen));
  columns[2] = b.gather(flatten(b, chosen), kept, 0);
  return {stack(b, columns, 1)};
}

}  // namespace

OpTable selection_ops() {
  return {
      {"Compress", compress}, {"NonMaxSuppression", non_max_suppression}, {"NonZero", non_zero}, {"Unique", unique}};
}

}  // namespace fusible::onnx
