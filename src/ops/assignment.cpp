#include "ops/assignment.h"

#include <algorithm>
#include <utility>

#include "ops/ops.h"
#include "ops/reference.h"
#include "ops/subgraph.h"

namespace fusible {
namespace {

// More would take long to compare, and their scatter is not limited by its launch.
constexpr int64_t kMostIndices = 1 << 16;

// The elements of integers that follow from constants, beyond the few that the builder folds.
std::optional<Tensor> compute(const Builder& b, Value value, int& visits) {
  constexpr int kMostVisits = 64;
  const Node& node = b.graph().producer(value);
  const auto& [dtype, shape] = b.type(value);
  if (++visits > kMostVisits || is_float(dtype) || !node.regions.empty() || !symbols_of(node).empty() ||
      product(shape).value() > kMostIndices) {
    return std::nullopt;
  }
  if (const auto known = b.known_integers(value); known && is_static(*known)) {
    Tensor tensor = Tensor::allocate(dtype, evaluate(shape, {}));
    for (int64_t i = 0; const Dim& element : *known) write_element(tensor, i++, element.value());
    return tensor;
  }
  if (node.inputs.empty() && node.op.as<ops::Iota>() == nullptr) return std::nullopt;
  std::vector<Tensor> inputs;
  for (const Value input : node.inputs) {
    auto tensor = compute(b, input, visits);
    if (!tensor) return std::nullopt;
    inputs.push_back(std::move(*tensor));
  }
  return evaluate_node(node, inputs, {})[value.index];
}

struct Range {
  int64_t axis, start, size;
};

std::optional<Range> find_range(const Dims& shape, std::span<const int64_t> points, int64_t depth) {
  const auto at = [&](int64_t point, int64_t axis) {
    const int64_t index = points[point * depth + axis];
    const int64_t size = shape[axis].value();
    return std::clamp<int64_t>(index < 0 ? index + size : index, -1, size);
  };
  const int64_t count = std::ssize(points) / depth;
  std::optional<Range> range;
  int64_t inner = 1;
  for (int64_t axis = depth - 1; axis >= 0; --axis) {
    const Range own{axis, at(0, axis), at(count - 1, axis) - at(0, axis) + 1};
    const bool is_partial = own.size != shape[axis].value();
    if (own.start < 0 || own.size <= 0 || own.size > count || own.start + own.size > shape[axis].value() ||
        (is_partial && range) || inner > count) {
      return std::nullopt;
    }
    for (int64_t point = 0; point < count; ++point) {
      if (at(point, axis) != own.start + point / inner % own.size) return std::nullopt;
    }
    inner *= own.size;
    if (is_partial) range = own;
  }
  return inner == count ? std::optional(range.value_or(Range{0, 0, shape[0].value()})) : std::nullopt;
}

// Appends the elements from `start` to `end`. They are taken from the parts of an earlier assignment.
void take(Builder& b, Value x, int64_t axis, int64_t start, int64_t end, std::vector<Value>& parts) {
  const Node node = b.graph().producer(x);
  const auto* concat = node.op.as<ops::Concat>();
  const bool has_parts = concat != nullptr && concat->axis == axis && std::ranges::all_of(node.inputs, [&](Value part) {
                           return b.shape(part)[axis].is_constant();
                         });
  int64_t place = 0;
  for (const Value part : has_parts ? node.inputs : std::vector{x}) {
    const int64_t size = b.shape(part)[axis].value();
    const int64_t first = std::max<int64_t>(start - place, 0);
    const int64_t last = std::min(end - place, size);
    if (first < last) parts.push_back(b.slice(part, axis, first, last - first));
    place += size;
  }
}

}  // namespace

std::optional<Value> add_slice_assignment(Builder& b, Value x, Value indices, Value updates) {
  const Dims listed = b.shape(indices);
  Dims shape = b.shape(x);
  if (listed.empty() || !is_static(listed) || product(listed) == 0 || product(listed).value() > kMostIndices)
    return std::nullopt;
  const int64_t depth = listed.back().value();
  if (depth > std::ssize(shape) || !is_static(std::span(shape).first(depth)) || b.dtype(updates) != b.dtype(x))
    return std::nullopt;
  int visits = 0;
  const auto points = b.dtype(indices) == DType::kI64 ? compute(b, indices, visits) : std::nullopt;
  if (!points) return std::nullopt;
  const auto range = find_range(shape, {points->as<int64_t>(), static_cast<std::size_t>(points->count())}, depth);
  Dims given(listed.begin(), listed.end() - 1);
  given.insert(given.end(), shape.begin() + depth, shape.end());
  if (!range || b.rank(updates) > std::ssize(given)) return std::nullopt;

  const auto [axis, start, size] = *range;
  const int64_t whole = std::exchange(shape[axis], size).value();
  std::vector<Value> parts;
  take(b, x, axis, 0, start, parts);
  parts.push_back(b.reshape(b.broadcast_to(updates, given), shape));
  take(b, x, axis, start + size, whole, parts);
  return b.concat(parts, axis);
}

}  // namespace fusible
