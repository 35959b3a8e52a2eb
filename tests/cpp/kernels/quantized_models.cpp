#include "kernels/models.h"
#include "ops/codes.h"
#include "ops/quantization.h"

namespace fusible {

// Every sum is exact in float32, so a kernel must give just the reference's codes.
void ModelTest::add(const QuantizedSpec& spec) {
  std::minstd_rand numbers;
  const auto draw = [&](DType dtype, const Shape& shape, int least, int count, double unit = 1) {
    const Tensor tensor = Tensor::allocate(dtype, shape);
    for (int64_t i = 0; i < tensor.count(); ++i)
      write_element(tensor, i, unit * (least + static_cast<int>(numbers() % count)));
    return tensor;
  };
  const auto dequantize_nvfp4 = [&](Value codes, Value scales, double global) {
    const Value steps = b_->add(ops::Dequantize{}, {scales, b_->splat(global, DType::kF32, {1, 1})});
    return b_->cast(b_->add(ops::Dequantize{DType::kF32, 1, 16}, {codes, steps}), spec.dtype);
  };
  const auto round_to_nvfp4 = [&](Value x) {
    const Dims blocks{b_->shape(x)[0], floor_div(b_->shape(x)[1], 16), 16};
    const Value scales = b_->reduce({b_->reshape(x, blocks)}, {2}, false, [](auto in) {
      return formulas::nvfp4_scale(row_max(abs(in[0].widen())), in[0].widen().constant(0.25)).cast(DType::kE4M3);
    });
    const Value divisors = b_->map({scales}, [](auto in) { return formulas::as_divisor(in[0].widen() * 0.25); });
    return dequantize_nvfp4(b_->add(ops::Quantize{DType::kE2M1, 1, 16}, {x, divisors}), scales, 0.25);
  };
  const bool is_int4 = spec.codes == DType::kI4;
  const auto byte_layer = [&](Value x, int64_t n, int64_t k) {
    const auto scale = [&](double value) { return b_->splat(value, DType::kF32, {1, 1}); };
    const Value codes = b_->add(ops::Quantize{spec.codes}, {x, scale(0.5)});
    const Value weights =
        b_->add(ops::Dequantize{spec.dtype}, {constant(draw(spec.codes, {k, n}, -3, 7)), scale(0x1p-4)});
    return b_->matmul(b_->add(ops::Dequantize{spec.dtype}, {codes, scale(0.5)}), weights, DType::kF32);
  };
  const auto layer = [&](Value x, int64_t n, int64_t k) {
    if (spec.codes == DType::kE4M3 || spec.codes == DType::kI8) return byte_layer(x, n, k);
    const Value codes = b_->add(ops::Unpack{{spec.codes, {n, k}}}, {constant(draw(DType::kU8, {n * k / 2}, 0, 256))});
    const Value scales =
        constant(draw(is_int4 ? spec.dtype : DType::kE4M3, {n, k / (is_int4 ? 32 : 16)}, -2, 18, 0x1p-7));
    const Value weights =
        is_int4 ? b_->add(ops::Dequantize{spec.dtype, 1, 32}, {codes, scales}) : dequantize_nvfp4(codes, scales, 0.5);
    const Value sums = b_->matmul(is_int4 ? x : round_to_nvfp4(x), b_->transpose(weights, {1, 0}), DType::kF32);
    return b_->map({sums, constant(draw(spec.dtype, {n}, -8, 17, 0.25))},
                   [&](auto in) { return (in[0] + in[1].widen()).cast(spec.dtype); });
  };
  Value x = input(draw(spec.dtype, {spec.m, spec.k}, -3, 7), {Dim::symbol(0), spec.k});
  if (spec.inner > 0) x = layer(x, spec.inner, spec.k);
  output(layer(x, spec.n, spec.inner > 0 ? spec.inner : spec.k));
}

}  // namespace fusible
