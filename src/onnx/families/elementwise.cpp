// Ops that work on each element alone. Each becomes one Map.
#include <limits>

#include "onnx/call.h"
#include "ops/codes.h"
#include "ops/formulas.h"

namespace fusible::onnx {
namespace {

using Arguments = std::span<const Expr>;

Lowering with_inputs(std::optional<std::size_t> count, std::function<Expr(Arguments, const Call&)> formula) {
  return [count, formula = std::move(formula)](const Call& call) -> Values {
    return {call.builder.map(call.inputs(count), [&](Arguments in) { return formula(in, call); })};
  };
}

Lowering opcode(Opcode code) {
  return with_inputs(arity_of(code), [code](Arguments in, const Call&) {
    return in.size() == 1 ? Expr::apply(code, {in[0]}) : Expr::apply(code, {in[0], in[1]});
  });
}

// A formula that is exact in its input's type.
Lowering unary(Expr (*formula)(Expr)) {
  return with_inputs(1, [formula](Arguments in, const Call&) { return formula(in[0]); });
}

Lowering binary(Expr (*formula)(Expr, Expr)) {
  return with_inputs(2, [formula](Arguments in, const Call&) { return formula(in[0], in[1]); });
}

// A formula of several steps, which is rounded once.
Lowering function(std::function<Expr(Expr, const Call&)> formula) {
  return with_inputs(1, [formula = std::move(formula)](Arguments in, const Call& call) {
    require(is_float(in[0].dtype()), "does not take {}", name_of(in[0].dtype()));
    return formula(in[0].widen(), call).cast(in[0].dtype());
  });
}

Lowering function(Expr (*formula)(Expr)) {
  return function([formula](Expr x, const Call&) { return formula(x); });
}

Expr combine(Opcode code, Arguments in) {
  return std::accumulate(in.begin() + 1, in.end(), in[0], [code](Expr a, Expr b) { return Expr::apply(code, {a, b}); });
}

Lowering variadic(Opcode code) {
  return with_inputs(std::nullopt, [code](Arguments in, const Call&) { return combine(code, in); });
}

Expr mean(Arguments in, const Call& /*unused*/) {
  std::vector<Expr> terms;
  for (const Expr& term : in) terms.push_back(term.widen());
  return (combine(Opcode::kAdd, terms) / static_cast<double>(in.size())).cast(in[0].dtype());
}

Expr mod(Arguments in, const Call& call) {
  return call.flag("fmod") ? in[0] % in[1] : formulas::floored_remainder(in[0], in[1]);
}

Expr bit_shift(Arguments in, const Call& call) {
  require(is_integer(in[0].dtype()) && call.has("direction"), "needs integers and a direction");
  const auto bits = [](Expr x) { return is_signed_integer(x.dtype()) ? x.cast(DType::kU64) : x; };
  const Expr factor = formulas::power_of_two(bits(in[1]));
  if (call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT") return (bits(in[0]) * factor).cast(in[0].dtype());
  const auto shifted = [&](Expr x) { return (bits(x) / factor).cast(x.dtype()); };
  return is_signed_integer(in[0].dtype()) ? select(in[0] < 0, ~shifted(~in[0]), shifted(in[0])) : shifted(in[0]);
}

Expr is_infinite(Arguments in, const Call& call) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  require(is_float(in[0].dtype()), "does not take {}", name_of(in[0].dtype()));
  const auto detect = [&](std::string_view flag, double infinity) {
    const Expr found = equal(in[0], infinity);
    return call.integer(flag, 1) != 0 ? found : found.constant(0.0);
  };
  return detect("detect_positive", kInfinity) | detect("detect_negative", -kInfinity);
}

Expr shrink(Arguments in, const Call& call) {
  const Expr x = is_float(in[0].dtype()) ? in[0].widen() : in[0].cast(DType::kF32);
  const double bias = call.real("bias", 0);
  const double threshold = call.real("lambd", 0.5);
  return select(x < -threshold, x + bias, select(x > threshold, x - bias, 0)).cast(in[0].dtype());
}

Expr celu(Expr x, const Call& call) {
  const double alpha = call.real("alpha", 1);
  return select(x < 0, expm1(x / alpha) * alpha, x);
}

Expr selu(Expr x, const Call& call) {
  return formulas::elu(x, call.real("alpha", 1.67326319217681884765625)) *
         call.real("gamma", 1.05070102214813232421875);
}

Expr gelu(Expr x, const Call& call) {
  return call.choice("approximate", {"none", "tanh"}) == "none" ? formulas::gelu(x) : formulas::gelu_tanh(x);
}

Expr hard_sigmoid(Expr x, const Call& call) {
  return formulas::hard_sigmoid(x, call.real("alpha", 0.2), call.real("beta", 0.5));
}

Expr swish(Expr x, const Call& call) { return x * sigmoid(x * call.real("alpha", 1)); }

Lowering gated(Expr (*gate)(Expr, const Call&)) {
  return with_inputs(2, [gate](Arguments in, const Call& call) {
    return (gate(in[0].widen(), call) * in[1].widen()).cast(in[0].dtype());
  });
}

// The bounds are attributes before opset 11, and optional inputs from then on.
Values clip(const Call& call) {
  Values inputs{call.input(0)};
  std::vector<Opcode> steps;
  for (std::size_t i = 1; const auto& [name, step] : {std::pair("min", Opcode::kMax), std::pair("max", Opcode::kMin)}) {
    std::optional<Value> bound = call.optional_input(i++);
    if (call.has(name)) bound = call.builder.scalar(call.attribute<double>(name), call.builder.dtype(inputs[0]));
    if (!bound) continue;
    inputs.push_back(call.builder.reshape(*bound, {}));
    steps.push_back(step);
  }
  return {call.builder.map(inputs, [&](Arguments in) {
    Expr x = in[0];
    for (std::size_t i = 0; i < steps.size(); ++i) x = Expr::apply(steps[i], {x, in[i + 1]});
    return x;
  })};
}

Values cast_to(const Call& call, DType dtype) {
  if (!is_code(dtype)) return {call.builder.cast(call.input(0), dtype)};
  const bool saturates = call.integer("saturate", 1) != 0;
  if (dtype == DType::kE8M0) {
    call.choice("round_mode", {"up"});
    require(saturates, "a cast to {} must saturate", name_of(dtype));
  }
  return {call.builder.map({call.input(0)}, [&](Arguments in) {
    if (is_float(dtype) || !is_float(in[0].dtype())) return formulas::cast_to(in[0], dtype, saturates);
    // The specification leaves a float out of range open. ONNX's reference gives 0, as ml_dtypes does.
    const int count = 1 << bits_of(dtype);
    const int least = is_signed_integer(dtype) ? -count / 2 : 0;
    const Expr x = in[0].widen();
    return select((x > least - 1) & (x < least + count), x, 0).cast(dtype);
  })};
}

Expr bit_cast(Arguments in, const Call& call) {
  const DType from = in[0].dtype();
  const DType to = to_dtype(call.attribute<int64_t>("to"));
  require(bits_of(from) == bits_of(to), "{} and {} differ in width", name_of(from), name_of(to));
  for (const DType dtype : {from, to})
    require(!is_float(dtype) || !is_code(dtype), "the element type {} is not supported", name_of(dtype));
  return formulas::with_bits(formulas::as_bits(in[0]), to);
}

Values cast(const Call& call) { return cast_to(call, to_dtype(call.attribute<int64_t>("to"))); }
Values cast_like(const Call& call) { return cast_to(call, call.builder.dtype(call.input(1))); }

}  // namespace

OpTable elementwise_ops() {
  using enum Opcode;
  using namespace formulas;  // NOLINT(google-build-using-namespace)
  return {
      // Arithmetic.
      {"Abs", opcode(kAbs)},
      {"Add", opcode(kAdd)},
      {"BitCast", with_inputs(1, bit_cast)},
      {"Cast", cast},
      {"CastLike", cast_like},
      {"Ceil", opcode(kCeil)},
      {"Clip", clip},
      {"Div", opcode(kDivide)},
      {"Floor", opcode(kFloor)},
      {"Max", variadic(kMax)},
      {"Mean", with_inputs(std::nullopt, mean)},
      {"Min", variadic(kMin)},
      {"Mod", with_inputs(2, mod)},
      {"Mul", opcode(kMultiply)},
      {"Neg", opcode(kNegate)},
      {"Pow", binary(power)},
      {"Reciprocal", unary([](Expr x) { return 1 / x; })},
      {"Round", opcode(kRound)},
      {"Sign", unary(sign)},
      {"Sqrt", opcode(kSqrt)},
      {"Sub", opcode(kSubtract)},
      {"Sum", variadic(kAdd)},
      // Functions.
      {"Acos", function(formulas::acos)},
      {"Asin", function(formulas::asin)},
      {"Atan", function(formulas::atan)},
      {"Acosh", function(formulas::acosh)},
      {"Asinh", function(formulas::asinh)},
      {"Atanh", function(formulas::atanh)},
      {"Cos", opcode(kCos)},
      {"Cosh", function(formulas::cosh)},
      {"Erf", opcode(kErf)},
      {"Exp", opcode(kExp)},
      {"Expm1", opcode(kExpm1)},
      {"Log", opcode(kLog)},
      {"Log1p", function(formulas::log1p)},
      {"Sin", opcode(kSin)},
      {"Sinh", function(formulas::sinh)},
      {"Tan", function([](Expr x) { return sin(x) / cos(x); })},
      // Comparison and logic.
      {"And", opcode(kAnd)},
      {"BitShift", with_inputs(2, bit_shift)},
      {"BitwiseAnd", opcode(kAnd)},
      {"BitwiseNot", unary([](Expr x) { return ~x; })},
      {"BitwiseOr", opcode(kOr)},
      {"BitwiseXor", opcode(kXor)},
      {"Equal", opcode(kEqual)},
      {"Greater", binary([](Expr a, Expr b) { return a > b; })},
      {"GreaterOrEqual", binary([](Expr a, Expr b) { return a >= b; })},
      {"IsInf", with_inputs(1, is_infinite)},
      {"IsNaN", unary([](Expr x) { return ~equal(x, x); })},
      {"Less", opcode(kLess)},
      {"LessOrEqual", opcode(kLessOrEqual)},
      {"Not", unary([](Expr x) { return ~x; })},
      {"Or", opcode(kOr)},
      {"Where", with_inputs(3, [](Arguments in, const Call&) { return select(in[0], in[1], in[2]); })},
      {"Xor", opcode(kXor)},
      // Activations.
      {"Celu", function(celu)},
      {"Elu", function([](Expr x, const Call& call) { return elu(x, call.real("alpha", 1)); })},
      {"GeGLU", gated(onnx::gelu)},
      {"Gelu", function(onnx::gelu)},
      {"HardSigmoid", function(onnx::hard_sigmoid)},
      {"HardSwish", function([](Expr x) { return x * formulas::hard_sigmoid(x, 1.0 / 6, 0.5); })},
      {"LeakyRelu", function([](Expr x, const Call& call) { return leaky_relu(x, call.real("alpha", 0.01)); })},
      {"Mish", function([](Expr x) { return x * tanh(softplus(x)); })},
      {"PRelu", binary(leaky_relu)},
      {"Relu", unary(relu)},
      {"Selu", function(selu)},
      {"Shrink", with_inputs(1, shrink)},
      {"Sigmoid", opcode(kSigmoid)},
      {"Softplus", opcode(kSoftplus)},
      {"Softsign", function(softsign)},
      {"SwiGLU", gated(swish)},
      {"Swish", function(swish)},
      {"Tanh", opcode(kTanh)},
      {"ThresholdedRelu",
       function([](Expr x, const Call& call) { return thresholded_relu(x, call.real("alpha", 1)); })},
  };
}

}  // namespace fusible::onnx
