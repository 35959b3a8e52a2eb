// Fourier transforms, as products with their bases, and what goes with them.
#include <cmath>
#include <numbers>

#include "onnx/call.h"
#include "ops/convolution.h"

namespace fusible::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

struct Transform {
  Dim length;
  bool is_inverse = false, is_one_sided = false;
  std::optional<Value> window{};
};

// [..., samples, 1 or 2] -> [..., results, 1 or 2]. Samples beyond the length are ignored, and missing ones are zeros.
Value transform(Builder& b, Value x, const Transform& how) {
  // The basis grows with the square of the length.
  constexpr int64_t kLongest = 16384, kLongestInFloat64 = 32;
  b.require_size(max(how.length - kLongest, 0), 0, fmt::format("the length beyond the limit of {}", kLongest));
  const int last = b.rank(x) - 1;
  const auto [dtype, given] = b.type(x);
  require(is_float(dtype) && (given.back() == 1 || given.back() == 2), "cannot transform {}", b.type(x).to_string());
  const bool gives_reals = how.is_inverse && how.is_one_sided;
  const Dim half = floor_div(how.length, 2) + 1;
  const Dims basis{min(given[last - 1], gives_reals ? half : how.length), given.back(),
                   how.is_one_sided && !gives_reals ? half : how.length, gives_reals ? 1 : 2};
  Values terms{b.size(how.length), how.window ? b.reshape(*how.window, {basis[0], 1, 1, 1}) : b.scalar(1.0, dtype)};
  for (int axis = 0; axis < 4; ++axis) terms.push_back(b.positions_along(basis, axis));
  // Short transforms cost little in float64, and their bins that should be 0 then are, to float32's precision.
  const bool is_short = how.length.is_constant() && how.length.value() <= kLongestInFloat64;
  const DType wide = is_short || dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  const Value weights = b.map(terms, [&](auto in) {
    const Expr length = in[0];
    // In quarters of a sample, so that the parts of complex numbers are only further turns.
    const Expr phase = ((in[2] * in[4] * (how.is_inverse ? 4 : -4) + (in[3] - in[5]) * length) % (length * 4));
    const Expr is_zero = equal(abs(phase) % (length * 2), length);
    const Expr weight = select(is_zero, 0, cos(phase.cast(DType::kF64) / length.cast(DType::kF64) * (kTurn / 4))) *
                        in[1].cast(DType::kF64);
    const Expr twice = gives_reals ? select((in[2] > 0) & (in[2] * 2 < length), weight * 2, weight) : weight;
    return (how.is_inverse ? twice / length.cast(DType::kF64) : twice).cast(wide);
  });
  Dims shape(given.begin(), given.end() - 2);
  shape.push_back(basis[0] * basis[1]);
  const Value samples = b.reshape(b.slice(b.cast(x, wide), last - 1, 0, basis[0]), shape);
  const Value sums = b.matmul(samples, b.reshape(weights, {shape.back(), basis[2] * basis[3]}), wide);
  shape.back() = basis[2];
  shape.push_back(basis[3]);
  return b.reshape(b.cast(sums, dtype), shape);
}

Values dft(const Call& call) {
  constexpr int64_t kAxisAsInput = 20;
  Builder& b = call.builder;
  const Value x = call.input(0);
  const int64_t given = call.optional_input(2) ? call.static_number(2, "axis")
                                               : call.integer("axis", call.model.opset < kAxisAsInput ? 1 : -2);
  const int64_t axis = normalize_axis(given, b.rank(x));
  const int64_t last = b.rank(x) - 2;
  require(axis <= last, "the last axis holds the parts of complex numbers, and cannot be transformed");
  Transform how{b.shape(x)[axis], call.flag("inverse"), call.flag("onesided")};
  if (how.is_inverse && how.is_one_sided) how.length = (how.length - 1) * 2;
  if (call.optional_input(1)) how.length = call.size_number(1, "dft_length");
  return {b.move_axis(transform(b, b.move_axis(x, axis, last), how), last, axis)};
}

Values stft(const Call& call) {
  Builder& b = call.builder;
  const Value x = b.rank(call.input(0)) == 2 ? b.unsqueeze(call.input(0), 2) : call.input(0);
  require(b.rank(x) == 3, "the signal must have 3 axes, not {}", b.rank(x));
  const auto window = call.optional_input(2);
  const Dim length = call.optional_input(3) ? call.static_number(3, "frame_length")
                     : window               ? product(b.shape(*window))
                                            : b.shape(x)[1];
  require(length.is_constant(), "the length of a frame must be static");
  const Value frames = add_windows(b, b.move_axis(x, 2, 1), {length.value()},
                                   {{call.static_number(1, "frame_step")}, {1}, {0}, {0}}, 0.0);
  return {transform(b, frames, {length, false, call.integer("onesided", 1) != 0, window})};
}

// constant - first * cos(x) + second * cos(2 x) over one turn.
Values cosine_window(const Call& call, double constant, double first, double second = 0) {
  Builder& b = call.builder;
  const Dim size = call.size_number(0, "size");
  const Dim period = max(call.integer("periodic", 1) != 0 ? size : size - 1, 1);
  return {b.map({b.positions_along({size}, 0), b.size(period)}, [&](auto in) {
    const Expr angle = in[0].cast(DType::kF64) * kTurn / in[1].cast(DType::kF64);
    return (constant - cos(angle) * first + cos(angle * 2) * second).cast(to_dtype(call.integer("output_datatype", 1)));
  })};
}

Values hamming_window(const Call& call) {
  constexpr int64_t kHasCoefficients = 29;
  const bool is_old = call.model.opset < kHasCoefficients;
  return cosine_window(call, call.real("alpha", is_old ? 25.0 / 46 : 0.54),
                       call.real("beta", is_old ? 21.0 / 46 : 0.46));
}

// Triangles between whole bins that are evenly spaced on the mel scale.
Values mel_weights(const Call& call) {
  Builder& b = call.builder;
  const int64_t length = call.static_number(1, "dft_length");
  const Dims shape{length / 2 + 1, call.static_number(0, "num_mel_bins")};
  const auto rate = static_cast<double>(call.static_number(2, "sample_rate"));
  const auto mels = [&](std::size_t input) { return std::log1p(call.real_input(input, "edge").at(0) / 700); };
  const double step = (mels(4) - mels(3)) / static_cast<double>(shape[1].value() + 2);
  return {b.map({b.positions_along(shape, 0), b.positions_along(shape, 1)}, [&](auto in) {
    const auto corner = [&](int which) {
      return floor(expm1((in[1] + which).cast(DType::kF64) * step + mels(3)) *
                   (700 * static_cast<double>(length + 1) / rate));
    };
    const Expr bin = in[0].cast(DType::kF64);
    const Expr slope = select(bin < corner(1), (bin - corner(0)) / (corner(1) - corner(0)),
                              (corner(2) - bin) / (corner(2) - corner(1)));
    return select(equal(bin, corner(1)), 1, max(slope, 0)).cast(to_dtype(call.integer("output_datatype", 1)));
  })};
}

}  // namespace

OpTable signal_ops() {
  return {
      {"BlackmanWindow", [](const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
      {"DFT", dft},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](const Call& call) { return cosine_window(call, 0.5, 0.5); }},
      {"MelWeightMatrix", mel_weights},
      {"STFT", stft},
  };
}

}  // namespace fusible::onnx
