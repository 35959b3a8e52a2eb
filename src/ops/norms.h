// Norms over [batch, channels, places...]. Statistics are float32, or float64 for a float64 input.
#pragma once

#include "ops/builder.h"

namespace fusible {

/// Gives each group of channels of each batch entry the mean 0 and the variance 1. With as many groups as channels, it
/// is an instance norm. The scale and the bias have a value for each channel, or for each group.
Value add_group_norm(Builder& b, Value x, const Dim& groups, std::optional<Value> scale, std::optional<Value> bias,
                     double epsilon);

/// x / (bias + alpha * the mean square of `size` neighbouring channels) ^ beta.
Value add_local_response_norm(Builder& b, Value x, int64_t size, double alpha, double beta, double bias);

}  // namespace fusible
