// Ops that slide a window over their input.
#include "ops/convolution.h"

#include <algorithm>

#include "onnx/call.h"
#include "ops/indexing.h"
#include "ops/windows.h"

namespace fusible::onnx {
namespace {

Shape numbers(const Call& call, std::string_view name, std::size_t count, int64_t absent) {
  const auto given = call.list<int64_t>(name);
  require(given.empty() || given.size() == count, "the attribute '{}' must have {} values, not {}", name, count,
          given.size());
  // So that their products with sizes cannot overflow.
  constexpr int64_t kLargest = int64_t{1} << 30;
  for (const int64_t number : given) {
    require(-kLargest <= number && number <= kLargest, "the attribute '{}' has the value {}, beyond the limit of {}",
            name, number, kLargest);
  }
  return given.empty() ? Shape(count, absent) : Shape(given.begin(), given.end());
}

Dims places_of(const Builder& b, Value x) {
  require(b.rank(x) >= 3, "needs inputs of at least 3 axes, not {}", b.type(x).to_string());
  return {b.shape(x).begin() + 2, b.shape(x).end()};
}

std::string_view auto_pad(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Sliding read_sliding(const Call& call, std::size_t axes) {
  const Dims pads = to_dims(auto_pad(call) == "NOTSET" ? numbers(call, "pads", 2 * axes, 0) : Shape(2 * axes));
  const auto middle = pads.begin() + static_cast<int64_t>(axes);
  return {numbers(call, "strides", axes, 1),
          numbers(call, "dilations", axes, 1),
          {pads.begin(), middle},
          {middle, pads.end()}};
}

// Each is a quotient, which is plainly not negative. A difference could seem to crop an image of dynamic size.
void share_pads(const Call& call, const Dim& total, Dim& before, Dim& after) {
  before = floor_div(total, 2);
  after = floor_div(total + 1, 2);
  if (auto_pad(call) != "SAME_UPPER") std::swap(before, after);
}

Sliding read_sliding(const Call& call, const Dims& places, const Dims& taps) {
  require(taps.size() == places.size(), "the window has {} axes, but the input has {}", taps.size(), places.size());
  Sliding sliding = read_sliding(call, places.size());
  for (std::size_t i = 0; auto_pad(call).starts_with("SAME") && i < places.size(); ++i) {
    const Dim last_start = (ceil_div(places[i], sliding.strides[i]) - 1) * sliding.strides[i];
    const Dim end = last_start + (taps[i] - 1) * sliding.dilations[i] + 1;
    share_pads(call, max(end - places[i], 0), sliding.before[i], sliding.after[i]);
  }
  return sliding;
}

Values convolution(const Call& call) {
  Builder& b = call.builder;
  const Sliding sliding = read_sliding(call, places_of(b, call.input(0)), places_of(b, call.input(1)));
  return {
      add_convolution(b, call.input(0), {call.input(1), call.optional_input(2), sliding, call.integer("group", 1)})};
}

Values transposed_convolution(const Call& call) {
  Builder& b = call.builder;
  const Dims places = places_of(b, call.input(0));
  const Dims taps = places_of(b, call.input(1));
  require(taps.size() == places.size(), "the weights must have the input's rank");
  Sliding sliding = read_sliding(call, places.size());
  const Shape more = numbers(call, "output_padding", places.size(), 0);
  const auto wanted = call.list<int64_t>("output_shape");
  require(wanted.empty() || wanted.size() >= places.size(), "output_shape must have {} values", places.size());
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (!wanted.empty() || auto_pad(call).starts_with("SAME")) {
      const Dim whole = (places[i] - 1) * sliding.strides[i] + (taps[i] - 1) * sliding.dilations[i] + 1 + more[i];
      const Dim total = whole - (wanted.empty() ? places[i] * sliding.strides[i] : wanted.last(places.size())[i]);
      share_pads(call, max(total, 0), sliding.before[i], sliding.after[i]);
      if (!wanted.empty()) sliding.after[i] = total - sliding.before[i];
    }
    sliding.after[i] = sliding.after[i] - more[i];
  }
  return {add_transposed_convolution(b, call.input(0),
                                     {call.input(1), call.optional_input(2), sliding, call.integer("group", 1)})};
}

Values causal_convolution(const Call& call) {
  Builder& b = call.builder;
  const auto [dtype, shape] = b.type(call.input(0));
  const Dims filters = b.shape(call.input(1));
  require(shape.size() == 3 && filters.size() == 3 && is_static(filters),
          "needs 3 axes, and weights of a static shape");
  const int64_t dilation = call.integer("dilation", 1);
  const Dim history = (filters[2] - 1) * dilation;
  const Value past = call.optional_input(3) ? call.input(3) : b.splat(0.0, dtype, {shape[0], shape[1], history});
  const Value whole = b.concat({b.conform(past, {shape[0], shape[1], history}, "the past state"), call.input(0)}, 2);
  Value y = add_convolution(b, whole,
                            {call.input(1), call.optional_input(2), {{1}, {dilation}, {0}, {0}}, filters[0].value()});
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") {
    y = b.map({y}, [](auto in) { return (in[0].widen() * sigmoid(in[0].widen())).cast(in[0].dtype()); });
  }
  return {y, b.slice(whole, 2, shape[2], history)};
}

Pool read_pool(const Call& call) {
  const Dims places = places_of(call.builder, call.input(0));
  require(call.has("kernel_shape"), "the attribute 'kernel_shape' is missing");
  const Shape sizes = numbers(call, "kernel_shape", places.size(), 1);
  return {sizes, read_sliding(call, places, to_dims(sizes)),
          call.flag("ceil_mode") && !auto_pad(call).starts_with("SAME")};
}

// Each element's place in row-major order.
Value number_elements(Builder& b, const Dims& shape) {
  return b.reshape(b.positions_along({product(shape)}, 0), shape);
}

Values max_pool(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Pool pool = read_pool(call);
  if (call.node.outputs.size() < 2) return {add_max_pool(b, x, pool)};
  Dims stored = b.shape(x);
  Shape order = first_integers(b.rank(x));
  if (call.flag("storage_order")) {
    std::reverse(stored.begin() + 2, stored.end());
    std::reverse(order.begin() + 2, order.end());
  }
  return {add_max_pool(b, x, pool), add_max_pool_labels(b, x, b.transpose(number_elements(b, stored), order), pool)};
}

// PyTorch and ONNX Runtime never count what a rounded-up window has beyond the pads. ONNX's own tests do count it, for
// dilated windows, which PyTorch does not have.
Values average_pool(const Call& call) {
  Builder& b = call.builder;
  const Pool pool = read_pool(call);
  const bool counts_pads = call.flag("count_include_pad");
  if (!counts_pads || std::ranges::max(pool.sliding.dilations) == 1)
    return {add_average_pool(b, call.input(0), pool, counts_pads)};
  const auto taps = static_cast<double>(element_count(pool.sizes));
  return {b.map({add_sum_pool(b, call.input(0), pool)}, [&](auto in) { return in[0] / taps; })};
}

Values lp_pool(const Call& call) {
  Builder& b = call.builder;
  const auto p = static_cast<double>(call.integer("p", 2));
  const Value powers = b.map({call.input(0)}, [&](auto in) { return pow(abs(in[0].widen()), p); });
  return {b.map({add_sum_pool(b, powers, read_pool(call))},
                [&](auto in) { return pow(in[0], 1 / p).cast(b.dtype(call.input(0))); })};
}

Lowering global_pool(Expr (*formula)(Expr, const Call&)) {
  return [=](const Call& call) -> Values {
    Shape axes = first_integers(std::ssize(places_of(call.builder, call.input(0))));
    for (int64_t& axis : axes) axis += 2;
    return {call.builder.reduce({call.input(0)}, axes, true,
                                [&](auto in) { return formula(in[0], call).cast(in[0].dtype()); })};
  };
}

Expr lp_norm(Expr x, const Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  return pow(row_sum(pow(abs(x.widen()), p)), 1 / p);
}

Values max_unpool(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const auto [sizes, sliding, rounds_up] = read_pool(call);
  Dims shape = b.shape(x);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * sliding.strides[i] + sizes[i] - sliding.before[i] - sliding.after[i];
  }
  if (call.optional_input(2)) shape = call.size_input(2, "output_shape");
  const Value zeros = b.splat(0.0, b.dtype(x), {product(shape)});
  return {b.reshape(add_scatter_points(b, zeros, Values{call.input(1)}, x, ops::Combine::kReplace), shape)};
}

