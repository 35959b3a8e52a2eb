// Ops that read or write at indices, and those that find indices.
#include "ops/indexing.h"

#include "onnx/call.h"
#include "ops/assignment.h"
#include "ops/formulas.h"

namespace fusible::onnx {
namespace {

int64_t axis_of(const Call& call, int64_t absent = 0) {
  return normalize_axis(call.integer("axis", absent), call.builder.rank(call.input(0)));
}

Values element_points(const Call& call) {
  Builder& b = call.builder;
  const int rank = b.rank(call.input(0));
  require(b.rank(call.input(1)) == rank, "the indices must have {} axes, not {}", rank, b.rank(call.input(1)));
  return points_along(b, call.input(1), axis_of(call));
}

// Each row of the indices is a point.
Values listed_points(const Call& call) {
  Builder& b = call.builder;
  const Value given = call.input(1);
  const int64_t batch_rank = call.integer("batch_dims", 0);
  const int64_t last = b.rank(given) - 1;
  require(0 <= batch_rank && batch_rank <= last, "batch_dims must be less than the indices' rank, {}", last + 1);
  Dims points = b.shape(given);
  const Dim depth = points.back();
  points.pop_back();
  const int64_t most = b.rank(call.input(0)) - batch_rank;
  require(depth.is_constant() && depth != 0 && depth.value() <= most,
          "the indices' last size must be static, and from 1 to {}", most);
  Values indices;
  for (int64_t axis = 0; axis < batch_rank; ++axis) indices.push_back(b.positions_along(points, axis));
  for (const Value part : b.split(given, last, Dims(depth.value(), 1))) indices.push_back(b.squeeze(part, last));
  return indices;
}

Values gather(const Call& call) { return {call.builder.gather(call.input(0), call.input(1), axis_of(call))}; }

Lowering gather_at(Values (*points)(const Call&)) {
  return [=](const Call& call) -> Values { return {add_gather_points(call.builder, call.input(0), points(call))}; };
}

// The old element counts too, and integers round down.
Value scatter_mean(Builder& b, Value x, const Values& points, Value updates) {
  const auto sum = [&](Value data, Value terms) {
    return add_scatter_points(b, data, points, terms, ops::Combine::kAdd);
  };
  const DType wide = is_float(b.dtype(x)) ? DType::kF64 : DType::kI64;
  return b.map(
      {sum(b.cast(x, wide), b.cast(updates, wide)), sum(b.splat(1.0, wide, b.shape(x)), b.scalar(1.0, wide))},
      [&](auto in) {
        return ((is_float(wide) ? in[0] : in[0] - formulas::floored_remainder(in[0], in[1])) / in[1]).cast(b.dtype(x));
      });
}

Lowering scatter_at(Values (*points)(const Call&)) {
  return [=](const Call& call) -> Values {
    if (call.has("reduction") && call.attribute<std::string_view>("reduction") == "mean") {
      return {scatter_mean(call.builder, call.input(0), points(call), call.input(2))};
    }
    const auto combine = call.choose<ops::Combine>("reduction", {"none", "add", "mul", "min", "max"});
    if (points == listed_points && combine == ops::Combine::kReplace) {
      if (const auto whole = add_slice_assignment(call.builder, call.input(0), call.input(1), call.input(2)))
        return {*whole};
    }
    return {add_scatter_points(call.builder, call.input(0), points(call), call.input(2), combine)};
  };
}

// Writes a step's keys or values into a cache of a fixed size.
Values tensor_scatter(const Call& call) {
  Builder& b = call.builder;
  const Value cache = call.input(0);
  const int64_t axis = axis_of(call, -2);
  require(axis > 0 && b.rank(call.input(1)) == b.rank(cache), "needs inputs of one rank, and an axis after the batch");
  const Dims steps(b.shape(call.input(1)).begin(), b.shape(call.input(1)).begin() + axis + 1);
  Dims column(axis + 1, 1);
  column[0] = steps[0];
  const Value starts = call.optional_input(2) ? b.reshape(call.input(2), column) : b.size(0);
  const bool wraps = call.choice("mode", {"linear", "circular"}) == "circular";
  const Value places =
      b.map({b.broadcast_to(b.positions_along(steps, axis), steps), starts, b.size(b.shape(cache)[axis])},
            [&](auto in) { return wraps ? (in[0] + in[1]) % in[2] : in[0] + in[1]; });
  return {add_scatter_points(b, cache, points_along(b, places, axis), call.input(1), ops::Combine::kReplace)};
}

Values reverse_sequence(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const int64_t time = call.integer("time_axis", 0);
  require(b.rank(x) >= 2 && (time == 0 || time == 1) && call.integer("batch_axis", 1) == 1 - time,
          "time_axis and batch_axis must be the first two axes");
  const Dims steps(b.shape(x).begin(), b.shape(x).begin() + 2);
  const Value lengths = b.unsqueeze(b.conform(call.input(1), {steps[1 - time]}, "the lengths"), time);
  const Value sources = b.map({b.positions_along(steps, time), lengths},
                              [](auto in) { return select(in[0] < in[1], in[1] - 1 - in[0], in[0]); });
  return {add_gather_points(b, x, points_along(b, sources, time))};
}

Values top_k(const Call& call) {
  constexpr int64_t kCountAsInput = 10;
  const Dim count = call.model.opset >= kCountAsInput ? call.size_number(1, "K") : call.attribute<int64_t>("k");
  return add_sorted(call.builder, call.input(0), axis_of(call, -1), count, call.integer("largest", 1) != 0);
}

Values one_hot(const Call& call) {
  Builder& b = call.builder;
  const int64_t axis = normalize_axis(call.integer("axis", -1), b.rank(call.input(0)) + 1);
  const Value indices = b.unsqueeze(b.cast(call.input(0), DType::kI64), axis);
  Dims shape = b.shape(indices);
  shape[axis] = b.measure(b.reshape(b.cast(call.input(1), DType::kI64), {}), /*is_signed=*/false)[0];
  const Values values = b.split(b.conform(call.input(2), {2}, "the values"), 0, {1, 1});
  return {b.map({indices, b.size(shape[axis]), b.positions_along(shape, axis), values[1], values[0]},
                [](auto in) { return select(equal(select(in[0] < 0, in[0] + in[1], in[0]), in[2]), in[3], in[4]); })};
}

}  // namespace

OpTable indexing_ops() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_at(element_points)},
      {"GatherND", gather_at(listed_points)},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_at(element_points)},
      {"ScatterElements", scatter_at(element_points)},
      {"ScatterND", scatter_at(listed_points)},
      {"TensorScatter", tensor_scatter},
      {"TopK", top_k},
  };
}

}  // namespace fusible::onnx
