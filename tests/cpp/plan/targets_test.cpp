#include "plan/targets.h"

#include <gtest/gtest.h>

#include "fusible/error.h"

namespace fusible {
namespace {

const Card kH100{"NVIDIA H100 80GB HBM3", 90, 132, 232448};
const Card kA10{"NVIDIA A10", 86, 72, 101376};

TEST(Targets, ACardGetsTheMostSimilarTargetWithItsOwnLimits) {
  EXPECT_EQ(own_target(kH100).name, "h100");
  EXPECT_EQ(own_target({"NVIDIA H200", 90, 132, 232448}).name, "h200");
  EXPECT_EQ(own_target({"NVIDIA GeForce RTX 4090", 89, 128, 101376}).name, "rtx4090");
  EXPECT_EQ(own_target({"NVIDIA H100 PCIe", 90, 114, 232448}).multiprocessors, 114);
  EXPECT_EQ(own_target(kA10).architecture(), "sm_86");
  EXPECT_THROW(own_target({"Tesla T4", 75, 40, 65536}), Error);
}

TEST(Targets, RunOnlyWhereTheirInstructionsExist) {
  EXPECT_TRUE(can_run(kH100, find_target("rtx4090")));
  EXPECT_FALSE(can_run(kA10, find_target("h100")));
  EXPECT_FALSE(can_run({"NVIDIA B200", 100, 148, 232448}, find_target("h100")));
  const Target fitted = fit_to(kA10, find_target("a100"));
  EXPECT_EQ(fitted.multiprocessors, 72);
  EXPECT_EQ(fitted.shared_bytes, 101376);
}

}  // namespace
}  // namespace fusible
