// Losses, for models that score their own results.
#include "onnx/call.h"
#include "ops/formulas.h"
#include "ops/indexing.h"

namespace fusible::onnx {
namespace {

Value negative_log_likelihood(const Call& call, Value logs) {
  Builder& b = call.builder;
  const Value labels = b.cast(call.input(1), DType::kI64);
  require(b.rank(logs) >= 2 && b.rank(labels) + 1 == b.rank(logs),
          "the labels must have one axis fewer than the scores");
  const Value is_ignored = call.has("ignore_index") ? b.map({labels, b.size(call.attribute<int64_t>("ignore_index"))},
                                                            [](auto in) { return equal(in[0], in[1]); })
                                                    : b.scalar(0.0, DType::kBool);
  const Value classes = b.map({is_ignored, labels}, [](auto in) { return select(in[0], 0, in[1]); });
  const Values inputs{is_ignored, b.squeeze(add_gather_points(b, logs, points_along(b, b.unsqueeze(classes, 1), 1)), 1),
                      call.optional_input(2) ? b.gather(call.input(2), classes, 0) : b.scalar(1.0, b.dtype(logs))};
  const auto loss = [](auto in) { return select(in[0], 0, -in[1].widen() * in[2].widen()); };
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return b.map(inputs, [&](auto in) { return loss(in).cast(b.dtype(logs)); });
  return b.reduce(inputs, first_integers(b.rank(labels)), false, [&](auto in) {
    const Expr total = row_sum(loss(in));
    return (reduction == "sum" ? total : total / row_sum(select(in[0], 0, in[2].widen()))).cast(b.dtype(logs));
  });
}

Values cross_entropy(const Call& call) {
  Builder& b = call.builder;
  const Value logs = b.map_rows({call.input(0)}, {normalize_axis(1, b.rank(call.input(0)))},
                                [](auto in) { return formulas::log_softmax(in[0]); });
  return {negative_log_likelihood(call, logs), logs};
}

}  // namespace

OpTable loss_ops() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](const Call& call) { return Values{negative_log_likelihood(call, call.input(0))}; }},
      {"SoftmaxCrossEntropyLoss", cross_entropy},
  };
}

}  // namespace fusible::onnx
