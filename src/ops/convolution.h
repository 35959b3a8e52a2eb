// Convolutions and pools of [batch, channels, places...], over any number of axes of places.
// They work on channels that lie together, and the transposes between two of them cancel.
#pragma once

#include "ops/builder.h"

namespace fusible {

/// Each has a number for each axis of places.
struct Sliding {
  Shape strides, dilations;
  Dims before, after;
};

struct Convolution {
  /// [filters, channels / groups, taps...], or for a transposed one [channels, filters / groups, taps...].
  Value weights;
  std::optional<Value> bias;
  /// A transposed one removes its pads from the result, and a negative pad adds places there.
  Sliding sliding;
  int64_t groups = 1;
};

Value add_convolution(Builder& b, Value x, const Convolution& convolution);
Value add_transposed_convolution(Builder& b, Value x, const Convolution& convolution);

struct Pool {
  Shape sizes;
  Sliding sliding;
  /// Whether a last window may reach past the pad, as long as it starts before it.
  bool rounds_up = false;
};

Value add_max_pool(Builder& b, Value x, const Pool& pool);
/// For each window, the int64 of `labels`, which broadcast to `x`, at its first greatest element.
Value add_max_pool_labels(Builder& b, Value x, Value labels, const Pool& pool);
Value add_sum_pool(Builder& b, Value x, const Pool& pool);
Value add_average_pool(Builder& b, Value x, const Pool& pool, bool counts_pads);

/// [batch, windows..., taps, channels].
Value add_windows(Builder& b, Value x, const Shape& sizes, const Sliding& sliding, Scalar fill);

}  // namespace fusible
