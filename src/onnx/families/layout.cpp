// Ops that move elements.
#include <algorithm>

#include "onnx/call.h"
#include "ops/formulas.h"

namespace fusible::onnx {
namespace {

// The opsets from which these attributes are inputs.
constexpr int64_t kBoundsAsInputs = 10;
constexpr int64_t kAxesAsInput = 13;

int64_t axis_of_input(const Call& call) {
  return normalize_axis(call.integer("axis", 0), call.builder.rank(call.input(0)));
}

Values reshape(const Call& call) {
  const Value x = call.input(0);
  const Dims old = call.builder.shape(x);
  Dims shape = call.known_input(1, "shape");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || call.flag("allowzero")) continue;
    require(axis < old.size(), "the shape {} copies axis {}, which the input does not have", to_string(shape), axis);
    shape[axis] = old[axis];
  }
  require(std::ranges::count(shape, Dim(-1)) <= 1, "the shape {} has more than one -1", to_string(shape));
  if (const auto unknown = std::ranges::find(shape, Dim(-1)); unknown != shape.end()) {
    // Sizes that both shapes have are left out of the division, which then also holds where one of them is 0.
    Dims rest = old;
    Dim divisor = 1;
    for (const Dim& size : shape) {
      const auto same = std::ranges::find(rest, size);
      if (same != rest.end()) *same = 1;
      if (same == rest.end() && size != -1) divisor = divisor * size;
    }
    *unknown = floor_div(product(rest), divisor);
  }
  return {call.builder.reshape(x, shape)};
}

Values flatten(const Call& call) {
  const Value x = call.input(0);
  const Dims shape = call.builder.shape(x);
  int64_t axis = call.integer("axis", 1);
  if (axis != std::ssize(shape)) axis = normalize_axis(axis, std::ssize(shape));
  return {call.builder.reshape(x, {product(std::span(shape).first(axis)), product(std::span(shape).subspan(axis))})};
}

Values squeeze(const Call& call) {
  Builder& b = call.builder;
  Value x = call.input(0);
  Shape axes = distinct_axes(call.static_list("axes", kAxesAsInput, 1).value_or(Shape{}), b.rank(x));
  if (axes.empty()) {
    Dims shape = b.shape(x);
    if (!is_static(shape)) call.warn("Squeeze has no axes, so it keeps each dynamic axis even where its size is 1");
    std::erase(shape, Dim(1));
    return {b.reshape(x, shape)};
  }
  std::ranges::sort(axes, std::greater());
  for (const int64_t axis : axes) x = b.squeeze(x, axis);
  return {x};
}

Values unsqueeze(const Call& call) {
  Value x = call.input(0);
  const auto given = call.static_list("axes", kAxesAsInput, 1);
  if (!given) fail("the axes are missing");
  Shape axes = distinct_axes(*given, call.builder.rank(x) + std::ssize(*given));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) x = call.builder.unsqueeze(x, axis);
  return {x};
}

Values transpose(const Call& call) {
  const Value x = call.input(0);
  const auto given = call.list<int64_t>("perm");
  const Shape in_order = first_integers(call.builder.rank(x));
  return {call.builder.transpose(
      x, given.empty() ? Shape(in_order.rbegin(), in_order.rend()) : Shape(given.begin(), given.end()))};
}

