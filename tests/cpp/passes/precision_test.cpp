#include "passes/precision.h"

#include <gmock/gmock.h>

#include "ops/formulas.h"
#include "ops/ops.h"
#include "ops/recurrent_layers.h"
#include "passes/fuse.h"
#include "passes/text_form.h"

namespace fusible {
namespace {

using testing::Contains;
using testing::ElementsAre;

FusedModel prepared(const Graph& graph, Precision precision) {
  FusedModel model = fuse(graph);
  prepare_operands(model, precision);
  return model;
}

FusedModel prepared(const std::string& body, Precision precision = Precision::kAuto) {
  return prepared(graph_of(R"(%x = input() type=f32[s0, 8] %w = constant() name="w" value=#2 )" + body +
                           R"( inputs("x" %x) outputs("y" %y))"),
                  precision);
}

FusedModel prepared_product(int64_t depth, int64_t columns) {
  Graph graph;
  Builder b(graph);
  graph.inputs = {{"x", b.add(ops::Input{{DType::kF32, {5, depth}}})}};
  const Value weights = b.add(ops::Constant{"w", Tensor::allocate(DType::kF32, {depth, columns})});
  graph.outputs = {{"y", b.matmul(graph.inputs[0].value, weights, DType::kF32)}};
  return prepared(graph, Precision::kAuto);
}

TEST(Precision, ScalesEachRowOfARawInputThatIsLargeOrUnaligned) {
  for (const FusedModel& model : {prepared_product(600, 600), prepared_product(7, 8)}) {
    EXPECT_THAT(outline(model),
                ElementsAre("pack in0 -> t:f16 t", "pack w -> d:f16 d", "product t:f16 d:f16 t d -> out0"));
  }
}

TEST(Precision, ReadsARawInputInTf32WhereTheProductIsNarrowOrShallow) {
  for (const FusedModel& model : {prepared_product(600, 8), prepared_product(8, 600)}) {
    EXPECT_THAT(outline(model), ElementsAre("pack w -> d", "product in0 d -> out0"));
    EXPECT_EQ(model.regions.back().as<anchor::Product>()->operand, Operand::kTf32);
  }
}

TEST(Precision, StoresABoundedValueAsTheProductReadsIt) {
  const FusedModel model = prepared("%a = map(%x) TANH %y = matmul(%a, %w) result=f32");
  EXPECT_THAT(outline(model), ElementsAre("map in0 -> t:f16", "pack w -> d:f16 d", "product t:f16 d:f16 d -> out0"));
  EXPECT_EQ(model.regions[0].stores[0].scale, 0x1p15);
}

TEST(Precision, KeepsAResidualInFloat32) {
  EXPECT_THAT(outline(prepared("%a = map(%x) TANH %p = matmul(%a, %w) result=f32 %y = map(%p, %a) ADD")),
              Contains("map in0 -> t"));
}

TEST(Precision, StrictRoundsNothing) {
  EXPECT_THAT(outline(prepared("%a = map(%x) TANH %y = matmul(%a, %w) result=f32", Precision::kStrict)),
              ElementsAre("map in0 -> t", "pack w -> d", "product t d -> out0"));
}

anchor::Recurrence prepared_layer(CellKind kind, const Activation& activation, bool takes_state,
                                  Precision precision = Precision::kAuto) {
  Graph graph;
  Builder b(graph);
  const auto input = [&](const Dims& shape) {
    return graph.inputs.emplace_back(NamedValue{"x", b.add(ops::Input{{DType::kF32, shape}})}).value;
  };
  const int64_t rows = kind == CellKind::kLstm ? 4 : kind == CellKind::kGru ? 3 : 1;
  RecurrentLayer layer{.kind = kind, .directions = {{.activations = {activation, activation, activation}}}};
  if (kind != CellKind::kRnn) layer.directions[0].activations[0] = [](Expr x) { return sigmoid(x); };
  layer.hidden_size = 1;
  layer.input = input({5, 2, 8});
  layer.input_weights = input({1, rows, 8});
  layer.recurrent_weights = input({1, rows, 1});
  if (takes_state) layer.initial_state = input({1, 2, 1});
  graph.outputs = {{"y", add_recurrent_layer(b, layer)[0]}};
  return std::get<anchor::Recurrence>(prepared(graph, precision).regions.back().anchor);
}

Expr bounded(Expr x) { return tanh(x); }

TEST(Precision, RunsABoundedStateInFp16) {
  const anchor::Recurrence lstm = prepared_layer(CellKind::kLstm, bounded, false);
  EXPECT_EQ(lstm.operand, Operand::kFp16);
  EXPECT_EQ(lstm.state_scale, 0x1p15);
  EXPECT_FALSE(lstm.scales_initial_state);
}

TEST(Precision, DoesNotTrustACallersState) {
  const anchor::Recurrence lstm = prepared_layer(CellKind::kLstm, bounded, true);
  EXPECT_TRUE(lstm.scales_initial_state);
  EXPECT_FALSE(lstm.initial_state_lingers);
  EXPECT_TRUE(prepared_layer(CellKind::kGru, bounded, true).initial_state_lingers);
}

TEST(Precision, KeepsTheRangeOfAnUnboundedState) {
  EXPECT_EQ(prepared_layer(CellKind::kRnn, formulas::relu, false).operand, Operand::kTf32);
  EXPECT_EQ(prepared_layer(CellKind::kGru, formulas::relu, false, Precision::kFast).operand, Operand::kBf16);
  EXPECT_EQ(prepared_layer(CellKind::kLstm, bounded, false, Precision::kStrict).operand, Operand::kFp32);
}

}  // namespace
}  // namespace fusible
