// The regions of a transformer's block, and the operands that a GPU's kernels get.
#include <gmock/gmock.h>

#include <cmath>

#include "ops/builder.h"
#include "ops/formulas.h"
#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/fuse.h"
#include "passes/precision.h"
#include "passes/text_form.h"

namespace fusible {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Encoder : public testing::Test {
 protected:
  static constexpr int64_t kWidth = 16;

  Encoder() { graph_.symbols = {"batch", "tokens"}; }

  Value input(const Dims& shape, DType dtype = DType::kF32) {
    return graph_.inputs.emplace_back(NamedValue{"x", b_.add(ops::Input{{dtype, shape}})}).value;
  }
  Value tokens() { return input({batch_, tokens_, kWidth}); }

  Value weights(Shape shape, double value) {
    const Tensor tensor = Tensor::allocate(DType::kF32, std::move(shape));
    for (int64_t i = 0; i < tensor.count(); ++i) write_element(tensor, i, value);
    return b_.add(ops::Constant{"", tensor});
  }
  Value add(Value x, Value y) {
    return b_.map({x, y}, [](auto in) { return in[0] + in[1]; });
  }
  // A column of weights is 4 * `weight` long.
  Value linear(Value x, double weight = 0.5) {
    return add(b_.matmul(x, weights({kWidth, kWidth}, weight), DType::kF32), weights({kWidth}, -1));
  }
  // Its rows are 4 long.
  Value norm(Value x) {
    return b_.map({x}, [](auto in) { return in[0] / sqrt(row_mean(in[0] * in[0]) + 1e-5); });
  }

  Value attend(Value q, Value k, Value v) {
    const Value scores = b_.matmul(q, b_.transpose(k, {0, 1, 3, 2}), DType::kF32);
    return b_.matmul(b_.cast(b_.map({scores}, [](auto in) { return formulas::softmax(in[0] * 0.25); }), b_.dtype(v)), v,
                     b_.dtype(v));
  }

  Value self_attention(Value x, double weight = 0.5) {
    std::vector<Value> parts(3);
    for (Value& part : parts) part = b_.transpose(b_.reshape(linear(x, weight), {batch_, tokens_, 2, 8}), {0, 2, 1, 3});
    return linear(b_.reshape(b_.transpose(attend(parts[0], parts[1], parts[2]), {0, 2, 1, 3}), b_.shape(x)));
  }

  // Without the regions that run at load.
  FusedModel lower(Value output, Precision precision = Precision::kAuto) {
    graph_.outputs = {{"y", output}};
    RemovalLog log;
    FusedModel model = fuse(merge_products(merge_maps(canonicalize(graph_, log), log), log));
    prepare_operands(model, precision);
    std::erase_if(model.regions, std::mem_fn(&Region::runs_at_load));
    return model;
  }

  static const Region& attention_in(const FusedModel& model) {
    return *std::ranges::find_if(model.regions, [](const Region& region) { return region.as<anchor::Attention>(); });
  }

  Graph graph_;
  Builder b_{graph_};
  Dim batch_ = Dim::symbol(0), tokens_ = Dim::symbol(1);
};

TEST_F(Encoder, RunsAFloat32BlockAfterANormInFp16WithNoPackStep) {
  const Value x = norm(tokens());
  const FusedModel model = lower(norm(add(x, self_attention(x))));
  EXPECT_THAT(
      outline(model),
      ElementsAre("reduce in0 -> t t:f16", "product t:f16 d:f16 d d -> t:f16", "attention t:f16 t:f16 t:f16 -> t:f16",
                  testing::MatchesRegex("product t:f16 d:f16 (t w|w t) d -> t"), "reduce t -> out0"));
}

TEST_F(Encoder, UndoesTheScalesOfAttentionsOperandsInItsPrograms) {
  const FusedModel model = lower(self_attention(norm(tokens())));
  const Region& region = attention_in(model);
  for (const Access& operand : region.operands) {
    EXPECT_EQ(operand.bound, 4 * 2 + 1);
    EXPECT_EQ(operand.scale, 0x1p15 / 16);
    EXPECT_EQ(operand.view.to_string(), "[s0:48*s1, 2:8, s1:48, 8:1]");
  }
  const auto at_one = [](const Program& program) {
    return to_double(ops::evaluate_program(program, std::array<Scalar, 1>{1.0})[0]);
  };
  EXPECT_EQ(at_one(region.as<anchor::Attention>()->score), 0.25 * 0x1p-22);
  EXPECT_EQ(at_one(region.program), 0x1p-11);
}

TEST_F(Encoder, KeepsTheRangeOfAttentionWithHugeWeights) {
  const Value y = self_attention(norm(tokens()), 1e6);
  EXPECT_EQ(attention_in(lower(y)).as<anchor::Attention>()->operand, Operand::kTf32);
  EXPECT_EQ(attention_in(lower(y, Precision::kFast)).as<anchor::Attention>()->operand, Operand::kBf16);
  EXPECT_EQ(attention_in(lower(y, Precision::kStrict)).as<anchor::Attention>()->operand, Operand::kFp32);
}

TEST_F(Encoder, AlignsOddHeadsAndCopiesAGroupOnce) {
  const Value q = input({batch_, 6, tokens_, 5}, DType::kF16);
  const Value shared = b_.reshape(
      b_.broadcast_to(input({batch_, 2, 1, tokens_, 5}, DType::kF16), {batch_, 2, 3, tokens_, 5}), b_.shape(q));
  const FusedModel model = lower(attend(q, shared, shared));
  EXPECT_EQ(attention_in(model).operands[0].view.to_string(), "[s0:48*s1, 6:8*s1, s1:8, 5:1]");
  EXPECT_EQ(attention_in(model).operands[1].view.to_string(), "[s0:16*s1, 2:8*s1 3:0, s1:8, 5:1]");
  EXPECT_EQ(to_string(model.regions[1].domain), "[s0, 2, s1, 5]");
}

TEST_F(Encoder, LeavesAHeadAboveTheLimitToProductsAndSaysWhy) {
  const Value x = input({batch_, 2, tokens_, 264}, DType::kF16);
  EXPECT_THAT(lower(attend(x, x, x)).regions.back().notes, ElementsAre(HasSubstr("at most 256")));
}

TEST_F(Encoder, KeepsABiasAndAnActivationInTheEpilogueAcrossLayouts) {
  const Value rows =
      b_.matmul(b_.reshape(tokens(), {batch_ * tokens_, kWidth}), weights({kWidth, kWidth}, 1), DType::kF32);
  const Value turned = b_.transpose(add(b_.reshape(rows, {batch_, tokens_, kWidth}), weights({kWidth}, 2)), {2, 0, 1});
  EXPECT_THAT(outline(lower(b_.map({turned}, [](auto in) { return tanh(in[0]); }), Precision::kStrict)),
              ElementsAre("product in0 d w -> out0"));
}

TEST_F(Encoder, StoresASumThroughAStrideOfZero) {
  const FusedModel model = lower(b_.reduce({tokens()}, {1}, false, [](auto in) { return row_sum(in[0]); }));
  ASSERT_THAT(outline(model), ElementsAre("reduce in0 -> out0"));
  EXPECT_EQ(model.regions[0].loads[0].view.to_string(), "[s0:16*s1 16:1, s1:16]");
  EXPECT_EQ(model.regions[0].stores[0].view.to_string(), "[16*s0:1, s1:0]");
}

}  // namespace
}  // namespace fusible