Values slice(const Call& call) {
  Value x = call.input(0);
  const auto starts = call.known_list("starts", kBoundsAsInputs, 1);
  const auto ends = call.known_list("ends", kBoundsAsInputs, 2);
  if (!starts || !ends) fail("the starts or the ends are missing");
  const std::size_t count = starts->size();
  const Shape axes = distinct_axes(
      call.static_list("axes", kBoundsAsInputs, 3).value_or(first_integers(std::ssize(*starts))), call.builder.rank(x));
  const Shape steps = call.static_list("steps", kBoundsAsInputs, 4).value_or(Shape(count, 1));
  require(ends->size() == count && axes.size() == count && steps.size() == count,
          "the starts, ends, axes and steps differ in length");
  for (std::size_t i = 0; i < count; ++i) {
    x = call.builder.slice_between(x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  }
  return {x};
}

Dims split_sizes(const Call& call, const Dim& total) {
  const int64_t count = std::ssize(call.node.outputs);
  require(count > 0 && call.integer("num_outputs", count) == count, "num_outputs must be the number of outputs");
  if (auto given = call.known_list("split", kAxesAsInput, 1); given && !given->empty()) {
    require(std::ssize(*given) == count, "has {} sizes for {} outputs", given->size(), count);
    return std::move(*given);
  }
  Dims sizes(count, ceil_div(total, Dim(count)));
  if (call.has("num_outputs")) sizes.back() = total - sizes[0] * (count - 1);
  return sizes;
}

Values split(const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = axis_of_input(call);
  return call.builder.split(x, axis, split_sizes(call, call.builder.shape(x)[axis]));
}

Values concat(const Call& call) {
  const int64_t axis = normalize_axis(call.attribute<int64_t>("axis"), call.builder.rank(call.input(0)));
  return {call.builder.concat(call.inputs(), axis)};
}

Values expand(const Call& call) {
  const Value x = call.input(0);
  const Dims given = call.known_input(1, "shape");
  const Dims shape = broadcast_shapes(call.builder.shape(x), given);
  // The given sizes must broadcast to the result too, as those of a second operand would.
  call.builder.broadcast_to(call.builder.splat(0.0, DType::kBool, given), shape);
  return {call.builder.broadcast_to(x, shape)};
}

Values tile(const Call& call) {
  Value x = call.input(0);
  const Dims repeats = call.known_input(1, "repeats");
  require(std::ssize(repeats) == call.builder.rank(x), "has {} repeats for {} axes", repeats.size(),
          call.builder.rank(x));
  for (int64_t axis = 0; const Dim& count : repeats) x = call.builder.tile(x, axis++, count);
  return {x};
}

// The element that each place of a padded axis repeats.
Value padding_sources(Builder& b, std::string_view mode, const Dim& size, const Dim& before, const Dim& after) {
  const Values terms{b.positions_along({before + size + after}, 0), b.sizes({before}, {DType::kI64}),
                     b.sizes({size}, {DType::kI64})};
  return b.map(terms, [&](auto in) {
    const Expr place = in[0] - in[1];
    const Expr last = in[2] - 1;
    if (mode == "edge") return clamp(place, 0, last);
    return mode == "wrap" ? formulas::floored_remainder(place, in[2]) : last - abs(abs(place) % (last * 2) - last);
  });
}

Values pad(const Call& call) {
  constexpr int64_t kPadsAsInput = 11;
  Builder& b = call.builder;
  Value x = call.input(0);
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Dims pads = call.known_list("pads", kPadsAsInput, 1).value_or(Dims{});
  const Shape axes = distinct_axes(call.static_list("axes", 0, 3).value_or(first_integers(b.rank(x))), b.rank(x));
  require(pads.size() == 2 * axes.size(), "has {} pads for {} axes", pads.size(), axes.size());
  const Value fill =
      call.optional_input(2) ? b.reshape(call.input(2), {}) : b.scalar(call.real("value", 0), b.dtype(x));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const Dim before = max(pads[i], 0);
    const Dim after = max(pads[i + axes.size()], 0);
    // Negative pads remove elements: before the others are repeated, but after a constant has been added.
    const auto crop = [&](Value whole) {
      return b.slice(whole, axis, before - pads[i],
                     b.shape(whole)[axis] + (pads[i] - before) + (pads[i + axes.size()] - after));
    };
    const auto border = [&](const Dim& count) {
      Dims shape = b.shape(x);
      shape[axis] = count;
      return b.broadcast_to(fill, shape);
    };
    if (before == 0 && after == 0) {
      x = crop(x);
    } else if (mode == "constant") {
      x = crop(b.concat({border(before), x, border(after)}, axis));
    } else {
      x = crop(x);
      x = b.gather(x, padding_sources(b, mode, b.shape(x)[axis], before, after), axis);
    }
  }
  return {x};
}

Values gather(const Call& call) { return {call.builder.gather(call.input(0), call.input(1), axis_of_input(call))}; }

}  // namespace

OpTable layout_ops() {
  return {
      {"Concat", concat},   {"Expand", expand},   {"Flatten", flatten},     {"Gather", gather},
      {"Pad", pad},         {"Reshape", reshape}, {"Slice", slice},         {"Split", split},
      {"Squeeze", squeeze}, {"Tile", tile},       {"Transpose", transpose}, {"Unsqueeze", unsqueeze},
  };
}

}  // namespace fusible::onnx
