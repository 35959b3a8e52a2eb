// Quantization. Every format is these ops; scales that follow from the data are ordinary reductions.
#pragma once

#include "ir/op.h"

namespace fusible::ops {

// Scales and zero points have the rank of the data. On each axis they have its size, or 1. With a `block` above 1, they
// have one element on `axis` for so many of the data's, and the last block may be short.

/// (x, scales, zero points if any) -> the code nearest to x / scale, with ties to even, plus the zero point.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  DType codes = DType::kI8;
  int64_t axis = 0, block = 1;
  /// Otherwise a float8 that is out of range becomes infinite, or NaN.
  bool saturates = true;
  void attributes(auto&& visit) {
    visit("codes", codes);
    visit("axis", axis);
    visit("block", block);
    visit("saturates", saturates);
  }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// (codes, scales, zero points if any) -> (code - zero point) * scale.
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  DType result = DType::kF32;
  int64_t axis = 0, block = 1;
  void attributes(auto&& visit) {
    visit("result", result);
    visit("axis", axis);
    visit("block", block);
  }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// The 4-bit elements that a uint8 vector holds, two to a byte, the first in the low bits.
struct Unpack {
  static constexpr std::string_view kName = "unpack";
  TensorType type;
  void attributes(auto&& visit) { visit("type", type); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// One element to a byte, from the operand of an Unpack.
Tensor unpack(const Tensor& bytes, DType dtype, const Shape& shape);

/// In float32, as the formats define it: scales such as 1 / 672 give ties there that double precision does not see.
inline double divide_by_scale(double x, double scale) { return static_cast<float>(x) / static_cast<float>(scale); }

/// The largest finite value of a float of 4 or 8 bits, other than E8M0.
double largest_code(DType dtype);
/// For a float8 that overflows to NaN unless it saturates, the largest magnitude that does not.
std::optional<double> last_before_nan(DType dtype);

}  // namespace fusible::ops
