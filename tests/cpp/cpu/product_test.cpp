#include "cpu/runner.h"

namespace fusible::cpu {
namespace {

using enum DType;
using CpuProduct = GraphTest;

constexpr double kTolerance = 2e-6;

TEST_F(CpuProduct, MultipliesAnySizesAndLayoutsWithAnEpilogue) {
  const std::vector<std::array<int64_t, 3>> sizes{{1, 1, 1},   {1, 700, 33}, {2, 65, 530}, {73, 3, 7}, {150, 520, 9},
                                                  {7, 70, 64}, {3, 5, 0},    {0, 5, 3},    {3, 0, 5}};
  for (const auto& [m, n, k] : sizes) {
    for (const bool transposed : {false, true}) {
      SCOPED_TRACE(fmt::format("{} x {} x {}, transposed: {}", m, n, k, transposed));
      reset();
      const auto matrix = [&](int64_t rows, int64_t columns) {
        return transposed ? b_->transpose(input(random(kF32, {columns, rows})), {1, 0})
                          : input(random(kF32, {rows, columns}));
      };
      const Value sums = b_->matmul(matrix(m, k), matrix(k, n), kF32);
      const Value result = b_->map({sums, constant(random(kF32, {n})), matrix(m, n)},
                                   [](auto in) { return max(in[0] + in[1], 0) * in[2]; });
      output(transposed ? b_->transpose(result, {1, 0}) : result);
      expect_as_reference(kTolerance);
    }
  }
}

TEST_F(CpuProduct, BroadcastsBatches) {
  output(b_->matmul(input(random(kF32, {2, 1, 3, 5, 7})), input(random(kF32, {4, 3, 7, 70})), kF32));
  output(b_->matmul(input(random(kF32, {2, 4, 3, 5, 7})), constant(random(kF32, {2, 1, 3, 7, 6})), kF32));
  expect_as_reference(kTolerance);
}

TEST_F(CpuProduct, KeepsANanToItsOwnColumn) {
  const Value a = input(random(kF32, {4, 6}));
  output(b_->matmul(a, input(random(kF32, {6, 3})), kF32));
  inputs_[1].as<float>()[4] = std::numeric_limits<float>::quiet_NaN();
  expect_as_reference(kTolerance);
}

TEST_F(CpuProduct, SumsSixteenBitFloatsInFloat32) {
  for (const DType dtype : {kF16, kBF16}) {
    reset();
    output(b_->matmul(input(random(dtype, {5, 3000})), constant(random(dtype, {3000, 20})), kF32));
    expect_as_reference(kTolerance);
  }
}

TEST_F(CpuProduct, SeesNewWeightsAtTheSameAddress) {
  const Value a = input(random(kF32, {3, 4}));
  output(b_->matmul(a, input(random(kF32, {4, 5})), kF32));
  Runner runner(graph_);
  runner.run(inputs_);
  inputs_[1].as<float>()[0] += 1;
  expect_as_reference(runner.run(inputs_), kTolerance);
}

TEST_F(CpuProduct, FollowsAViewOfAConstantThatDependsOnSizes) {
  graph_.symbols = {"n"};
  const Dim n = Dim::symbol(0);
  const Value a = input(Tensor{}, {3, n});
  const Value table = constant(random(kF32, {100, 100}));
  output(b_->matmul(a, b_->slice(b_->slice(table, 0, 0, n), 1, 0, n), kF32));
  output(b_->matmul(b_->slice(a, 1, 0, 2), b_->slice(table, 0, n, 2), kF32));
  Runner runner(graph_);
  for (const int64_t size : {5, 70, 5, 6}) {
    inputs_ = {random(kF32, {3, size})};
    expect_as_reference(runner.run(inputs_), kTolerance);
  }
}

}  // namespace
}  // namespace fusible::cpu
