// Ops that move elements.
#include <algorithm>

#include "onnx/call.h"
#include "ops/layout.h"
#include "ops/padding.h"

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
  Dims shape = call.size_input(1, "shape");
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

// Bounds that are themselves a slice, such as offsets[i : i + 1], have a dynamic length. It must be that of the
// axes, or else 1.
Call with_static_lengths(Call call) {
  const Dims shape = call.optional_input(3) ? call.builder.shape(call.input(3)) : Dims{1};
  for (std::size_t i = 1; i <= 2; ++i) {
    if (const auto bounds = call.optional_input(i); bounds && !is_static(call.builder.shape(*bounds)))
      call.replaced_inputs[i] = call.builder.reshape(*bounds, shape);
  }
  return call;
}

Values slice(const Call& given) {
  const Call call = with_static_lengths(given);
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
  const Dims given = call.size_input(1, "shape");
  const Dims shape = broadcast_shapes(call.builder.shape(x), given);
  // The given sizes must broadcast to the result too, as those of a second operand would.
  call.builder.broadcast_to(call.builder.splat(0.0, DType::kBool, given), shape);
  return {call.builder.broadcast_to(x, shape)};
}

Values tile(const Call& call) {
  Value x = call.input(0);
  const Dims repeats = call.size_input(1, "repeats");
  require(std::ssize(repeats) == call.builder.rank(x), "has {} repeats for {} axes", repeats.size(),
          call.builder.rank(x));
  for (int64_t axis = 0; const Dim& count : repeats) x = call.builder.tile(x, axis++, count);
  return {x};
}

Values pad(const Call& call) {
  constexpr int64_t kPadsAsInput = 11;
  Builder& b = call.builder;
  const Value x = call.input(0);
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Dims pads = call.known_list("pads", kPadsAsInput, 1).value_or(Dims{});
  const Shape axes = distinct_axes(call.static_list("axes", 0, 3).value_or(first_integers(b.rank(x))), b.rank(x));
  require(pads.size() == 2 * axes.size(), "has {} pads for {} axes", pads.size(), axes.size());
  Dims before(b.rank(x));
  Dims after = before;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
  }
  if (mode != "constant") {
    const Border border = mode == "edge" ? Border::kEdge : mode == "wrap" ? Border::kWrap : Border::kReflect;
    return {add_repeating_padding(b, x, before, after, border)};
  }
  const Value fill =
      call.optional_input(2) ? b.reshape(call.input(2), {}) : b.scalar(call.real("value", 0), b.dtype(x));
  return {add_constant_padding(b, x, before, after, fill)};
}

Values center_crop_pad(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Dims sizes = call.size_input(1, "shape");
  const Shape axes = call.axes("axes", b.rank(x));
  require(sizes.size() == axes.size(), "has {} sizes for {} axes", sizes.size(), axes.size());
  Dims before(b.rank(x));
  Dims after = before;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim more = sizes[i] - b.shape(x)[axes[i]];
    before[axes[i]] = floor_div(max(more, 0), 2) - floor_div(max(0 - more, 0), 2);
    after[axes[i]] = more - before[axes[i]];
  }
  return {add_constant_padding(b, x, before, after, b.scalar(0.0, b.dtype(x)))};
}

Lowering block_shuffle(bool to_space) {
  return [=](const Call& call) -> Values {
    Builder& b = call.builder;
    const Value x = call.input(0);
    const int64_t side = call.attribute<int64_t>("blocksize");
    require(b.rank(x) == 4 && side > 0, "needs 4 axes and a positive blocksize");
    const Dims shape = b.shape(x);
    const Dim channels = to_space ? floor_div(shape[1], Dim(side) * side) : shape[1];
    const Dim height = to_space ? shape[2] : floor_div(shape[2], side);
    const Dim width = to_space ? shape[3] : floor_div(shape[3], side);
    // The axes of space, in the order that they have in depth.
    const Dims space{shape[0], channels, height, side, width, side};
    const Shape order =
        call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
    if (!to_space)
      return {b.reshape(b.transpose(b.reshape(x, space), order), {shape[0], channels * side * side, height, width})};
    Dims depth;
    for (const int64_t axis : order) depth.push_back(space[axis]);
    return {b.reshape(b.transpose(b.reshape(x, depth), ops::inverse_order(order)),
                      {shape[0], channels, height * side, width * side})};
  };
}

}  // namespace

OpTable layout_ops() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat},
      {"DepthToSpace", block_shuffle(/*to_space=*/true)},
      {"Expand", expand},
      {"Flatten", flatten},
      {"Pad", pad},
      {"Reshape", reshape},
      {"Slice", slice},
      {"SpaceToDepth", block_shuffle(/*to_space=*/false)},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace fusible::onnx
