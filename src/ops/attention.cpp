#include "ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/map.h"
#include "ops/matmul.h"

namespace fusible::ops {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

void softmax(std::span<double> scores) {
  const double peak = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - peak);
  for (double& score : scores) score /= sum;
}

}  // namespace

TensorType Attention::infer(Operands& in) const {
  require(in.count() >= kFirstScoreInput && in[kQueries].rank() >= 2 && in[kValues].rank() == in[kQueries].rank(),
          "needs queries, keys and values with the same number of axes, at least 2");
  const auto& [dtype, queries] = in[kQueries];
  check_product_dtype(dtype);
  check_product_dtype(result);
  const auto ending = [&](const Dim& rows, const Dim& columns) {
    Dims shape(queries.begin(), queries.end() - 2);
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const auto require_type = [&](int input, const TensorType& wanted) {
    require(in[input].dtype == wanted.dtype && in[input].rank() == wanted.rank(), "input {} is {}, but must be {}",
            input, in[input].to_string(), wanted.to_string());
    for (int axis = 0; axis < wanted.rank(); ++axis) {
      in.require_size({in[input].shape[axis], wanted.shape[axis], false,
                       fmt::format("axis {} of attention's input {}", axis, input)});
    }
  };
  const Dim& query_count = queries.end()[-2];
  const Dim& key_count = in[kValues].shape.end()[-2];
  require_type(kKeys, {dtype, ending(key_count, queries.back())});
  require_type(kValues, {dtype, ending(key_count, in[kValues].shape.back())});
  std::vector dtypes{DType::kF32};
  for (int i = kFirstScoreInput; i < in.count(); ++i) {
    require_type(i, {dtypes.emplace_back(in[i].dtype), ending(query_count, key_count)});
  }
  check_program_inputs(score, dtypes);
  require(score.outputs().size() == 1 && score.dtype_of(score.outputs()[0]) == DType::kF32 && !score.reduces_rows(),
          "the score must be one float32, with no row reduction");
  require(causal.size() <= 1, "a causal mask has one offset");
  return {result, ending(query_count, in[kValues].shape.back())};
}

void Attention::evaluate(const Evaluation& e) const {
  const Tensor& out = e.outputs[0];
  const int64_t queries = out.shape.end()[-2];
  const int64_t keys = e.inputs[kKeys].shape.end()[-2];
  const int64_t depth = e.inputs[kKeys].shape.back();
  const int64_t width = out.shape.back();
  const int64_t offset = causal.empty() ? keys : causal[0].evaluate(e.sizes);
  std::fill_n(out.as<double>(), out.count(), 0.0);
  std::vector<double> scores(keys);
  for (int64_t row = 0; row * width < out.count(); ++row) {
    const double* q = e.inputs[kQueries].as<double>() + row * depth;
    const int64_t first_key = row / queries * keys;
    for (int64_t key = 0; key < keys; ++key) {
      const double* k = e.inputs[kKeys].as<double>() + (first_key + key) * depth;
      std::vector<Scalar> inputs{std::inner_product(q, q + depth, k, 0.0)};
      for (const Tensor& other : e.inputs.subspan(kFirstScoreInput)) {
        inputs.push_back(read_element(other, row * keys + key));
      }
      scores[key] = key <= row % queries + offset ? to_double(evaluate_program(score, inputs)[0]) : kMasked;
    }
    if (keys == 0 || (zeroes_masked_rows && std::ranges::count(scores, kMasked) == keys)) continue;
    softmax(scores);
    for (int64_t key = 0; key < keys; ++key) {
      const double* v = e.inputs[kValues].as<double>() + (first_key + key) * width;
      for (int64_t i = 0; i < width; ++i) out.as<double>()[row * width + i] += scores[key] * v[i];
    }
  }
}

}  // namespace fusible::ops
