// Random numbers, as a hash of each element's place and the node's seed. An engine gives the same bits for the same
// input, so they are the same in every call.
#include <bit>
#include <numbers>

#include "onnx/call.h"

namespace fusible::onnx {
namespace {

// In [0, 1), by the last step of SplitMix64.
Expr uniform_at(Expr counter) {
  const auto times = [](Expr x, std::uint64_t factor) { return x * x.constant(static_cast<int64_t>(factor)); };
  const auto shifted = [](Expr x, int bits) { return x / x.constant(int64_t{1} << bits); };
  Expr z = times(counter.cast(DType::kU64), 0x9E3779B97F4A7C15);
  z = times(z ^ shifted(z, 30), 0xBF58476D1CE4E5B9);
  z = times(z ^ shifted(z, 27), 0x94D049BB133111EB);
  return shifted(z, 40).cast(DType::kF32) * 0x1p-24;
}

Expr uniform(Expr counter, const Call& call) {
  return uniform_at(counter) * (call.real("high", 1) - call.real("low", 0)) + call.real("low", 0);
}

// Box and Muller's transform.
Expr normal(Expr counter, const Call& call) {
  const Expr radius = sqrt(log(1 - uniform_at(counter * 2)) * -2);
  return radius * cos(uniform_at(counter * 2 + 1) * (2 * std::numbers::pi)) * call.real("scale", 1) +
         call.real("mean", 0);
}

Values bernoulli(const Call& call) {
  const DType dtype =
      call.has("dtype") ? to_dtype(call.attribute<int64_t>("dtype")) : call.builder.dtype(call.input(0));
  Attributes attributes = call.node.attributes;
  attributes["dtype"] = Shape{to_element_type(DType::kF32)};
  const Value draws = call.apply("RandomUniformLike", {call.input(0)}, attributes)[0];
  return {
      call.builder.map({draws, call.input(0)}, [&](auto in) { return (in[0] < in[1].cast(DType::kF32)).cast(dtype); })};
}

Lowering random(Expr (*distribution)(Expr, const Call&)) {
  return [=](const Call& call) -> Values {
    Builder& b = call.builder;
    TensorType type =
        call.optional_input(0) ? b.type(call.input(0)) : TensorType{DType::kF32, to_dims(call.list<int64_t>("shape"))};
    if (call.has("dtype")) type.dtype = to_dtype(call.attribute<int64_t>("dtype"));
    require(!call.branches.is_in_loop(), "is not supported in a loop, whose steps would all draw the same numbers");
    call.warn("its random numbers are the same in every call");
    // Nodes without a seed must differ from each other.
    const std::uint64_t seed = call.has("seed") ? std::bit_cast<std::uint32_t>(static_cast<float>(call.real("seed", 0)))
                                                : b.graph().nodes().size();
    const Value places = b.reshape(b.positions_along({product(type.shape)}, 0), type.shape);
    return {b.map({places}, [&](auto in) {
      return distribution(in[0] + in[0].constant(static_cast<int64_t>(seed * 0xD1342543DE82EF95)), call)
          .cast(type.dtype);
    })};
  };
}

}  // namespace

OpTable random_ops() {
  return {{"Bernoulli", bernoulli},
          {"RandomNormal", random(normal)},
          {"RandomNormalLike", random(normal)},
          {"RandomUniform", random(uniform)},
          {"RandomUniformLike", random(uniform)}};
}

}  // namespace fusible::onnx
