// Runs a graph's regions on the CPU back end alone, and judges them by the reference.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "ops/builder.h"
#include "plan/backend.h"

namespace fusible::cpu {

/// Every buffer is allocated on its own, and starts as NaNs.
class Runner {
 public:
  explicit Runner(const Graph& graph);

  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  /// Whether the last run clamped an index.
  bool faulted() const { return *signals_.fault != 0; }

 private:
  void bind(const Sizes& sizes);

  const Graph& graph_;
  FusedModel model_;
  std::shared_ptr<Backend> backend_;
  std::vector<std::shared_ptr<Executable>> executables_;
  std::vector<Tensor> buffers_;
  // Kept while the sizes stay, as in a context.
  Sizes sizes_;
  std::unique_ptr<Sequence> sequence_;
  std::vector<Tensor> scratch_;
  Signals signals_ = backend_->make_signals();
};

Tensor tensor_of(DType dtype, const Shape& shape, const std::vector<Scalar>& values);
std::vector<double> values_of(const Tensor& tensor);

/// A graph with values for its inputs.
class GraphTest : public testing::Test {
 protected:
  /// Uniform in [-size, size].
  Tensor random(DType dtype, const Shape& shape, double size = 1);
  Value input(const Tensor& value) { return input(value, to_dims(value.shape)); }
  Value input(const Tensor& value, const Dims& shape);
  Value constant(const Tensor& value);
  void output(Value value);

  /// Each element may be off by `tolerance` times its output's largest magnitude.
  void expect_as_reference(double tolerance) { expect_as_reference(Runner(graph_).run(inputs_), tolerance); }
  void expect_as_reference(const std::vector<Tensor>& got, double tolerance) const;
  /// Starts another graph.
  void reset();

  std::mt19937 random_{1};
  Graph graph_;
  std::optional<Builder> b_{graph_};
  std::vector<Tensor> inputs_;
};

}  // namespace fusible::cpu
