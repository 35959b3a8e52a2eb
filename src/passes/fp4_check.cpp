#include "passes/fp4_check.h"

#include "ops/codes.h"
#include "passes/native_fp4.h"

namespace fusible {
namespace {

// Over blocks. It stores the codes and the scales, or with one store their product.
Region make_quantizer(const Access& x, double global, std::vector<Access> stores) {
  const Dims domain = stores[0].view.shape();
  Program program;
  const Expr value = Expr(program, program.input(0, x.dtype)).widen();
  const Expr scale = formulas::nvfp4_scale(row_max(abs(value)), value.constant(global)).cast(DType::kE4M3);
  const Expr code = formulas::divide_by_scale(value, formulas::as_divisor(scale.widen() * global)).cast(DType::kE2M1);
  const std::vector results =
      stores.size() > 1 ? std::vector{code, scale} : std::vector{(code.widen() * scale.widen()).cast(stores[0].dtype)};
  return {.domain = domain,
          .program = Expr::finish(results),
          .loads = {x.through(View::dense(domain))},
          .stores = std::move(stores)};
}

Region make_unpacker(const Fp4Operand& packed, const Access& values) {
  const Fp4Operand loads = as_blocks(packed);
  Program program;
  const Expr value =
      Expr(program, program.input(0, DType::kE2M1)).widen() * Expr(program, program.input(1, DType::kE4M3)).widen();
  return {.domain = loads[0].view.shape(),
          .program = Expr::finish(std::array{value.cast(values.dtype)}),
          .loads = {loads.begin(), loads.end()},
          .stores = {values.through(loads[0].view)}};
}

}  // namespace

Fp4Check make_fp4_check(const Region& native, FusedModel& model) {
  // Inputs below 1 then get block scales up to 32, as calibrated activations often have.
  constexpr double kInputScale = 1.0 / 6 / 32;
  const auto& anchor = *native.as<anchor::Fp4Product>();
  const std::vector<Access>& in = native.operands;
  const auto temporary = [&](DType dtype, const Access& like) {
    return model.allocate(Buffer::Role::kTemporary, dtype, like.view.shape());
  };
  const Access x = model.allocate(Buffer::Role::kInput, DType::kF32, in[0].view.shape());
  const Fp4Operand rows = as_blocks({in[0], in[1]});
  const Region quantizer = make_quantizer(x, kInputScale, {rows.begin(), rows.end()});

  const bool quantizes = native.stores.size() > 1;
  const Access result =
      quantizes ? model.allocate(Buffer::Role::kOutput, DType::kBF16, native.domain) : native.stores[0];
  Region plain{.anchor = anchor::Product{Operand::kBf16},
               .domain = native.domain,
               .operands = {temporary(DType::kBF16, in[0]), temporary(DType::kBF16, in[2])},
               .stores = {quantizes ? temporary(DType::kF32, result) : result}};
  Expr y = Expr(plain.program, plain.program.input(0, DType::kF32)) * anchor.factor;
  if (anchor.has_bias) {
    plain.loads = {in[4]};
    y = y + Expr(plain.program, plain.program.input(1, in[4].dtype)).widen();
  }
  if (anchor.activation == anchor::Fp4Product::Activation::kRelu) y = max(y, 0);
  plain.program = Expr::finish(std::array{y.cast(plain.stores[0].dtype)});

  Fp4Check check{.ends = {.loads = {x}, .stores = {result}},
                 .native = {quantizer, native},
                 .plain = {quantizer, make_unpacker({in[0], in[1]}, plain.operands[0]),
                           make_unpacker({in[2], in[3]}, plain.operands[1]), plain}};
  if (quantizes) {
    check.native.push_back(make_unpacker({native.stores[0], native.stores[1]}, result));
    const double global = 1 / to_double(read_element(model.buffers[in.back().buffer].source, 0));
    check.plain.push_back(make_quantizer(plain.stores[0], global, check.native.back().stores));
  }
  return check;
}

}  // namespace fusible
