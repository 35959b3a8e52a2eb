#include <gmock/gmock.h>

#include <cmath>

#include "compile/describe.h"
#include "compile/tuner.h"
#include "kernels/models.h"
#include "plan/targets.h"

namespace fusible {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Matches;
using testing::StartsWith;

class SelectTest : public ModelTest {
 protected:
  PlanReport plan_for(const std::string& target, const Sizes& at, Precision precision = Precision::kAuto) {
    const LoweredModel model = lower(graph_, precision, find_target(target));
    Cache cache;
    return describe(model, Tuner{model, cache, "no card"}.choose_steps(at), at);
  }
};

TEST_F(SelectTest, ALayerIsThreeLaunchesOnEveryGpuAtAnyLength) {
  build({"", LayerSpec{.features = 293, .hidden = 128, .directions = 2, .batch = 1, .steps = 1}});
  const auto kind = [](const char* name) { return Field(&StepReport::kind, name); };
  for (const char* target : {"h100", "a100", "rtx4090", "rtx5090"}) {
    for (const int64_t steps : {60, 600}) {
      EXPECT_THAT(plan_for(target, {32, steps}).steps, ElementsAre(kind("reduce"), kind("gemm"), kind("rnn")))
          << target;
    }
  }
}

TEST_F(SelectTest, ALargeOutputHoldsATemporaryUntilItIsWritten) {
  build({"", LayerSpec{.features = 264, .hidden = 264, .batch = 1, .steps = 1}});
  constexpr int64_t kStepInputBytes = 4 * 4 * 264, kPackedBytes = 2 * 264;
  EXPECT_LT(plan_for("h100", {256, 1000}).workspace_bytes, 256'000 * (kStepInputBytes + kPackedBytes / 2));
  EXPECT_GT(plan_for("h100", {16, 100}).workspace_bytes, 1600 * (kStepInputBytes + kPackedBytes));
}

TEST_F(SelectTest, ANarrowMlpWithItsNormIsOneStepOnHopperAndTwoElsewhere) {
  build({"", ProductSpec{.m = 1, .n = 256, .k = 256, .dtype = DType::kF16, .has_norm = true, .inner = 1024}});
  EXPECT_THAT(plan_for("h100", {100'000, 1}).steps, ElementsAre(Field(&StepReport::kernel, StartsWith("wgmma_chain"))));
  EXPECT_EQ(plan_for("a100", {100'000, 1}).steps.size(), 2);
}

TEST_F(SelectTest, OnlyStepsThatDoNotNeedEachOtherRunSideBySide) {
  const auto beside = [](const PlanReport& plan) {
    std::vector<bool> joins;
    for (const StepReport& step : plan.steps) joins.push_back(Matches(Contains(HasSubstr("runs beside")))(step.notes));
    return joins;
  };
  const Value x = input(random(DType::kF16, {4, 64}));
  const Value first = b_->matmul(x, constant(random(DType::kF16, {64, 2000})), DType::kF16);
  const Value other =
      b_->matmul(input(random(DType::kF16, {4, 64})), constant(random(DType::kF16, {64, 8})), DType::kF16);
  output(b_->matmul(b_->concat({first, other}, 1), constant(random(DType::kF16, {2008, 8})), DType::kF16));
  EXPECT_THAT(beside(plan_for("h100", {})), ElementsAre(false, true, false));
  EXPECT_THAT(beside(plan_for("a100", {})), ElementsAre(false, false, false));
}

TEST_F(SelectTest, ThePlanSaysWhyAFamilyWasRefused) {
  build({"", LayerSpec{.features = 21, .hidden = 512, .batch = 1, .steps = 1}});
  const PlanReport plan = plan_for("rtx4090", {4, 100});
  EXPECT_THAT(plan.steps[1].notes, Contains(HasSubstr("wgmma needs sm_90")));
  EXPECT_THAT(plan.steps[2].notes, Contains(HasSubstr("the target has no clusters")));
  EXPECT_THAT(plan.steps[2].kernel, StartsWith("rnn_grid"));
}

TEST_F(SelectTest, StrictKeepsFloat32AndGivesLargeProductsToTheLibrary) {
  build({"", LayerSpec{.features = 512, .hidden = 256, .batch = 1, .steps = 1}});
  const PlanReport plan = plan_for("h100", {64, 200}, Precision::kStrict);
  EXPECT_THAT(plan.steps, testing::Each(Field(&StepReport::precision, "fp32")));
  EXPECT_THAT(plan.steps, Contains(Field(&StepReport::kernel, "cublaslt")));
}

TEST_F(SelectTest, EveryLayerHasKernelsThatFitEveryTarget) {
  std::mt19937 random(7);
  const auto up_to = [&](double most) {
    return std::lround(std::pow(most, std::uniform_real_distribution<double>()(random)));
  };
  for (int round = 0; round < 25; ++round) {
    reset();
    build({"", LayerSpec{.kind = static_cast<CellKind>(round % 3),
                         .features = up_to(50),
                         .hidden = up_to(1200),
                         .batch = 1,
                         .steps = 1,
                         .has_states = round % 2 == 0,
                         .resets_before = round % 4 == 0}});
    const Sizes at{up_to(1000), up_to(1000)};
    const Target& target = all_targets()[round % (all_targets().size() - 1)];
    for (const auto& decompositions : lower(graph_, Precision::kAuto, target).call_regions) {
      for (const Alternative& alternative : shortlist(decompositions, target, at)) {
        const Step& step = alternative.steps.back();
        const auto kernel = std::get<GeneratedKernel>(family_of(step.tactic).build(step.region, target, step.tactic));
        EXPECT_LE(kernel.shared_bytes, target.shared_bytes) << alternative.to_string();
        const bool may_crowd = step.tactic.family == "rnn_cluster" && 2 * kernel.shared_bytes <= target.shared_bytes;
        EXPECT_FALSE(may_crowd && kernel.overlaps) << alternative.to_string();
        EXPECT_LE(kernel.cluster, target.largest_cluster());
        EXPECT_TRUE(!kernel.cooperative || kernel.blocks.evaluate(at) <= target.multiprocessors);
      }
    }
  }
}

}  // namespace
}  // namespace fusible
