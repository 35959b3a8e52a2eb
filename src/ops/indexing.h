// Reading and writing by several indices, and the ops that follow the order of elements.
// Indices are signed integers. A negative one counts from the end, and one out of range is an error.
#pragma once

#include "ops/builder.h"
#include "ops/ordered.h"

namespace fusible {

/// x[i0, i1, ...], with a tensor of indices for each of the leading axes. Those broadcast to one shape.
Value add_gather_points(Builder& b, Value x, std::span<const Value> indices);
/// `x` with each of `updates` in turn combined into x[i0, i1, ...]. The updates broadcast to the shape of that.
Value add_scatter_points(Builder& b, Value x, std::span<const Value> indices, Value updates, ops::Combine combine);

/// The points that take their index on `axis` from `indices`, and all others from their own place in it.
std::vector<Value> points_along(Builder& b, Value indices, int64_t axis);

/// A cumulative sum, or the like.
Value add_accumulation(Builder& b, Value x, int64_t axis, ops::Combine combine);

/// The first `count` elements along an axis in sorted order, and their int64 positions. Equal ones keep their order.
std::vector<Value> add_sorted(Builder& b, Value x, int64_t axis, const Dim& count, bool descending);

/// The int64 positions of a bool vector's true elements. Their number depends on data.
Value add_true_positions(Builder& b, Value mask);

}  // namespace fusible
