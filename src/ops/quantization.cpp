#include "ops/quantization.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fusible::ops {
namespace {

bool holds_codes(DType dtype) { return is_code(dtype) || (is_integer(dtype) && size_of(dtype) <= 4); }

void check_scales(Operands& in, DType codes, int64_t axis, int64_t block) {
  require(in.count() == 2 || in.count() == 3, "needs 2 or 3 inputs, got {}", in.count());
  require(holds_codes(codes), "{} is not a quantized type", name_of(codes));
  require(is_float(in[1].dtype), "the scales must be floats, not {}", name_of(in[1].dtype));
  require(in.count() == 2 || in[2].dtype == codes, "the zero points are {}, but the codes are {}",
          name_of(in.types.back().dtype), name_of(codes));
  require(block >= 1, "the block size cannot be {}", block);
  if (block > 1) in.require_axis(axis, in[0]);
  for (int i = 1; i < in.count(); ++i) {
    const char* what = i == 1 ? "scales" : "zero points";
    require(in[i].rank() == in[0].rank(), "the {} {} do not fit the data {}", what, in[i].to_string(),
            in[0].to_string());
    for (int k = 0; k < in[0].rank(); ++k) {
      const bool is_blocked = k == axis && block > 1;
      if (in[i].shape[k] == 1 && !is_blocked) continue;
      in.require_size({in[i].shape[k], is_blocked ? ceil_div(in[0].shape[k], block) : in[0].shape[k], false,
                       fmt::format("axis {} of the {}", k, what)});
    }
  }
}

// Writes `function(element, scale, zero point)` for each element.
void for_each_element(const Evaluation& e, int64_t axis, int64_t block, auto function) {
  const Shape& shape = e.inputs[0].shape;
  const auto find = [&](const Tensor& small, int64_t index) {
    int64_t position = 0;
    for (int64_t k = std::ssize(shape) - 1, stride = 1; k >= 0; index /= shape[k], stride *= small.shape[k--]) {
      if (small.shape[k] > 1) position += index % shape[k] / (k == axis ? block : 1) * stride;
    }
    return to_double(read_element(small, position));
  };
  for (int64_t i = 0, count = e.outputs[0].count(); i < count; ++i) {
    const double zero = e.inputs.size() > 2 ? find(e.inputs[2], i) : 0;
    write_element(e.outputs[0], i, function(to_double(read_element(e.inputs[0], i)), find(e.inputs[1], i), zero));
  }
}

}  // namespace

double largest_code(DType dtype) {
  return dtype == DType::kE2M1 ? 6 : dtype == DType::kE4M3 ? 448 : dtype == DType::kE4M3Fnuz ? 240 : 57344;
}

std::optional<double> last_before_nan(DType dtype) {
  // Half a step above the largest code. That tie rounds to even, which is down only for E4M3.
  if (dtype == DType::kE4M3) return 464;
  if (dtype == DType::kE4M3Fnuz) return std::nextafter(248.0F, 0.0F);
  if (dtype == DType::kE5M2Fnuz) return std::nextafter(61440.0F, 0.0F);
  return std::nullopt;
}

TensorType Quantize::infer(Operands& in) const {
  check_scales(in, codes, axis, block);
  require(codes != DType::kE8M0, "{} only holds scales", name_of(codes));
  require(!is_code(in[0].dtype), "the data is already quantized: it is {}", name_of(in[0].dtype));
  return {codes, in[0].shape};
}

void Quantize::evaluate(const Evaluation& e) const {
  for_each_element(e, axis, block, [&](double x, double scale, double zero) -> Scalar {
    const double quotient = divide_by_scale(x, scale);
    if (!is_float(codes)) return std::nearbyint(quotient) + zero;
    const double exact = zero == 0 ? quotient : quotient + zero;
    const double largest = largest_code(codes);
    if (saturates) return convert(std::clamp(exact, -largest, largest), DType::kF64, codes);
    const bool overflows = std::abs(exact) > last_before_nan(codes).value_or(std::numeric_limits<double>::infinity());
    return convert(overflows ? std::numeric_limits<double>::quiet_NaN() : exact, DType::kF64, codes);
  });
}

TensorType Dequantize::infer(Operands& in) const {
  require(in.count() > 0, "needs inputs");
  check_scales(in, in[0].dtype, axis, block);
  require(is_float(result) && !is_code(result), "cannot give {}", name_of(result));
  return {result, in[0].shape};
}

void Dequantize::evaluate(const Evaluation& e) const {
  for_each_element(e, axis, block, [](double code, double scale, double zero) { return (code - zero) * scale; });
}

TensorType Unpack::infer(Operands& in) const {
  in.require_count(1);
  require(is_4_bit(type.dtype) && is_static(type.shape) &&
              in[0] == TensorType{DType::kU8, {ceil_div(product(type.shape), 2)}},
          "{} does not hold {}", in[0].to_string(), type.to_string());
  return type;
}

void Unpack::evaluate(const Evaluation& e) const {
  convert_elements(unpack(e.inputs[0], type.dtype, e.outputs[0].shape), e.outputs[0]);
}

Tensor unpack(const Tensor& bytes, DType dtype, const Shape& shape) {
  Tensor codes = Tensor::allocate(dtype, shape);
  const int bits = bits_of(dtype);
  for (int64_t i = 0, count = codes.count(); i < count; ++i) {
    codes.as<std::uint8_t>()[i] = (bytes.as<std::uint8_t>()[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
  }
  return codes;
}

}  // namespace fusible::ops
