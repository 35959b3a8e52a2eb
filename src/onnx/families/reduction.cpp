// Ops that work along axes: reductions, softmax and norms. Each becomes a row program.
#include <limits>

#include "onnx/call.h"
#include "ops/formulas.h"

namespace fusible::onnx {
namespace {

Shape axes_from(int64_t first, int64_t rank) {
  Shape axes = first_integers(rank);
  axes.erase(axes.begin(), axes.begin() + normalize_axis(first, rank));
  return axes;
}

// `axes_as_input` is the opset from which the axes are an input.
Lowering reduction(Expr (*formula)(Expr), int64_t axes_as_input = 18) {
  return [=](const Call& call) -> Values {
    Builder& b = call.builder;
    const Value x = call.input(0);
    Shape axes = distinct_axes(call.static_list("axes", axes_as_input, 1).value_or(Shape{}), b.rank(x));
    if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = first_integers(b.rank(x));
    return {b.reduce({x}, axes, call.integer("keepdims", 1) != 0,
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

Lowering distribution(Expr (*formula)(Expr)) {
  return [=](const Call& call) -> Values {
    constexpr int64_t kOneAxis = 13;  // Before this opset, it took all axes from the given one on.
    Builder& b = call.builder;
    const Value x = call.input(0);
    const Shape axes = call.model.opset >= kOneAxis ? Shape{normalize_axis(call.integer("axis", -1), b.rank(x))}
                                                    : axes_from(call.integer("axis", 1), b.rank(x));
    return {b.map_rows({x}, axes, [&](auto in) { return formula(in[0]); })};
  };
}

// The maximum's own 1 stays out of the sum, or a logarithm near 0 would lose its digits.
Expr log_softmax(Expr x) {
  const Expr shifted = x - row_max(x);
  const Expr is_peak = equal(shifted, 0);
  const Expr others = row_sum(select(is_peak, 0, exp(shifted))) + (row_sum(is_peak.cast(x.dtype())) - 1);
  return shifted - formulas::log1p(others);
}

Values normalization(const Call& call, bool centres) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  require(is_float(b.dtype(x)), "does not take {}", name_of(b.dtype(x)));
  const Shape axes = axes_from(call.integer("axis", -1), b.rank(x));
  const double epsilon = call.real("epsilon", 1e-5F);
  const auto deviation = [&](Expr value) { return centres ? value.widen() - row_mean(value.widen()) : value.widen(); };
  const auto inverse_root = [&](Expr value) {
    return 1 / sqrt(row_mean(deviation(value) * deviation(value)) + epsilon);
  };

  Values terms{b.map_rows({x}, axes, [&](auto in) { return deviation(in[0]) * inverse_root(in[0]); }),
               b.broadcast_to(call.input(1), b.shape(x))};
  if (const auto bias = call.optional_input(2)) terms.push_back(b.broadcast_to(*bias, b.shape(x)));
  Values results{b.map(terms, [&](auto in) {
    const Expr scaled = in[0] * in[1].cast(in[0].dtype());
    return (in.size() > 2 ? scaled + in[2].cast(in[0].dtype()) : scaled).cast(in[1].dtype());
  })};
  if (centres && call.node.outputs.size() > 1) {
    const DType stash = to_dtype(call.integer("stash_type", 1));
    results.push_back(b.reduce({x}, axes, true, [&](auto in) { return row_mean(in[0].widen()).cast(stash); }));
    results.push_back(b.reduce({x}, axes, true, [&](auto in) { return inverse_root(in[0]).cast(stash); }));
  }
  return results;
}

// Each element is a reduction of its own, so the work grows with the square of the axis.
Values cumulative_sum(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Dim given = call.known_number(1, "axis");
  require(given.is_constant(), "the axis cannot depend on a dynamic size");
  const int64_t axis = normalize_axis(given.value(), b.rank(x));
  Dims pairs = b.shape(x);
  pairs.insert(pairs.begin() + axis, b.shape(x)[axis]);
  Values terms{b.unsqueeze(x, axis), b.positions_along(pairs, axis + 1), b.positions_along(pairs, axis)};
  if (call.flag("reverse")) std::swap(terms[1], terms[2]);
  return {b.reduce(terms, {axis + 1}, false, [&](auto in) {
    return row_sum(select(call.flag("exclusive") ? in[1] < in[2] : in[1] <= in[2], in[0], 0));
  })};
}

}  // namespace

OpTable reduction_ops() {
  constexpr int64_t kSumTakesAxes = 13;
  return {
      {"ArgMax", position_of(greatest)},
      {"ArgMin", position_of(least)},
      {"CumSum", cumulative_sum},
      {"LayerNormalization", [](const Call& call) { return normalization(call, /*centres=*/true); }},
      {"LogSoftmax", distribution(log_softmax)},
      {"RMSNormalization", [](const Call& call) { return normalization(call, /*centres=*/false); }},
      {"ReduceL1", reduction([](Expr x) { return row_sum(abs(x)); })},
      {"ReduceL2", reduction([](Expr x) { return sqrt(row_sum(as_float(x) * as_float(x))); })},
      {"ReduceLogSum", reduction([](Expr x) { return log(row_sum(as_float(x))); })},
      {"ReduceLogSumExp", reduction(log_sum_exp)},
      {"ReduceMax", reduction(greatest)},
      {"ReduceMean", reduction([](Expr x) { return row_mean(x); })},
      {"ReduceMin", reduction(least)},
      {"ReduceSum", reduction([](Expr x) { return row_sum(x); }, kSumTakesAxes)},
      {"ReduceSumSquare", reduction([](Expr x) { return row_sum(x * x); })},
      {"Softmax", distribution(formulas::softmax)},
  };
}

}  // namespace fusible::onnx
