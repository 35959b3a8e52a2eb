// Resampling, one axis at a time.
#pragma once

#include "ops/builder.h"

namespace fusible {

/// The names are those of ONNX's Resize.
struct Resampling {
  enum class Filter : std::uint8_t { kNearest, kLinear, kCubic };
  enum class Grid : std::uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kCrop,
    kShifted
  };
  enum class Rounding : std::uint8_t { kPreferFloor, kPreferCeil, kFloor, kCeil };

  Filter filter = Filter::kNearest;
  Grid grid = Grid::kHalfPixel;
  Rounding rounding = Rounding::kPreferFloor;
  double cubic_coefficient = -0.75;
  bool antialiases = false, excludes_outside = false;
  /// For kCrop: the value of places outside the input.
  double fill = 0;
};

struct ResizedAxis {
  int64_t axis = 0;
  Dim size;
  /// The ratio of the new size to the old, if it was given, and so need not be their quotient.
  std::optional<double> scale{};
  /// For kCrop: the part of the input, from 0 to 1.
  double start = 0, end = 1;
};

/// The whole part of `size * scale`, for a positive scale that was written as a float32.
Dim scaled_size(const Dim& size, double scale);

Value add_resize(Builder& b, Value x, std::span<const ResizedAxis> axes, const Resampling& resampling);

/// The weight of an element at this distance, for cubic interpolation.
Expr cubic_weight(Expr distance, double coefficient);

}  // namespace fusible
