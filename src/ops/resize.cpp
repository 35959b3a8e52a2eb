#include "ops/resize.h"

#include <algorithm>
#include <cmath>

namespace fusible {
namespace {

using Filter = Resampling::Filter;
using Grid = Resampling::Grid;

class AxisResizer {
 public:
  AxisResizer(Builder& builder, Value x, const ResizedAxis& axis, const Resampling& resampling)
      : b_(builder), x_(x), to_(axis), how_(resampling), old_(builder.shape(x)[axis.axis]) {
    const auto quotient = divide_exactly(to_.size * kFinest, old_);
    if (!to_.scale && quotient && quotient->is_constant()) to_.scale = static_cast<double>(quotient->value()) / kFinest;
  }

  Value resize() {
    if (to_.size == old_ && to_.scale.value_or(1) == 1 && how_.grid != Grid::kCrop) return x_;
    if (repeats_elements()) {
      Dims shape = b_.shape(x_);
      shape[to_.axis] = to_.size;
      return b_.reshape(b_.tile(b_.unsqueeze(x_, to_.axis + 1), to_.axis + 1, std::llround(to_.scale.value_or(1))),
                        shape);
    }
    const Value y = how_.filter == Filter::kNearest
                        ? pick(b_.map({places_}, [&](auto in) { return nearest(in[0]).cast(DType::kI64); }))
                        : interpolate();
    if (how_.grid != Grid::kCrop) return y;
    return b_.map({y, along_axis(places_), b_.cast(b_.size(old_ - 1), DType::kF32)},
                  [&](auto in) { return select((in[1] < 0) | (in[1] > in[2]), how_.fill, in[0]); });
  }

 private:
  static constexpr int kFinest = 256;

  bool repeats_elements() const {
    using enum Resampling::Rounding;
    const bool is_centred = how_.grid == Grid::kHalfPixel || how_.grid == Grid::kPytorchHalfPixel;
    const bool rounds_to_own =
        how_.grid == Grid::kAsymmetric ? how_.rounding == kFloor : is_centred && how_.rounding < kFloor;
    return how_.filter == Filter::kNearest && rounds_to_own && to_.scale && *to_.scale == std::floor(*to_.scale) &&
           to_.size == old_ * std::llround(*to_.scale);
  }

  // Where in the input each element of the result lies. ONNX Runtime does this in float32 too, which decides ties.
  Value find_places() {
    std::vector inputs{b_.positions_along({to_.size}, 0), b_.size(old_), b_.size(to_.size)};
    for (Value& input : inputs) input = b_.cast(input, DType::kF32);
    // Each quotient is a node of its own, so that it is rounded also where the builder folds it.
    const auto divide = [&](Value a, Value b, double shift) {
      return b_.map({a, b}, [&](auto in) { return (in[0] + shift) / in[1]; });
    };
    inputs.push_back(to_.scale ? b_.scalar(*to_.scale, DType::kF32) : divide(inputs[2], inputs[1], 0));
    inputs.push_back(divide(inputs[0], inputs[3], how_.grid == Grid::kAsymmetric ? 0 : 0.5));
    return b_.map(inputs, [&](auto in) {
      const Expr scale = in[3];
      const Expr centred = in[4] - 0.5;
      const Expr stretched = in[0] * (to_.end - to_.start) * (in[1] - 1) / (in[2] - 1) + (in[1] - 1) * to_.start;
      // clang-format off
      switch (how_.grid) {
        case Grid::kHalfPixelSymmetric: return centred + in[1] * 0.5 * (1 - in[2] / (in[1] * scale));
        case Grid::kPytorchHalfPixel: return select(in[2] > 1, centred, 0);
        case Grid::kAlignCorners: return select(in[2] > 1, stretched, 0);
        case Grid::kAsymmetric: case Grid::kShifted: return in[4];
        case Grid::kCrop: return select(in[2] > 1, stretched, (in[1] - 1) * ((to_.start + to_.end) / 2));
        default: return centred;
      }
      // clang-format on
    });
  }

  Expr nearest(Expr place) const {
    using enum Resampling::Rounding;
    if (how_.rounding == kPreferFloor) return ceil(place - 0.5);
    return how_.rounding == kCeil ? ceil(place) : floor(how_.rounding == kFloor ? place : place + 0.5);
  }

  // The elements at int64 places, which may lie outside.
  Value pick(Value places) {
    const Value indices = b_.map({places, b_.size(old_ - 1)}, [](auto in) { return clamp(in[0], 0, in[1]); });
    return b_.gather(x_, indices, to_.axis);
  }

  Value along_axis(Value values) {
    Dims shape = b_.shape(values);
    shape.resize(shape.size() + b_.rank(x_) - to_.axis - 1, 1);
    return b_.reshape(values, shape);
  }

