#include "ops/norms.h"

#include "ops/convolution.h"

namespace fusible {
namespace {

void check_input(const TensorType& type) {
  require(is_float(type.dtype) && type.rank() >= 2, "cannot normalise {}", type.to_string());
}

}  // namespace

Value add_group_norm(Builder& b, Value x, const Dim& groups, std::optional<Value> scale, std::optional<Value> bias,
                     double epsilon) {
  const auto [dtype, shape] = b.type(x);
  check_input(b.type(x));
  require(!groups.is_constant() || groups.value() > 0, "the number of groups must be positive");
  const Dim members = floor_div(shape[1], groups);
  b.require_size(shape[1], groups * members, "the number of channels, a multiple of that of groups,");
  const auto parameter = [&](std::optional<Value> given, double absent, std::string_view what) {
    if (!given) return b.scalar(absent, dtype);
    const Dim each = b.shape(*given) == Dims{groups} ? 1 : members;
    return b.reshape(b.conform(*given, {groups * each}, what), {groups, each, 1});
  };
  const Value grouped = b.reshape(x, {shape[0], groups, members, product(std::span(shape).subspan(2))});
  const std::vector inputs{grouped, parameter(scale, 1, "the scale"), parameter(bias, 0, "the bias")};
  const Value normed = b.map_rows(inputs, {2, 3}, [&](auto in) {
    const Expr deviation = in[0].widen() - row_mean(in[0].widen());
    const Expr unit = deviation * (1 / sqrt(row_mean(deviation * deviation) + epsilon));
    return (unit * in[1].cast(unit.dtype()) + in[2].cast(unit.dtype())).cast(in[0].dtype());
  });
  return b.reshape(normed, shape);
}

Value add_local_response_norm(Builder& b, Value x, int64_t size, double alpha, double beta, double bias) {
  check_input(b.type(x));
  require(size > 0, "the size must be positive, not {}", size);
  const Dims shape = b.shape(x);
  const Value squares = b.map({x}, [](auto in) { return in[0].widen() * in[0].widen(); });
  const Value lines = b.reshape(squares, {shape[0], shape[1], product(std::span(shape).subspan(2))});
  const Value sums = add_sum_pool(b, b.move_axis(lines, 1, 2), {{size}, {{1}, {1}, {(size - 1) / 2}, {size / 2}}});
  return b.map({x, b.reshape(b.move_axis(sums, 2, 1), shape)}, [&](auto in) {
    return (in[0].widen() / pow(in[1] * (alpha / static_cast<double>(size)) + bias, beta)).cast(in[0].dtype());
  });
}

}  // namespace fusible
