// Ops that work along axes: reductions, running results and softmax.
#include <limits>

#include "onnx/call.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/padding.h"

namespace fusible::onnx {
namespace {

constexpr int64_t kAxesAsInput = 18;

// `axes_as_input` is the opset from which the axes are an input.
Shape reduced_axes(const Call& call, int64_t axes_as_input) {
  const int rank = call.builder.rank(call.input(0));
  const Shape axes = distinct_axes(call.static_list("axes", axes_as_input, 1).value_or(Shape{}), rank);
  return axes.empty() && !call.flag("noop_with_empty_axes") ? first_integers(rank) : axes;
}

Lowering reduction(Expr (*formula)(Expr), int64_t axes_as_input = kAxesAsInput) {
  return [=](const Call& call) -> Values {
    return {call.builder.reduce({call.input(0)}, reduced_axes(call, axes_as_input), call.integer("keepdims", 1) != 0,
                                [&](auto in) { return formula(in[0]).cast(in[0].dtype()); })};
  };
}

Expr as_float(Expr x) { return is_float(x.dtype()) ? x : x.cast(DType::kF32); }
Expr greatest(Expr x) { return x.dtype() == DType::kBool ? row_max(x.cast(DType::kI32)) > 0 : row_max(x); }
Expr least(Expr x) { return is_float(x.dtype()) ? -greatest(-x) : ~greatest(~x); }

Expr log_sum_exp(Expr x) {
  x = as_float(x);
  const Expr peak = select(abs(row_max(x)) < std::numeric_limits<double>::infinity(), row_max(x), 0);
  return log(row_sum(exp(x - peak))) + peak;
}

Lowering position_of(Expr (*extreme)(Expr)) {
  return [=](const Call& call) -> Values {
    Builder& b = call.builder;
    const Value x = call.input(0);
    const int64_t axis = normalize_axis(call.integer("axis", 0), b.rank(x));
    return {b.reduce({x, b.positions_along(b.shape(x), axis)}, {axis}, call.integer("keepdims", 1) != 0, [&](auto in) {
      const Expr value = in[0];
      const Expr found = equal(value, extreme(value)) | ~equal(value, value);
      return call.flag("select_last_index") ? row_max(select(found, in[1], 0))
                                            : least(select(found, in[1], row_max(in[1])));
    })};
  };
}

Shape distribution_axes(const Call& call) {
  constexpr int64_t kOneAxis = 13;  // Before this opset, it took all axes from the given one on.
  const int rank = call.builder.rank(call.input(0));
  return call.model.opset >= kOneAxis ? Shape{normalize_axis(call.integer("axis", -1), rank)}
                                      : axes_from(call.integer("axis", 1), rank);
}

Lowering distribution(Expr (*formula)(Expr)) {
  return [=](const Call& call) -> Values {
    return {call.builder.map_rows({call.input(0)}, distribution_axes(call), [&](auto in) { return formula(in[0]); })};
  };
}

Lowering cumulative(ops::Combine combine) {
  return [=](const Call& call) -> Values {
    Builder& b = call.builder;
    Value x = call.input(0);
    const int64_t axis =
        normalize_axis(call.optional_input(1) ? call.static_number(1, "axis") : call.integer("axis", 0), b.rank(x));
    const auto turn = [&](Value value) { return call.flag("reverse") ? b.reverse(value, axis) : value; };
    x = turn(x);
    if (call.flag("exclusive")) {
      Dims before(b.rank(x));
      Dims after = before;
      before[axis] = 1;
      after[axis] = -1;
      x = add_constant_padding(b, x, before, after, b.scalar(combine == ops::Combine::kAdd ? 0.0 : 1.0, b.dtype(x)));
    }
    return {turn(add_accumulation(b, x, axis, combine))};
  };
}

// The last of the running products. Of a vector of sizes, it is a size.
Values reduce_product(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Shape axes = reduced_axes(call, kAxesAsInput);
  Dims shape = b.shape(x);
  for (const int64_t axis : axes) shape[axis] = 1;
  const Value rows = b.as_rows(x, axes);
  const int last = b.rank(rows) - 1;
  if (call.integer("keepdims", 1) == 0) shape.assign(b.shape(rows).begin(), b.shape(rows).end() - 1);
  if (const auto sizes = last == 0 ? b.known_integers(x) : std::nullopt)
    return {b.sizes({product(*sizes)}, {b.dtype(x), shape})};
  Dims before(last + 1);
  before.back() = 1;
  const Value with_one = add_constant_padding(b, rows, before, Dims(last + 1), b.scalar(1.0, b.dtype(x)));
  const Value products = add_accumulation(b, with_one, last, ops::Combine::kMultiply);
  return {b.reshape(b.slice(products, last, b.shape(rows).back(), 1), shape)};
}

Values hardmax(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Shape axes = distribution_axes(call);
  Dims row(b.rank(x), 1);
  for (const int64_t axis : axes) row[axis] = b.shape(x)[axis];
  return {b.map_rows({x, b.reshape(b.positions_along({product(row)}, 0), row)}, axes, [](auto in) {
    const Expr first = least(select(equal(in[0], row_max(in[0])), in[1], row_max(in[1])));
    return equal(in[1], first).cast(in[0].dtype());
  })};
}

}  // namespace

OpTable reduction_ops() {
  constexpr int64_t kSumTakesAxes = 13;
  return {
      {"ArgMax", position_of(greatest)},
      {"ArgMin", position_of(least)},
      {"CumProd", cumulative(ops::Combine::kMultiply)},
      {"CumSum", cumulative(ops::Combine::kAdd)},
      {"Hardmax", hardmax},
      {"LogCumSumExp", cumulative(ops::Combine::kLogAddExp)},
      {"LogSoftmax", distribution(formulas::log_softmax)},
      {"ReduceL1", reduction([](Expr x) { return row_sum(abs(x)); })},
      {"ReduceL2", reduction([](Expr x) { return sqrt(row_sum(as_float(x) * as_float(x))); })},
      {"ReduceLogSum", reduction([](Expr x) { return log(row_sum(as_float(x))); })},
      {"ReduceLogSumExp", reduction(log_sum_exp)},
      {"ReduceMax", reduction(greatest)},
      {"ReduceMean", reduction([](Expr x) { return row_mean(x); })},
      {"ReduceMin", reduction(least)},
      {"ReduceProd", reduce_product},
      {"ReduceSum", reduction([](Expr x) { return row_sum(x); }, kSumTakesAxes)},
      {"ReduceSumSquare", reduction([](Expr x) { return row_sum(x * x); })},
      {"Softmax", distribution(formulas::softmax)},
  };
}

}  // namespace fusible::onnx