  Value interpolate() {
    require(!how_.antialiases || to_.scale || is_static(Dims{old_, to_.size}),
            "antialiasing needs a scale that does not depend on a dynamic size");
    const auto quotient = [&] { return static_cast<double>(to_.size.value()) / static_cast<double>(old_.value()); };
    const double narrowing = how_.antialiases ? std::min(to_.scale ? *to_.scale : quotient(), 1.0) : 1;
    require(narrowing > 1e-9, "antialiasing needs a scale above 1e-9, not {}", narrowing);
    const auto half = static_cast<int64_t>(std::ceil((how_.filter == Filter::kCubic ? 2 : 1) / narrowing));

    // These are [taps, places].
    const Value taps = b_.map({places_, b_.positions_along({2 * half, 1}, 0), b_.size(1 - half)},
                              [&](auto in) { return floor(in[0]).cast(DType::kI64) + in[1] + in[2]; });
    Value weights = b_.map({taps, places_, b_.size(old_)}, [&](auto in) {
      const Expr distance = abs(in[0].cast(DType::kF32) - in[1]) * narrowing;
      const Expr weight =
          how_.filter == Filter::kCubic ? cubic_weight(distance, how_.cubic_coefficient) : max(1 - distance, 0);
      return how_.excludes_outside ? select((in[0] < 0) | (in[0] >= in[2]), 0, weight) : weight;
    });
    if (how_.antialiases || how_.excludes_outside) {
      weights = b_.map_rows({weights}, {0}, [](auto in) { return in[0] / row_sum(in[0]); });
    }
    const auto term = [](auto in) { return in[0].widen() * in[1].cast(in[0].widen().dtype()); };
    if (half > 2) {
      return b_.reduce({pick(taps), along_axis(weights)}, {to_.axis}, false,
                       [&](auto in) { return row_sum(term(in)).cast(in[0].dtype()); });
    }
    std::vector<Value> inputs;
    const Value picked = pick(taps);
    for (int64_t tap = 0; tap < 2 * half; ++tap) {
      inputs.insert(inputs.end(), {b_.slice(picked, to_.axis, tap, 1), along_axis(b_.slice(weights, 0, tap, 1))});
    }
    const Value sums = b_.map(inputs, [&](auto in) {
      Expr total = term(in);
      for (std::size_t i = 2; i < in.size(); i += 2) total = total + term(in.subspan(i));
      return total.cast(in[0].dtype());
    });
    return b_.squeeze(sums, to_.axis);
  }

  Builder& b_;
  Value x_;
  ResizedAxis to_;
  const Resampling& how_;
  Dim old_;
  Value places_ = find_places();
};

}  // namespace

// A scale such as 1 / 300 stands for that fraction, which keeps a formula of sizes simple.
Dim scaled_size(const Dim& size, double scale) {
  constexpr int64_t kLargestDenominator = 4096;
  require(scale > 0 && scale < 0x1p30, "a scale must be positive, not {}", scale);
  if (size.is_constant()) return static_cast<int64_t>(static_cast<float>(scale) * static_cast<float>(size.value()));
  for (int64_t denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const double numerator = std::round(scale * static_cast<double>(denominator));
    if (static_cast<float>(numerator / static_cast<double>(denominator)) == static_cast<float>(scale)) {
      return floor_div(size * static_cast<int64_t>(numerator), denominator);
    }
  }
  return floor_div(size * std::llround(scale * 0x1p30), int64_t{1} << 30);
}

Value add_resize(Builder& b, Value x, std::span<const ResizedAxis> axes, const Resampling& resampling) {
  const DType dtype = b.dtype(x);
  const bool rounds = !is_float(dtype) && resampling.filter != Filter::kNearest;
  if (rounds) x = b.cast(x, DType::kF32);
  // Convolutions have their channels last, and whole rows of them are then picked.
  constexpr int64_t kManyChannels = 8;
  const int64_t last = b.rank(x) - 1;
  const Dim channels = last >= 2 ? b.shape(x)[1] : 0;
  const auto keeps_channels = [&](const ResizedAxis& axis) { return axis.axis != 1 || axis.size == channels; };
  const auto changes_last = [&](const ResizedAxis& axis) { return axis.axis == last && axis.size != b.shape(x)[last]; };
  const bool turns = channels.is_constant() && channels.value() >= kManyChannels &&
                     std::ranges::all_of(axes, keeps_channels) && std::ranges::any_of(axes, changes_last);
  if (turns) x = b.move_axis(x, 1, last);
  for (ResizedAxis axis : axes) {
    if (turns && axis.axis > 0) axis.axis = axis.axis == 1 ? last : axis.axis - 1;
    x = AxisResizer(b, x, axis, resampling).resize();
  }
  if (turns) x = b.move_axis(x, last, 1);
  if (rounds && resampling.antialiases) x = b.map({x}, [](auto in) { return round(in[0]); });
  return b.cast(x, dtype);
}

Expr cubic_weight(Expr distance, double coefficient) {
  const Expr near = (distance * (coefficient + 2) - (coefficient + 3)) * distance * distance + 1;
  const Expr far = (((distance - 5) * distance + 8) * distance - 4) * coefficient;
  return select(distance <= 1, near, select(distance < 2, far, 0));
}

}  // namespace fusible