// Windows of the places' numbers say where each element goes. Those in a pad go to one more place.
Values columns_to_image(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  Dims shape = call.size_input(1, "image_shape");
  const Shape block = call.static_list("block_shape", 0, 2).value_or(Shape{});
  require(b.rank(x) == 3, "the input must have 3 axes, not {}", b.rank(x));
  const Dim places = product(shape);
  const Sliding sliding = read_sliding(call, shape.size());
  shape.insert(shape.begin(), {1, 1});
  const Value windows = add_windows(b, number_elements(b, shape), block, sliding, -1.0);
  const Dim taps = element_count(block);
  const Dim count = product(std::span(b.shape(windows)).first(b.rank(windows) - 2));
  shape[0] = b.shape(x)[0];
  shape[1] = floor_div(b.shape(x)[1], taps);
  const Value columns = b.transpose(b.reshape(x, {shape[0] * shape[1], taps, count}), {2, 1, 0});
  const Value zeros = b.splat(0.0, b.dtype(x), {places + 1, shape[0] * shape[1]});
  const Value sums =
      add_scatter_points(b, zeros, Values{b.reshape(windows, {count, taps})}, columns, ops::Combine::kAdd);
  return {b.reshape(b.transpose(b.slice(sums, 0, 0, places), {1, 0}), shape)};
}

}  // namespace

OpTable convolution_ops() {
  return {
      {"AveragePool", average_pool},
      {"CausalConvWithState", causal_convolution},
      {"Col2Im", columns_to_image},
      {"Conv", convolution},
      {"ConvTranspose", transposed_convolution},
      {"GlobalAveragePool", global_pool([](Expr x, const Call&) { return row_mean(x); })},
      {"GlobalLpPool", global_pool(lp_norm)},
      {"GlobalMaxPool", global_pool([](Expr x, const Call&) { return row_max(x); })},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace fusible::onnx
