// What PyTorch writes around a packed batch: it sorts the sequences by length, and undoes that afterwards.
// These vectors are as long as the batch, so all pairs of elements are compared, and a product sums the results.
#include "onnx/call.h"
#include "ops/sources.h"

namespace fusible::onnx {
namespace {

// float16 holds every integer up to this one.
constexpr int64_t kLongestVector = 2048;

Value vector_input(const Call& call, std::size_t i) {
  Builder& b = call.builder;
  const Value x = call.input(i);
  require(b.rank(x) == 1 && is_integer(b.dtype(x)), "is only supported for a vector of integers, not for {}",
          b.type(x).to_string());
  normalize_axis(call.integer("axis", 0), 1);
  b.require_size(max(b.shape(x)[0] - kLongestVector, 0), 0,
                 fmt::format("the number of elements above the limit of {}", kLongestVector));
  return x;
}

Value positions_in(Builder& b, Value vector) { return b.add(ops::Iota{b.shape(vector)[0]}); }

// For each row of a bool matrix, the sum of the weights of its true elements.
Value sum_where(Builder& b, Value matrix, Value weights) {
  const Value sums = b.matmul(b.cast(matrix, DType::kF16), b.cast(weights, DType::kF16), DType::kF32);
  return b.cast(sums, DType::kI64);
}

// Where each of `wanted` is among the distinct `values`, or -1.
Value find_each(Builder& b, Value wanted, Value values) {
  const Value matches = b.map({b.unsqueeze(wanted, 1), values}, [](auto in) { return equal(in[0], in[1]); });
  const Value ordinals = b.map({positions_in(b, values)}, [](auto in) { return in[0] + 1; });
  return b.map({sum_where(b, matches, ordinals)}, [](auto in) { return in[0] - 1; });
}

Values top_k(const Call& call) {
  constexpr int64_t kCountAsInput = 10;
  Builder& b = call.builder;
  const Value x = vector_input(call, 0);
  const Dim count = call.model.opset >= kCountAsInput ? call.known_number(1, "K") : call.attribute<int64_t>("k");
  const bool largest = call.integer("largest", 1) != 0;
  const Value positions = positions_in(b, x);
  // Of equal elements, the earlier comes first.
  const Value precedes = b.map({x, positions, b.unsqueeze(x, 1), b.unsqueeze(positions, 1)}, [&](auto in) {
    return (largest ? in[0] > in[2] : in[0] < in[2]) | (equal(in[0], in[2]) & (in[1] < in[3]));
  });
  const Value ranks = sum_where(b, precedes, b.splat(1.0, DType::kF16, b.shape(x)));
  const Value order = find_each(b, b.slice(positions, 0, 0, count), ranks);
  return {b.gather(x, order, 0), order};
}

Values scatter_elements(const Call& call) {
  Builder& b = call.builder;
  call.choice("reduction", {"none"});
  const Value data = vector_input(call, 0);
  const Value given = b.cast(vector_input(call, 1), DType::kI64);
  const Value updates = b.conform(call.input(2), b.shape(given), "the updates");
  // Looking the indices up counts negative ones from the end, and reports those that are out of range.
  const Value positions = positions_in(b, data);
  const Value sources = find_each(b, positions, b.gather(positions, given, 0));
  const Value updated = b.gather(updates, sources, 0);
  return {b.map({sources, data, updated}, [](auto in) { return select(in[0] < 0, in[1], in[2]); })};
}

// The element count of a tensor, from its shape.
Values reduce_product(const Call& call) {
  constexpr int64_t kAxesAsInput = 18;
  Builder& b = call.builder;
  const Value x = call.input(0);
  const auto sizes = b.rank(x) == 1 ? b.known_integers(x) : std::nullopt;
  require(sizes.has_value(), "is only supported for a vector of sizes, not for data");
  const Shape axes = call.static_list("axes", kAxesAsInput, 1).value_or(Shape{});
  if (axes.empty() && call.flag("noop_with_empty_axes")) return {x};
  for (const int64_t axis : axes) normalize_axis(axis, 1);
  return {b.sizes({product(*sizes)}, {b.dtype(x), Dims(call.integer("keepdims", 1) != 0 ? 1 : 0, 1)})};
}

}  // namespace

OpTable packing_ops() {
  return {{"ReduceProd", reduce_product}, {"ScatterElements", scatter_elements}, {"TopK", top_k}};
}

}  // namespace fusible::onnx
