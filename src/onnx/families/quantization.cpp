// QuantizeLinear and DequantizeLinear, and TensorRT's ops that Model Optimizer writes beside them.
#include "ops/quantization.h"

#include <limits>

#include "onnx/call.h"
#include "ops/codes.h"

namespace fusible::onnx {
namespace {

using formulas::as_divisor;
using formulas::divide_by_scale;
using formulas::nvfp4_scale;

constexpr double kLargestE2M1 = 6, kLargestE4M3 = 448;
constexpr int64_t kFloat8 = 17;  // ONNX's number for E4M3.

// The inputs of a Quantize or a Dequantize, and where its blocks are.
struct Scaled {
  Values inputs;
  int64_t axis = 0, block = 1;
};

bool has_blocks(const Dims& data, const Dims& scales, int64_t axis, int64_t block) {
  for (int64_t k = 0; k < std::ssize(data) && data.size() == scales.size(); ++k) {
    const Dim wanted = k == axis ? ceil_div(data[k], block) : data[k];
    if (scales[k] != wanted && scales[k].is_constant() && wanted.is_constant()) return false;
  }
  return data.size() == scales.size();
}

int64_t find_blocked_axis(const Call& call, const TensorType& data, const Dims& scales, int64_t block) {
  const int64_t axis = normalize_axis(call.integer("axis", 1), data.rank());
  if (has_blocks(data.shape, scales, axis, block)) return axis;
  // Model Optimizer transposes INT4 weights and their scales, and leaves the axis as it was.
  const bool is_int4 =
      data.dtype == DType::kI4 || (is_float(data.dtype) && !is_code(data.dtype) && call.node.domain == "trt");
  if (is_int4 && data.rank() == 2 && has_blocks(data.shape, scales, 1 - axis, block)) {
    call.repair("blocks that lie along another axis than the node says");
    return 1 - axis;
  }
  Dims wanted = data.shape;
  wanted[axis] = ceil_div(wanted[axis], block);
  fail("blocks of {} along axis {} of {} need scales of the shape {}, but they have {}", block, axis,
       to_string(data.shape), to_string(wanted), to_string(scales));
}

// Gives the scales and the zero points the rank of the data.
Scaled read_scales(const Call& call, Value scales) {
  Builder& b = call.builder;
  Scaled scaled{{call.input(0), scales}};
  const TensorType& data = b.type(scaled.inputs[0]);
  const Dims given = b.shape(scales);
  Dims shape(data.rank(), 1);
  if (const int64_t block = call.integer("block_size", 0); block != 0) {
    require(block > 0, "the block size cannot be {}", block);
    scaled.block = block;
    scaled.axis = find_blocked_axis(call, data, given, block);
    shape = given;
  } else if (product(given) != 1) {
    require(given.size() == 1, "scales of the shape {} need a block_size", to_string(given));
    const int64_t axis = normalize_axis(call.integer("axis", 1), data.rank());
    b.require_size(given[0], data.shape[axis], fmt::format("the number of scales for axis {}", axis));
    shape[axis] = given[0];
  }
  scaled.inputs[1] = b.reshape(scales, shape);
  if (const auto zeros = call.optional_input(2)) {
    const bool is_one = product(b.shape(*zeros)) == 1;
    scaled.inputs.push_back(is_one ? b.broadcast_to(b.reshape(*zeros, {}), shape)
                                   : b.reshape(b.conform(*zeros, given, "the zero point"), shape));
  }
  return scaled;
}

std::optional<DType> output_dtype(const Call& call) {
  const int64_t type = call.integer("output_dtype", 0);
  return type != 0 ? std::optional(to_dtype(type)) : std::nullopt;
}

Lowering quantize_to(DType usual) {
  return [usual](const Call& call) -> Values {
    const auto [inputs, axis, block] = read_scales(call, call.input(1));
    const DType codes = output_dtype(call).value_or(inputs.size() > 2 ? call.builder.dtype(inputs[2]) : usual);
    return {call.builder.add(ops::Quantize{codes, axis, block, call.integer("saturate", 1) != 0}, inputs)};
  };
}

Values dequantize(const Call& call) {
  Builder& b = call.builder;
  auto [inputs, axis, block] = read_scales(call, call.input(1));
  DType usual = is_code(b.dtype(inputs[1])) ? DType::kF32 : b.dtype(inputs[1]);
  // Before Model Optimizer's rewrite, the node stands for both halves of a weight's trip through INT4.
  if (const DType dtype = b.dtype(inputs[0]);
      call.node.domain == "trt" && block > 1 && is_float(dtype) && !is_code(dtype)) {
    inputs[0] = b.add(ops::Quantize{DType::kI4, axis, block}, inputs);
    usual = dtype;
  }
  return {b.add(ops::Dequantize{output_dtype(call).value_or(usual), axis, block}, inputs)};
}

// A tensor whose scales follow from its blocks' largest magnitudes.
class Blocks {
 public:
  Blocks(const Call& call, int64_t usual_axis)
      : b_(call.builder),
        x_(call.input(0)),
        axis_(normalize_axis(call.integer("axis", usual_axis), b_.rank(x_))),
        block_(call.attribute<int64_t>("block_size")) {
    require(is_float(b_.dtype(x_)) && !is_code(b_.dtype(x_)), "cannot quantize {}", name_of(b_.dtype(x_)));
    const Dim size = b_.shape(x_)[axis_];
    require(block_ > 0 && (!size.is_constant() || size.value() % block_ == 0),
            "axis {} of {} does not divide into blocks of {}", axis_, to_string(b_.shape(x_)), block_);
  }

