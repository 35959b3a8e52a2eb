#include <cmath>

#include "cpu/runner.h"
#include "ops/recurrent_layers.h"

namespace fusible::cpu {
namespace {

using enum DType;

constexpr double kStrict = 1e-5;

struct Case {
  CellKind kind = CellKind::kLstm;
  int64_t steps = 5, batch = 3, hidden = 20;
  std::vector<bool> reversed{false, true};
  // Peepholes for an LSTM, and the reset after the product for a GRU.
  bool variant = false;
  std::vector<Scalar> lengths{};
  DType dtype = kF32;
  double input_size = 1;
  // Without them, nothing hides an error in a tiny result.
  bool has_biases_and_states = true;
  bool has_constant_weights = true;
};

class CpuRecurrence : public GraphTest {
 protected:
  void build(const Case& c) {
    reset();
    constexpr int64_t kFeatures = 3;
    const int64_t directions = std::ssize(c.reversed);
    const int64_t rows = c.hidden * (c.kind == CellKind::kLstm ? 4 : c.kind == CellKind::kGru ? 3 : 1);
    const auto weights = [&](const Shape& shape) {
      const Tensor value = random(c.dtype, shape, 1 / std::sqrt(c.hidden));
      return c.has_constant_weights ? constant(value) : input(value);
    };
    const auto state = [&] { return input(random(c.dtype, {directions, c.batch, c.hidden})); };
    RecurrentLayer layer{.kind = c.kind, .hidden_size = c.hidden, .resets_after_product = c.variant};
    const Activation squash = [](Expr x) { return tanh(x); };
    const Activation gate = c.kind == CellKind::kRnn ? squash : [](Expr x) { return sigmoid(x); };
    for (const bool reversed : c.reversed) layer.directions.push_back({reversed, {gate, squash, squash}});
    layer.input = b_->transpose(input(random(c.dtype, {c.batch, c.steps, kFeatures}, c.input_size)), {1, 0, 2});
    layer.input_weights = weights({directions, rows, kFeatures});
    layer.recurrent_weights = weights({directions, rows, c.hidden});
    if (c.kind == CellKind::kLstm && c.variant) layer.peepholes = weights({directions, 3 * c.hidden});
    if (c.has_biases_and_states) {
      layer.biases = weights({directions, 2 * rows});
      layer.initial_state = state();
      if (c.kind == CellKind::kLstm) layer.initial_cell = state();
    }
    if (!c.lengths.empty()) layer.lengths = input(tensor_of(kI32, {c.batch}, c.lengths));
    const std::vector<Value> results = add_recurrent_layer(*b_, layer);
    output(b_->transpose(results[0], {1, 2, 0, 3}));
    for (const Value result : std::span(results).subspan(1)) output(result);
  }

  void check_each_cell(Case c, double tolerance = kStrict) {
    for (const CellKind kind : {CellKind::kRnn, CellKind::kGru, CellKind::kLstm}) {
      for (const bool variant : {false, true}) {
        if (kind == CellKind::kRnn && variant) continue;
        SCOPED_TRACE(fmt::format("cell {}, variant {}, T {}, B {}, H {}", static_cast<int>(kind), variant, c.steps,
                                 c.batch, c.hidden));
        c.kind = kind;
        c.variant = variant;
        build(c);
        expect_as_reference(tolerance);
      }
    }
  }
};

TEST_F(CpuRecurrence, RunsAnySizes) {
  for (const int64_t hidden : {1, 7, 64, 131}) {
    for (const int64_t batch : {1, 2, 9}) check_each_cell({.steps = 3, .batch = batch, .hidden = hidden});
  }
  check_each_cell({.steps = 2, .batch = 101, .hidden = 13, .reversed = {true}});
}

TEST_F(CpuRecurrence, RunsWithNoStepsOrNoSequences) {
  check_each_cell({.steps = 0});
  check_each_cell({.batch = 0});
}

TEST_F(CpuRecurrence, SharesTheUnitsOfALargeLayer) {
  for (const bool reversed : {false, true}) {
    check_each_cell({.steps = 5, .batch = 2, .hidden = 530, .reversed = {reversed}, .lengths = {4.0, 1.0}});
  }
}

TEST_F(CpuRecurrence, StopsAtEachSequencesLength) {
  check_each_cell({.batch = 4, .lengths = {5.0, 0.0, 1.0, 4.0}});
  check_each_cell({.batch = 2, .lengths = {2.0, 2.0}});
  check_each_cell({.batch = 2, .lengths = {0.0, 0.0}});
}

TEST_F(CpuRecurrence, ClampsAndReportsABadLength) {
  build({.batch = 2, .lengths = {5.0, 0.0}});
  Runner runner(graph_);
  for (const std::vector<Scalar>& lengths : {std::vector<Scalar>{6.0, 0.0}, {5.0, -1.0}}) {
    std::vector<Tensor> inputs = inputs_;
    inputs.back() = tensor_of(kI32, {2}, lengths);
    expect_as_reference(runner.run(inputs), kStrict);
    EXPECT_TRUE(runner.faulted());
  }
  runner.run(inputs_);
  EXPECT_FALSE(runner.faulted());
}

TEST_F(CpuRecurrence, TakesWeightsAsInputs) { check_each_cell({.has_constant_weights = false}); }

TEST_F(CpuRecurrence, SkipsResultsThatNobodyReads) {
  for (const int kept : {0, 1, 2}) {
    build({});
    graph_.outputs = {graph_.outputs[kept]};
    expect_as_reference(kStrict);
  }
}

TEST_F(CpuRecurrence, RoundsSixteenBitFloatsOnlyOnce) {
  check_each_cell({.steps = 50, .dtype = kF16}, 0x1p-10);
  check_each_cell({.steps = 50, .dtype = kBF16}, 0x1p-7);
}

TEST_F(CpuRecurrence, StaysAccurateOnTinyAndHugeInputs) {
  check_each_cell({.input_size = 1e-8, .has_biases_and_states = false});
  check_each_cell({.input_size = 1e6});
}

TEST_F(CpuRecurrence, DoesNotDriftOverThousandsOfSteps) {
  check_each_cell({.steps = 3000, .batch = 1, .hidden = 8, .reversed = {false}, .input_size = 10});
}

}  // namespace
}  // namespace fusible::cpu
