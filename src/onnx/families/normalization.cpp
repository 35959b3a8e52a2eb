#include <utility>

#include "onnx/call.h"
#include "ops/norms.h"

namespace fusible::onnx {
namespace {

Values layer_normalization(const Call& call, bool centres) {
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

// Puts the batch's own mean and variance among a batch norm's inputs, and returns the new running ones.
Values use_batch_statistics(const Call& call, DType wide, Values& in) {
  Builder& b = call.builder;
  Shape axes = first_integers(b.rank(in[0]));
  axes.erase(axes.begin() + 1);
  const double momentum = call.real("momentum", 0.9F);
  Values running;
  for (const bool is_variance : {false, true}) {
    const Value statistic = b.reduce({b.cast(in[0], wide)}, axes, false, [&](auto x) {
      const Expr mean = row_mean(x[0]);
      return is_variance ? row_mean((x[0] - mean) * (x[0] - mean)) : mean;
    });
    running.push_back(b.map({std::exchange(in[is_variance ? 4 : 3], statistic), statistic}, [&](auto x) {
      return (x[0].cast(wide) * momentum + x[1] * (1 - momentum)).cast(x[0].dtype());
    }));
  }
  return running;
}

Values batch_normalization(const Call& call) {
  Builder& b = call.builder;
  Values in = call.inputs(5);
  const TensorType type = b.type(in[0]);
  require(is_float(type.dtype) && type.rank() >= 2, "cannot normalise {}", type.to_string());
  const DType wide = is_half(type.dtype) ? DType::kF32 : type.dtype;
  const Values running = call.flag("training_mode") ? use_batch_statistics(call, wide, in) : Values();
  // A parameter has the channel axis and, with spatial=0, those after it.
  const Dims own(type.shape.begin() + 1, call.integer("spatial", 1) != 0 ? type.shape.begin() + 2 : type.shape.end());
  const auto parameter = [&](std::size_t i, std::string_view what) {
    Dims shape = b.shape(in[i]);
    b.conform(in[i], own, what);
    shape.resize(type.rank() - 1, 1);
    return b.reshape(b.cast(in[i], wide), shape);
  };
  const double epsilon = call.real("epsilon", 1e-5F);
  const Value factor = b.map({parameter(1, "the scale"), parameter(4, "the variance")},
                             [&](auto x) { return x[0] / sqrt(x[1] + epsilon); });
  const Value y = b.map({in[0], parameter(3, "the mean"), factor, parameter(2, "the bias")},
                        [&](auto x) { return ((x[0].widen() - x[1]) * x[2] + x[3]).cast(type.dtype); });
  return running.empty() ? Values{y} : Values{y, running[0], running[1]};
}

Values group_normalization(const Call& call, const Dim& groups) {
  return {
      add_group_norm(call.builder, call.input(0), groups, call.input(1), call.input(2), call.real("epsilon", 1e-5F))};
}

Values instance_normalization(const Call& call) {
  const Dims shape = call.builder.shape(call.input(0));
  return group_normalization(call, shape.size() > 1 ? shape[1] : 1);
}

Values local_response(const Call& call) {
  return {add_local_response_norm(call.builder, call.input(0), call.attribute<int64_t>("size"),
                                  call.real("alpha", 1e-4F), call.real("beta", 0.75), call.real("bias", 1))};
}

Values lp_normalization(const Call& call) {
  Builder& b = call.builder;
  const int64_t p = call.integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2, not {}", p);
  return {b.map_rows({call.input(0)}, {normalize_axis(call.integer("axis", -1), b.rank(call.input(0)))}, [&](auto in) {
    const Expr x = in[0].widen();
    const Expr length = p == 1 ? row_sum(abs(x)) : sqrt(row_sum(x * x));
    return select(equal(length, 0), 0, x / length).cast(in[0].dtype());
  })};
}

Values mean_variance(const Call& call) {
  Builder& b = call.builder;
  const int rank = b.rank(call.input(0));
  return {b.map_rows(
      {call.input(0)}, call.has("axes") ? call.axes("axes", rank) : distinct_axes({0, 2, 3}, rank), [&](auto in) {
        const Expr deviation = in[0].widen() - row_mean(in[0].widen());
        return (deviation / (sqrt(row_mean(deviation * deviation)) + call.real("epsilon", 1e-9F))).cast(in[0].dtype());
      })};
}

}  // namespace

OpTable normalization_ops() {
  const Lowering root_mean_square = [](const Call& call) { return layer_normalization(call, /*centres=*/false); };
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization",
       [](const Call& call) { return group_normalization(call, call.attribute<int64_t>("num_groups")); }},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response},
      {"LayerNormalization", [](const Call& call) { return layer_normalization(call, /*centres=*/true); }},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance},
      {"RMSNormalization", root_mean_square},
      // ONNX Runtime's name for it, which it writes without its own domain.
      {"SimplifiedLayerNormalization", root_mean_square},
  };
}

}  // namespace fusible::onnx