  Value peaks() const {
    Dims shape = b_.shape(x_);
    shape[axis_] = floor_div(shape[axis_], block_);
    shape.insert(shape.begin() + axis_ + 1, block_);
    return b_.reduce({b_.reshape(x_, shape)}, {axis_ + 1}, false,
                     [](auto in) { return row_max(abs(in[0].cast(DType::kF32))); });
  }
  Value quantize(Value scales, DType codes) const { return b_.add(ops::Quantize{codes, axis_, block_}, {x_, scales}); }
  Value dequantize(Value codes, Value scales, DType result) const {
    return b_.add(ops::Dequantize{result, axis_, block_}, {codes, scales});
  }

 private:
  Builder& b_;
  Value x_;
  int64_t axis_, block_;
};

// Activations are divided by the scale as it is stored.
Values nvfp4_quantize(const Call& call) {
  Builder& b = call.builder;
  require(call.integer("scale_type", kFloat8) == kFloat8, "the block scales must be float8_e4m3fn");
  require(product(b.shape(call.input(1))) == 1, "the global scale must be one number, but has the shape {}",
          to_string(b.shape(call.input(1))));
  const Value global = b.cast(b.reshape(call.input(1), {}), DType::kF32);
  const Blocks blocks(call, 1);
  const Value scales =
      b.map({blocks.peaks(), global}, [](auto in) { return nvfp4_scale(in[0], in[1]).cast(DType::kE4M3); });
  const Value divisors = b.map({scales, global}, [](auto in) { return as_divisor(in[0].widen() * in[1]); });
  return {blocks.quantize(divisors, DType::kE2M1), scales};
}

// What Model Optimizer's rewrite would make of a weight. It divides by the scale before that is rounded.
Values nvfp4_round_trip(const Call& call) {
  Builder& b = call.builder;
  const Blocks blocks(call, -1);
  const Value peaks = blocks.peaks();
  const Value global = b.reduce({peaks}, first_integers(b.rank(peaks)), true, [](auto in) {
    return divide_by_scale(divide_by_scale(row_max(in[0]), kLargestE2M1), kLargestE4M3);
  });
  const Value exact = b.map({peaks, global}, [](auto in) { return nvfp4_scale(in[0], in[1]); });
  const Value codes =
      blocks.quantize(b.map({exact, global}, [](auto in) { return as_divisor(in[0] * in[1]); }), DType::kE2M1);
  const Value scales = b.add(ops::Dequantize{}, {b.cast(exact, DType::kE4M3), global});
  return {b.cast(blocks.dequantize(codes, scales, DType::kF32), b.dtype(call.input(0)))};
}

Values mxfp8_quantize(const Call& call) {
  const Blocks blocks(call, -1);
  const Value scales =
      call.builder.map({blocks.peaks()}, [](auto in) { return (in[0] / kLargestE4M3).cast(DType::kE8M0); });
  return {blocks.quantize(scales, DType::kE4M3), scales};
}

Values mxfp8_dequantize(const Call& call) {
  Builder& b = call.builder;
  const DType result = output_dtype(call).value_or(DType::kF16);
  // Before the rewrite, a weight is still in full precision, and its scale means nothing.
  if (!is_code(b.dtype(call.input(0)))) {
    const Values quantized = mxfp8_quantize(call);
    return {Blocks(call, -1).dequantize(quantized[0], quantized[1], result)};
  }
  Value scales = call.input(1);
  if (b.dtype(scales) == DType::kU8) {
    scales = b.map({scales}, [](auto in) {
      const Expr exponent = in[0].cast(DType::kF64) - 127;
      const Expr power = pow(exponent.constant(2.0), exponent).cast(DType::kF32);
      return select(exponent > 127, std::numeric_limits<double>::quiet_NaN(), power).cast(DType::kE8M0);
    });
  }
  const auto [inputs, axis, block] = read_scales(call, scales);
  return {b.add(ops::Dequantize{result, axis, block}, inputs)};
}

}  // namespace

OpTable quantization_ops() {
  return {
      {"DequantizeLinear", dequantize},
      {"QuantizeLinear", quantize_to(DType::kU8)},
      {"TRT_FP4DynamicQuantize", nvfp4_quantize},
      {"TRT_FP4QDQ", nvfp4_round_trip},
      {"TRT_FP8DequantizeLinear", dequantize},
      {"TRT_FP8QuantizeLinear", quantize_to(DType::kE4M3)},
      {"TRT_INT4DequantizeLinear", dequantize},
      {"TRT_INT4QuantizeLinear", quantize_to(DType::kI4)},
      {"TRT_MXFP8DequantizeLinear", mxfp8_dequantize},
      {"TRT_MXFP8DynamicQuantize", mxfp8_quantize},
  };
}

}  // namespace fusible::onnx
