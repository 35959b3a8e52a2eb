// Ops that make a tensor from attributes and sizes.
#include <algorithm>

#include "onnx/call.h"
#include "ops/sources.h"

namespace fusible::onnx {
namespace {

template <class T>
Tensor from_attribute(const Call& call, std::string_view name, DType dtype) {
  const std::span<const T> values = name.ends_with('s') ? call.list<T>(name) : std::span(&call.attribute<T>(name), 1);
  Tensor tensor = Tensor::allocate(dtype, name.ends_with('s') ? Shape{std::ssize(values)} : Shape{});
  for (int64_t i = 0; const T value : values) write_element(tensor, i++, value);
  return tensor;
}

Tensor constant_value(const Call& call) {
  require(call.node.attributes.size() == 1, "needs exactly one attribute");
  const std::string_view name = call.node.attributes.begin()->first;
  if (name == "sparse_value") return call.attribute<ModelTensor>(name).load();
  if (name == "value_int" || name == "value_ints") return from_attribute<int64_t>(call, name, DType::kI64);
  if (name == "value_float" || name == "value_floats") return from_attribute<double>(call, name, DType::kF32);
  fail("the attribute '{}' is not supported", name);
}

Values constant(const Call& call) {
  const std::string name(call.node.outputs.empty() ? "" : call.node.outputs[0]);
  if (call.node.attributes.size() == 1 && call.has("value"))
    return {add_tensor(call.builder, name, call.attribute<ModelTensor>("value"))};
  return {call.builder.add(ops::Constant{name, constant_value(call)})};
}

Values constant_of_shape(const Call& call) {
  const Dims shape = call.size_input(0, "shape");
  if (!call.has("value")) return {call.builder.splat(0.0, DType::kF32, shape)};
  const Tensor value = call.attribute<ModelTensor>("value").load();
  require(value.count() == 1, "the value must have one element, not {}", value.count());
  return {call.builder.splat(read_element(value, 0), value.dtype, shape)};
}

Values shape(const Call& call) {
  const Dims sizes = call.builder.shape(call.input(0));
  const int64_t rank = std::ssize(sizes);
  const auto place = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = place(call.integer("start", 0));
  const int64_t end = std::max(start, place(call.integer("end", rank)));
  return {call.builder.sizes({sizes.begin() + start, sizes.begin() + end}, {DType::kI64, {end - start}})};
}

Values size(const Call& call) {
  return {call.builder.sizes({product(call.builder.shape(call.input(0)))}, {DType::kI64})};
}

Values range(const Call& call) {
  Builder& b = call.builder;
  Values bounds = call.inputs(3);
  for (Value& bound : bounds) bound = b.reshape(bound, {});
  const Value start = bounds[0];
  const Value delta = bounds[2];
  require(b.known_integers(b.cast(delta, DType::kBool)) != Dims{0}, "delta cannot be 0");
  const Value count = b.map(bounds, [](auto in) {
    // With both signs turned, a symbolic distance has a positive divisor.
    const Expr distance = select(in[2] < 0, in[0] - in[1], in[1] - in[0]);
    return max(ceil(distance.cast(DType::kF64) / abs(in[2]).cast(DType::kF64)).cast(DType::kI64), 0);
  });
  return {b.map({b.add(ops::Iota{b.measure(count, /*is_signed=*/false)[0]}), start, delta}, [](auto in) {
    return (in[1].widen() + in[0].cast(in[1].widen().dtype()) * in[2].widen()).cast(in[1].dtype());
  })};
}

Values eye_like(const Call& call) {
  Builder& b = call.builder;
  const auto [dtype, shape] = b.type(call.input(0));
  require(shape.size() == 2, "needs 2 axes, not {}", shape.size());
  const Value ones = b.map({b.positions_along(shape, 0), b.size(call.integer("k", 0)), b.positions_along(shape, 1)},
                           [](auto in) { return equal(in[0] + in[1], in[2]); });
  return {b.cast(ones, call.has("dtype") ? to_dtype(call.attribute<int64_t>("dtype")) : dtype)};
}

}  // namespace

OpTable constant_ops() {
  return {
      {"Constant", constant}, {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},  {"Range", range},
      {"Shape", shape},       {"Size", size},
  };
}

}  // namespace fusible::onnx
