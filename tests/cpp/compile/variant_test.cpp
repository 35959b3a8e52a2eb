#include "compile/variant.h"

#include <gtest/gtest.h>

#include "compile/compiled_model.h"
#include "compile/tuner.h"
#include "kernels/models.h"
#include "plan/targets.h"

namespace fusible {
namespace {

// Sizes are batch and time.
class ChooseVariant : public ModelTest {
 protected:
  void SetUp() override {
    build({"lstm", LayerSpec{.hidden = 1024, .batch = 1, .steps = 1}});
    model_ = lower(graph_, Precision::kAuto, find_target("h100"));
  }

  Variant variant_at(const Sizes& sizes) { return {sizes, {Tuner{model_, cache_, "no card"}.choose_steps(sizes)}}; }
  const Sizes& choose(const Variant& a, const Variant& b, const Sizes& sizes) const {
    return choose_variant(std::array{&a, &b}, model_.target, sizes).sizes;
  }

  LoweredModel model_;
  Cache cache_;
};

TEST_F(ChooseVariant, FollowsTheBatchWhereTheNearestWouldBeSlow) {
  const Variant usual = variant_at({8, 10});
  const Variant most = variant_at({256, 2000});
  EXPECT_EQ(choose(usual, most, {4, 2000}), usual.sizes);
  EXPECT_EQ(choose(usual, most, {256, 10}), most.sizes);
}

TEST_F(ChooseVariant, KeepsWhatWasMeasuredAgainstTheCostModel) {
  const Variant predicted = variant_at({1, 1000});
  const Variant measured{{1, 100}, variant_at({256, 2000}).loaded};
  EXPECT_EQ(choose(predicted, measured, {1, 100}), measured.sizes);
  EXPECT_EQ(choose(predicted, measured, {1, 101}), measured.sizes);
}

TEST_F(ChooseVariant, TheCpuSharesOneAmongAllSizes) {
  CompiledModel compiled(graph_, Precision::kAuto, {{1, 1}, {8, 10}, {64, 100}}, place("cpu", {}, {}), {});
  for (const Sizes& sizes : {Sizes{1, 1}, Sizes{64, 100}, Sizes{999, 999}}) {
    EXPECT_EQ(&compiled.variant_for(sizes), &compiled.variant_for({8, 10}));
  }
}

}  // namespace
}  // namespace fusible
