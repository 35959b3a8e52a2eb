#include "ops/convolution.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/padding.h"
#include "ops/windows.h"

namespace fusible {
namespace {

// Up to here each tap is a load of one elementwise program. Beyond it, a window is a row to reduce.
constexpr int64_t kMostUnrolledTaps = 49;
// Fewer channels or filters than this give a product nothing to do.
constexpr int64_t kFewChannels = 8;

constexpr double kLowest = -std::numeric_limits<double>::infinity();

Dims around(Dims middle, const Dim& first, const Dim& last) {
  middle.insert(middle.begin(), first);
  middle.push_back(last);
  return middle;
}

Value channels_first(Builder& b, Value x) { return b.move_axis(x, b.rank(x) - 1, 1); }

void check_sliding(const Builder& b, Value x, const Shape& sizes, const Sliding& sliding) {
  require(b.rank(x) >= 3, "the input needs a batch, channels and places, but is {}", b.type(x).to_string());
  const std::size_t axes = b.rank(x) - 2;
  for (const Shape* numbers : {&sizes, &sliding.strides, &sliding.dilations}) {
    require(numbers->size() == axes && std::ranges::min(*numbers) > 0,
            "a window's sizes, strides and dilations must be {} positive numbers each, not {}", axes,
            to_string(*numbers));
  }
  require(sliding.before.size() == axes && sliding.after.size() == axes, "needs {} pads", 2 * axes);
}

// Sums each window's taps, times the weights [taps, channels] if there are any, or else takes the greatest.
// The result is [batch, windows..., channels], and 16-bit floats are widened.
Value fold_taps(Builder& b, Value windows, Opcode opcode, std::optional<Value> weights = {}) {
  const int axis = b.rank(windows) - 2;
  const int64_t taps = b.shape(windows)[axis].value();
  const std::size_t step = weights ? 2 : 1;
  const auto term = [&](auto in) { return weights ? in[0].widen() * in[1].widen() : in[0].widen(); };
  std::vector inputs{windows, weights.value_or(windows)};
  if (taps > kMostUnrolledTaps) {
    inputs.resize(step);
    return b.reduce(inputs, {axis}, false,
                    [&](auto in) { return opcode == Opcode::kAdd ? row_sum(term(in)) : row_max(term(in)); });
  }
  inputs.clear();
  for (int64_t tap = 0; tap < taps; ++tap) {
    inputs.push_back(b.slice(windows, axis, tap, 1));
    if (weights) inputs.push_back(b.slice(*weights, 0, tap, 1));
  }
  const Value folded = b.map(inputs, [&](auto in) {
    Expr total = term(in);
    for (std::size_t i = step; i < in.size(); i += step) total = Expr::apply(opcode, {total, term(in.subspan(i))});
    return total;
  });
  return b.squeeze(folded, axis);
}

Shape taps_of(const Builder& b, Value x, const Convolution& convolution) {
  const TensorType& weights = b.type(convolution.weights);
  require(weights.rank() == b.rank(x) && weights.rank() >= 3 && weights.dtype == b.dtype(x) && is_float(weights.dtype),
          "cannot convolve {} with {}", b.type(x).to_string(), weights.to_string());
  require(is_static(weights.shape), "the weights must have a static shape, not {}", to_string(weights.shape));
  require(convolution.groups > 0 && weights.shape[0].value() % convolution.groups == 0,
          "cannot divide weights of the shape {} into {} groups", to_string(weights.shape), convolution.groups);
  Shape taps = evaluate(std::span(weights.shape).subspan(2), {});
  check_sliding(b, x, taps, convolution.sliding);
  return taps;
}

// The sums, as [batch, windows..., filters].
Value convolve(Builder& b, Value x, const Convolution& convolution) {
  const Shape sizes = taps_of(b, x, convolution);
  const int64_t groups = convolution.groups;
  const int64_t taps = element_count(sizes);
  const int64_t filters = b.shape(convolution.weights)[0].value();
  const int64_t channels = b.shape(convolution.weights)[1].value();
  Dims shape = b.shape(x);
  shape[1] = channels * groups;
  Value windows = add_windows(b, b.conform(x, shape, "the input"), sizes, convolution.sliding, 0.0);
  const int64_t tap_axis = b.rank(windows) - 2;
  const auto reshape_rows = [&, rows = Dims(b.shape(windows).begin(), b.shape(windows).end() - 2)](Value value,
                                                                                                   Dims tail) {
    tail.insert(tail.begin(), rows.begin(), rows.end());
    return b.reshape(value, tail);
  };
  Value weights = b.reshape(convolution.weights, {filters, channels, taps});

  if (groups > 1 && channels == 1 && filters < kFewChannels * groups) {
    if (filters > groups) {
      windows =
          reshape_rows(b.tile(b.unsqueeze(windows, tap_axis + 2), tap_axis + 2, filters / groups), {taps, filters});
    }
    return fold_taps(b, windows, Opcode::kAdd, b.transpose(b.reshape(weights, {filters, taps}), {1, 0}));
  }
  const DType sums = is_half(b.dtype(x)) ? DType::kF32 : b.dtype(x);
  if (groups == 1) {
    // An image's patches are read as they lie.
    const Dims none(sizes.size());
    if (channels < kFewChannels && convolution.sliding.strides == sizes && convolution.sliding.before == none &&
        convolution.sliding.after == none) {
      windows = b.move_axis(windows, tap_axis, tap_axis + 1);
    } else {
      weights = b.transpose(weights, {0, 2, 1});
    }
    return b.matmul(reshape_rows(windows, {taps * channels}),
                    b.transpose(b.reshape(weights, {filters, taps * channels}), {1, 0}), sums);
  }
  const Dim rows = product(std::span(b.shape(windows)).first(tap_axis));
  windows = b.transpose(b.reshape(windows, {rows, taps, groups, channels}), {2, 0, 1, 3});
  weights = b.reshape(b.transpose(weights, {0, 2, 1}), {groups, filters / groups, taps * channels});
  const Value products =
      b.matmul(b.reshape(windows, {groups, rows, taps * channels}), b.transpose(weights, {0, 2, 1}), sums);
  return reshape_rows(b.transpose(products, {1, 0, 2}), {filters});
}

Value add_bias(Builder& b, Value sums, std::optional<Value> bias, DType dtype) {
  if (!bias) return b.cast(sums, dtype);
  return b.map({sums, b.conform(*bias, {b.shape(sums).back()}, "the bias")},
               [&](auto in) { return (in[0] + in[1].widen()).cast(dtype); });
}

// Puts `gap` zeros after each element of an axis.
Value spread(Builder& b, Value x, int64_t axis, int64_t gap) {
  Dims shape = b.shape(x);
  Dims after(shape.size() + 1);
  after[axis + 1] = gap;
  shape[axis] = shape[axis] * (gap + 1);
  const Value fill = b.scalar(0.0, b.dtype(x));
  return b.reshape(add_constant_padding(b, b.unsqueeze(x, axis + 1), Dims(after.size()), after, fill), shape);
}

// The pads, with what a last window that rounds up needs beyond them.
Sliding extend(const Builder& b, Value x, const Pool& pool) {
  check_sliding(b, x, pool.sizes, pool.sliding);
  Sliding sliding = pool.sliding;
  const ops::Windows windows{pool.sizes, sliding.strides, sliding.dilations};
  for (std::size_t i = 0; pool.rounds_up && i < pool.sizes.size(); ++i) {
    const Dim stride = sliding.strides[i];
    const Dim end = sliding.before[i] + b.shape(x)[i + 2];
    const Dim count = min(ceil_div(end + sliding.after[i] - windows.reach(i), stride) + 1, ceil_div(end, stride));
    sliding.after[i] = max((count - 1) * stride + windows.reach(i) - end, 0);
  }
  return sliding;
}

Value pool_windows(Builder& b, Value x, const Pool& pool, Scalar fill) {
  return add_windows(b, x, pool.sizes, extend(b, x, pool), fill);
}

// As `fold_taps`. Large windows that overlap, or that pads fill up, are folded one axis at a time.
Value fold_windows(Builder& b, Value x, const Shape& window, const Sliding& whole, Opcode opcode) {
  const double fill = opcode == Opcode::kMax ? kLowest : 0;
  const std::size_t axes = window.size();
  if (element_count(window) <= kMostUnrolledTaps || (window == whole.strides && whole.after == Dims(axes)))
    return fold_taps(b, add_windows(b, x, window, whole, fill), opcode);
  Value folded = x;
  for (std::size_t i = 0; i < axes; ++i) {
    Shape sizes(axes, 1);
    Sliding sliding{sizes, whole.dilations, Dims(axes), Dims(axes)};
    sizes[i] = window[i];
    sliding.strides[i] = whole.strides[i];
    sliding.before[i] = whole.before[i];
    sliding.after[i] = whole.after[i];
    // One window that reaches past the image needs no taps there.
    const Dim end = whole.before[i] + b.shape(x)[i + 2];
    if (end.is_constant() && 0 < end.value() && end.value() < sizes[i] && end + whole.after[i] == sizes[i] &&
        whole.dilations[i] == 1) {
      sizes[i] = end.value();
      sliding.after[i] = 0;
    }
    folded = fold_taps(b, add_windows(b, i == 0 ? x : channels_first(b, folded), sizes, sliding, fill), opcode);
  }
  return folded;
}

Value fold_windows(Builder& b, Value x, const Pool& pool, Opcode opcode) {
  return fold_windows(b, x, pool.sizes, extend(b, x, pool), opcode);
}

}  // namespace

Value add_windows(Builder& b, Value x, const Shape& sizes, const Sliding& sliding, Scalar fill) {
  check_sliding(b, x, sizes, sliding);
  x = add_constant_padding(b, b.move_axis(x, 1, b.rank(x) - 1), around(sliding.before, 0, 0),
                           around(sliding.after, 0, 0), b.scalar(fill, b.dtype(x)));
  const auto are_ones = [](const Shape& numbers) { return std::ranges::max(numbers) == 1; };
  if (are_ones(sizes) && are_ones(sliding.strides)) return b.unsqueeze(x, b.rank(x) - 1);
  return b.add(ops::Windows{sizes, sliding.strides, sliding.dilations}, {x});
}

Value add_convolution(Builder& b, Value x, const Convolution& convolution) {
  return channels_first(b, add_bias(b, convolve(b, x, convolution), convolution.bias, b.dtype(x)));
}

// Each of the `stride` phases of the result is a plain convolution with some of the taps, in reverse. So no zeros are
// put between the input's elements.
Value add_transposed_convolution(Builder& b, Value x, const Convolution& convolution) {
  const Shape taps = taps_of(b, x, convolution);
  const auto& [strides, dilations, before, after] = convolution.sliding;
  const int64_t axes = std::ssize(taps);
  const int64_t groups = convolution.groups;
  const Dim channels = b.shape(convolution.weights)[0].value() / groups;
  const Dim filters = b.shape(convolution.weights)[1];

  Convolution plain{convolution.weights, {}, {Shape(axes, 1), dilations}, groups};
  Dims split{groups, channels, filters};
  Dims sizes;
  for (int64_t i = 0; i < axes; ++i) {
    const int64_t reach = (taps[i] - 1) * dilations[i] + 1;
    if (strides[i] > 1) {
      plain.weights = spread(b, plain.weights, i + 2, std::exchange(plain.sliding.dilations[i], 1) - 1);
      Dims more(axes + 2);
      more[i + 2] = round_up(reach, strides[i]) - b.shape(plain.weights)[i + 2];
      plain.weights = add_constant_padding(b, plain.weights, Dims(axes + 2), more, b.scalar(0.0, b.dtype(x)));
    }
    split.insert(split.end(), {b.shape(plain.weights)[i + 2].value() / strides[i], strides[i]});
    // Only the windows that hold a wanted place are computed.
    const Dim places = b.shape(x)[i + 2];
    const Dim end = (places - 1) * strides[i] + reach - after[i];
    sizes.push_back(end - before[i]);
    plain.sliding.before.push_back((split.end()[-2] - 1) * plain.sliding.dilations[i] -
                                   floor_div(before[i], strides[i]));
    plain.sliding.after.push_back(ceil_div(end, strides[i]) - places);
  }

  // The new filters are [groups, phases..., filters].
  plain.weights = b.reshape(plain.weights, split);
  Shape order{0};
  Dims phases{groups};
  for (int64_t i = 0; i < axes; ++i) {
    order.push_back(4 + 2 * i);
    phases.emplace_back(strides[i]);
  }
  order.insert(order.end(), {2, 1});
  phases.push_back(filters);
  Dims shape{product(phases), channels};
  for (int64_t i = 0; i < axes; ++i) {
    plain.weights = b.reverse(plain.weights, 3 + 2 * i);
    order.push_back(3 + 2 * i);
    shape.push_back(split[3 + 2 * i]);
  }
  plain.weights = b.reshape(b.transpose(plain.weights, order), shape);
  std::optional<Value> bias = convolution.bias;
  if (bias) {
    bias = b.reshape(b.conform(*bias, {groups * filters}, "the bias"), around(Dims(axes, 1), groups, filters));
    bias = b.reshape(b.broadcast_to(*bias, phases), {product(phases)});
  }
  Value y = add_bias(b, convolve(b, x, plain), bias, b.dtype(x));

  Dims parts(b.shape(y).begin(), b.shape(y).end() - 1);
  parts.insert(parts.end(), phases.begin(), phases.end());
  Dims merged;
  order = {0};
  for (int64_t i = 0; i < axes; ++i) {
    order.insert(order.end(), {1 + i, axes + 2 + i});
    merged.push_back(parts[1 + i] * strides[i]);
  }
  order.insert(order.end(), {axes + 1, 2 * axes + 2});
  y = b.reshape(b.transpose(b.reshape(y, parts), order), around(merged, parts[0], groups * filters));
  for (int64_t i = 0; i < axes; ++i) {
    y = b.slice(y, i + 1, before[i] - floor_div(before[i], strides[i]) * strides[i], sizes[i]);
  }
  return channels_first(b, y);
}

Value add_max_pool(Builder& b, Value x, const Pool& pool) {
  return channels_first(b, b.cast(fold_windows(b, x, pool, Opcode::kMax), b.dtype(x)));
}

Value add_max_pool_labels(Builder& b, Value x, Value labels, const Pool& pool) {
  const Value windows = pool_windows(b, x, pool, kLowest);
  const int axis = b.rank(windows) - 2;
  const std::vector inputs{windows, pool_windows(b, b.broadcast_to(labels, b.shape(x)), pool, -1.0),
                           b.positions_along(b.shape(windows), axis)};
  return channels_first(b, b.reduce(inputs, {axis}, false, [](auto in) {
    const Expr is_peak = (equal(in[0], row_max(in[0])) | ~equal(in[0], in[0])) & (in[1] >= 0);
    const Expr earliness = select(is_peak, -in[2], std::numeric_limits<int>::min());
    return row_max(select(equal(earliness, row_max(earliness)), in[1], -1));
  }));
}

Value add_sum_pool(Builder& b, Value x, const Pool& pool) {
  return channels_first(b, b.cast(fold_windows(b, x, pool, Opcode::kAdd), b.dtype(x)));
}

Value add_average_pool(Builder& b, Value x, const Pool& pool, bool counts_pads) {
  require(is_float(b.dtype(x)), "does not take {}", name_of(b.dtype(x)));
  const Value sums = fold_windows(b, x, pool, Opcode::kAdd);
  Sliding uncounted = extend(b, x, pool);
  Dims counted{1, 1};
  for (std::size_t i = 0; i < pool.sizes.size(); ++i) {
    counted.push_back(b.shape(x)[i + 2]);
    if (!counts_pads) continue;
    counted.back() = counted.back() + std::exchange(uncounted.before[i], 0) + pool.sliding.after[i];
    uncounted.after[i] = uncounted.after[i] - pool.sliding.after[i];
  }
  const Dims none(pool.sizes.size());
  const Value counts = uncounted.before == none && uncounted.after == none
                           ? b.scalar(element_count(pool.sizes), b.dtype(sums))
                           : fold_windows(b, b.splat(1.0, b.dtype(sums), counted), pool.sizes, uncounted, Opcode::kAdd);
  return channels_first(b, b.map({sums, counts}, [&](auto in) { return (in[0] / in[1]).cast(b.dtype(x)); }));
}

}  // namespace fusible
