// What convolutions and pools are made of, beside products and maps.
#pragma once

#include "ir/op.h"
#include "ir/view.h"

namespace fusible::ops {

/// Surrounds input 0 with the scalar in input 1. It has an amount for each axis, and none is negative.
struct Pad {
  static constexpr std::string_view kName = "pad";
  Dims before, after;
  void attributes(auto&& visit) {
    visit("before", before);
    visit("after", after);
  }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// [batch, places..., channels] -> [batch, windows..., taps, channels], for all windows that fit. It is a view.
/// A window's taps are in row-major order.
struct Windows {
  static constexpr std::string_view kName = "windows";
  Shape sizes, strides, dilations;
  void attributes(auto&& visit) {
    visit("sizes", sizes);
    visit("strides", strides);
    visit("dilations", dilations);
  }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;

  /// From a window's first tap to its last, both included.
  int64_t reach(std::size_t axis) const { return checked_multiply(sizes[axis] - 1, dilations[axis]) + 1; }
  Dim count(std::size_t axis, const Dim& places) const { return floor_div(places - reach(axis), strides[axis]) + 1; }
  /// Nothing where an axis of places has several strides.
  std::optional<View> over(const View& input) const;
};

}  // namespace fusible::ops
