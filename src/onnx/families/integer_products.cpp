// Products of quantized operands, as single ops. They are spelled out with QuantizeLinear and DequantizeLinear.
#include "onnx/call.h"
#include "ops/codes.h"
#include "ops/formulas.h"
#include "ops/quantization.h"

namespace fusible::onnx {
namespace {

// Scales and zero points have one value, or one for each place on `axis`, or they have all of the codes' axes.
Value along(Builder& b, Value parameter, Value codes, int64_t axis) {
  Dims shape = b.shape(parameter);
  if (shape.size() <= 1) {
    shape.assign(b.rank(codes), 1);
    if (!shape.empty())
      shape[normalize_axis(std::max<int64_t>(axis, -b.rank(codes)), b.rank(codes))] = product(b.shape(parameter));
  }
  return b.reshape(parameter, shape);
}

Value dequantize(Builder& b, Value codes, Value scales, std::optional<Value> zeros, int64_t axis) {
  Values inputs{codes, along(b, scales, codes, axis)};
  if (zeros) inputs.push_back(along(b, *zeros, codes, axis));
  const Dims shape = broadcast_shapes(b.shape(inputs[1]), b.shape(inputs.back() == inputs[1] ? inputs[1] : inputs[2]));
  for (Value& parameter : std::span(inputs).subspan(1)) parameter = b.broadcast_to(parameter, shape);
  return b.add(ops::Dequantize{}, inputs);
}

// float16 holds the differences of 8-bit codes exactly, and float32 their sums up to 2^24.
Value centre(const Call& call, std::size_t input, int64_t axis, DType dtype) {
  Builder& b = call.builder;
  const Value codes = call.input(input);
  require(is_integer(b.dtype(codes)) && size_of(b.dtype(codes)) == 1, "takes 8-bit integers, not {}",
          name_of(b.dtype(codes)));
  const auto zeros = call.optional_input(input + 2);
  if (!zeros) return b.cast(codes, dtype);
  return b.map({codes, along(b, *zeros, codes, axis)},
               [&](auto in) { return (in[0].cast(DType::kF32) - in[1].cast(DType::kF32)).cast(dtype); });
}

Values matmul_integer(const Call& call) {
  Builder& b = call.builder;
  return {
      b.cast(b.matmul(centre(call, 0, -2, DType::kF16), centre(call, 1, -1, DType::kF16), DType::kF32), DType::kI32)};
}

Values convolve_integer(const Call& call) {
  const Value sums =
      call.apply("Conv", {centre(call, 0, 1, DType::kF32), centre(call, 1, 0, DType::kF32)}, call.node.attributes)[0];
  return {call.builder.cast(sums, DType::kI32)};
}

// The operands of QLinearMatMul and QLinearConv, each of which comes with its scales and zero points.
Value operand(const Call& call, std::size_t first, int64_t axis) {
  return dequantize(call.builder, call.input(first), call.input(first + 1), call.input(first + 2), axis);
}

Values quantize_result(const Call& call, Value result) {
  return call.apply("QuantizeLinear", {result, call.builder.cast(call.input(6), DType::kF32), call.input(7)});
}

Values quantized_matmul(const Call& call) {
  return quantize_result(call, call.builder.matmul(operand(call, 0, -2), operand(call, 3, -1), DType::kF32));
}

Values quantized_convolution(const Call& call) {
  Builder& b = call.builder;
  std::optional<Value> bias = call.optional_input(8);
  if (bias)
    bias =
        b.map({*bias, call.input(1), call.input(4)}, [](auto in) { return in[0].cast(DType::kF32) * in[1] * in[2]; });
  return quantize_result(call,
                         call.apply("Conv", {operand(call, 0, 1), operand(call, 3, 0), bias}, call.node.attributes)[0]);
}

// The range of uint8 covers the input's and 0.
Values dynamic_quantize(const Call& call) {
  Builder& b = call.builder;
  Value x = call.input(0);
  // Rows first, since one block would take long over all elements.
  const auto peak = [&](double sign) {
    Value peaks = b.map({x}, [&](auto in) { return max(in[0] * sign, 0); });
    if (b.rank(x) > 1) peaks = b.reduce({peaks}, {b.rank(x) - 1}, false, [](auto in) { return row_max(in[0]); });
    return b.reduce({peaks}, first_integers(b.rank(peaks)), false, [](auto in) { return max(row_max(in[0]), 0); });
  };
  const Value below = peak(-1);
  const Value scale = b.map({peak(1), below}, [](auto in) {
    return select(equal(in[0] + in[1], 0), 1, formulas::divide_by_scale(in[0] + in[1], 255));
  });
  const Value zero =
      b.map({below, scale}, [](auto in) { return round(formulas::divide_by_scale(in[0], in[1])).cast(DType::kU8); });
  return {call.apply("QuantizeLinear", {x, scale, zero})[0], scale, zero};
}

Value add_bias(Builder& b, Value sums, std::optional<Value> bias) {
  return bias ? b.map({sums, *bias}, [](auto in) { return in[0] + in[1]; }) : sums;
}

Values matmul_to_float(const Call& call) {
  Builder& b = call.builder;
  const Value sums =
      call.apply("MatMulInteger", {call.input(0), call.input(1), call.optional_input(4), call.optional_input(5)})[0];
  const Value scaled = b.map({sums, call.input(2), call.input(3)}, [](auto in) {
    return (in[0].cast(DType::kF32) * (in[1].widen() * in[2].widen())).cast(in[1].dtype());
  });
  return {add_bias(b, scaled, call.optional_input(6))};
}

Values dynamic_matmul(const Call& call) {
  const Values a = call.apply("DynamicQuantizeLinear", {call.input(0)});
  return call.apply("com.microsoft.MatMulIntegerToFloat",
                    {a[0], call.input(1), a[1], call.input(2), a[2], call.optional_input(3), call.optional_input(4)});
}

// Only the weights are quantized, which is closer to the model that it was made from.
Values dynamic_lstm(const Call& call) {
  Builder& b = call.builder;
  std::vector<std::optional<Value>> inputs;
  for (std::size_t i = 0; i < 8; ++i) inputs.push_back(call.optional_input(i));
  for (std::size_t i = 1; i <= 2; ++i) {
    require(b.rank(call.input(i)) == 3, "the weights must have 3 axes");
    const auto parameter = [&](Value x) {
      return b.reshape(x, {b.shape(call.input(i))[0], 1, b.rank(x) == 2 ? b.shape(x)[1] : 1});
    };
    inputs[i] = b.transpose(
        dequantize(b, call.input(i), parameter(call.input(6 + 2 * i)), parameter(call.input(7 + 2 * i)), 0), {0, 2, 1});
  }
  return call.apply("LSTM", inputs, call.node.attributes);
}

// [rows, columns] of codes, from bytes in which each row starts anew.
Value unpack(Builder& b, Value bytes, int64_t bits, const Dim& rows, const Dim& columns) {
  const Dim count = product(b.shape(bytes));
  const Dims shape{rows, floor_div(count * (8 / bits), rows)};
  const Value codes =
      bits == 8 ? b.reshape(bytes, shape) : b.add(ops::Unpack{{DType::kU4, shape}}, {b.reshape(bytes, {count})});
  return b.slice(codes, 1, 0, columns);
}

int64_t read_bits(const Call& call) {
  const int64_t bits = call.integer("bits", 4);
  require(bits == 4 || bits == 8, "supports weights of 4 or 8 bits, not {}", bits);
  return bits;
}

// [rows, columns], from bytes, scales and zero points for blocks of columns. Those are the middle code by default.
Value dequantize_blocks(const Call& call, Value bytes, Value scales, std::optional<Value> zeros, const Dim& rows,
                        const Dim& columns) {
  Builder& b = call.builder;
  const int64_t bits = read_bits(call);
  const int64_t block = call.integer("block_size", 128);
  require(block > 0, "the block size cannot be {}", block);
  const Dims blocks{rows, ceil_div(columns, block)};
  const Value codes = unpack(b, bytes, bits, rows, columns);
  const ops::Dequantize op{b.dtype(scales), 1, block};
  scales = b.reshape(scales, blocks);
  if (!zeros) return b.add(op, {codes, scales, b.splat(int64_t{1} << (bits - 1), b.dtype(codes), blocks)});
  if (!is_float(b.dtype(*zeros))) return b.add(op, {codes, scales, unpack(b, *zeros, bits, rows, blocks[1])});
  const Value offsets = b.map({b.reshape(*zeros, blocks), scales}, [](auto in) { return in[0] * in[1]; });
  const Value spread =
      b.slice(b.reshape(b.tile(b.unsqueeze(offsets, 2), 2, block), {rows, blocks[1] * block}), 1, 0, columns);
  return b.map({b.add(op, {codes, scales}), spread}, [](auto in) { return in[0] - in[1]; });
}

Values matmul_n_bits(const Call& call) {
  Builder& b = call.builder;
  require(!call.optional_input(4), "the input 'g_idx' is not supported");
  const Value weights = dequantize_blocks(call, call.input(1), call.input(2), call.optional_input(3),
                                          call.attribute<int64_t>("N"), call.attribute<int64_t>("K"));
  return {add_bias(b, b.matmul(call.input(0), b.transpose(weights, {1, 0}), b.dtype(call.input(0))),
                   call.optional_input(5))};
}

// Only the rows that are looked up are dequantized.
Values gather_quantized(const Call& call) {
  Builder& b = call.builder;
  const int rank = b.rank(call.input(0));
  require(rank == 2 && normalize_axis(call.integer("gather_axis", 0), rank) == 0 &&
              normalize_axis(call.integer("quantize_axis", 1), rank) == 1,
          "is only supported for the rows of a matrix, with blocks along them");
  const auto [dtype, table] = b.type(call.input(0));
  Dims shape = b.shape(call.input(1));
  const Dim count = product(shape);
  const auto rows = [&](std::size_t input) -> std::optional<Value> {
    const auto whole = call.optional_input(input);
    return whole ? std::optional(b.gather(*whole, b.reshape(call.input(1), {count}), 0)) : std::nullopt;
  };
  shape.push_back(dtype == DType::kU8 ? table[1] * (8 / read_bits(call)) : table[1]);
  if (dtype == DType::kU8)
    return {b.reshape(
        dequantize_blocks(call, rows(0).value(), b.gather(call.input(2), b.reshape(call.input(1), {count}), 0), rows(3),
                          count, shape.back()),
        shape)};
  return {b.reshape(call.apply("DequantizeLinear", {rows(0), rows(2), rows(3)},
                               {{"block_size", Shape{call.integer("block_size", 128)}}})[0],
                    shape)};
}

}  // namespace

OpTable integer_product_ops() {
  return {
      {"ConvInteger", convolve_integer},
      {"DynamicQuantizeLinear", dynamic_quantize},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", quantized_convolution},
      {"QLinearMatMul", quantized_matmul},
      {"com.microsoft.DynamicQuantizeLSTM", dynamic_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
      {"com.microsoft.GatherBlockQuantized", gather_quantized},
      {"com.microsoft.MatMulIntegerToFloat", matmul_to_float},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
  };
}

}  // namespace fusible::onnx
