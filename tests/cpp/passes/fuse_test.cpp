#include "passes/fuse.h"

#include <gmock/gmock.h>

#include "passes/text_form.h"

namespace fusible {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

FusedModel fused(const std::string& body, const std::string& outputs = R"("y" %y)") {
  return fuse(graph_of(R"(%x = input() type=f32[s0, s1, 8] %w = constant() name="w" value=#2 )" + body +
                       R"( inputs("x" %x) outputs()" + outputs + ")"));
}

TEST(Fuse, JoinsMapsToTheProductBeforeThem) {
  const FusedModel model = fused(R"(%p = matmul(%x, %w) result=f32 from ["/MatMul"]
                                    %a = map(%p) TANH from ["/Tanh"] %b = map(%a, %p) TIMES %y = map(%b, %x) ADD)");
  EXPECT_THAT(outline(model), ElementsAre("product in0 w in0 -> out0"));
  EXPECT_THAT(model.regions[0].sources, ElementsAre("/MatMul", "/Tanh"));
  EXPECT_EQ(to_string(model.regions[0].domain), "[1, s0*s1, 8]");
}

TEST(Fuse, GivesEachRegionOneAnchor) {
  EXPECT_THAT(outline(fused("%p = matmul(%x, %w) result=f32 %q = matmul(%x, %w) result=f32 %y = map(%p, %q) ADD")),
              ElementsAre("product in0 w -> t", "product in0 w t -> out0"));
}

TEST(Fuse, ComputesASharedValueOnce) {
  EXPECT_THAT(outline(fused("%a = map(%x) TANH %y = matmul(%a, %w) result=f32", R"("y" %y, "a" %a)")),
              ElementsAre("map in0 -> out1", "product out1 w -> out0"));
}

TEST(Fuse, RunsWhatFollowsFromWeightsAtLoad) {
  const FusedModel model = fused("%v = map(%w) TANH %y = matmul(%x, %v) result=f32");
  EXPECT_THAT(outline(model), ElementsAre("map w -> d", "product in0 d -> out0"));
  EXPECT_TRUE(model.regions[0].runs_at_load());
  EXPECT_FALSE(model.regions[1].runs_at_load());
}

TEST(Fuse, ReadsAndStoresThroughLayouts) {
  const FusedModel model = fused(R"(%a = slice(%x) axis=2 start=7 size=4 step=-2 %b = map(%a) TANH
                                    %y = transpose(%b) perm=[1, 0, 2])");
  EXPECT_THAT(outline(model), ElementsAre("map in0 -> out0"));
  EXPECT_EQ(model.regions[0].loads[0].view.to_string(), "[s0:8*s1, s1:8, 4:-2]");
  EXPECT_EQ(model.regions[0].stores[0].view.to_string(), "[s0:4, s1:4*s0, 4:1]");
}

TEST(Fuse, VisitsTheRowsOfABatchFirstInputInTheirOwnOrder) {
  const FusedModel model = fused("%a = transpose(%x) perm=[1, 0, 2] %y = matmul(%a, %w) result=f32");
  EXPECT_EQ(model.regions.at(0).operands[0].view.to_string(), "[1, s0*s1:8, 8:1]");
}

TEST(Fuse, StoresThePartsOfAConcatenationInPlace) {
  const FusedModel model = fused("%a = map(%x) TANH %b = matmul(%x, %w) result=f32 %y = concat(%a, %b, %x) axis=2");
  EXPECT_THAT(outline(model), ElementsAre("map in0 -> out0", "product in0 w -> out0", "copy in0 -> out0"));
  EXPECT_EQ(model.regions[1].stores[0].view.offset, 8);
}

TEST(Fuse, CopiesWhatStridesCannotExpressAndSaysWhy) {
  const FusedModel model = fused(R"(%a = transpose(%x) perm=[1, 0, 2] %b = reshape(%a) shape=[s0, s1, 8]
                                    %y = map(%b) TANH)");
  EXPECT_THAT(outline(model), ElementsAre("copy in0 -> t", "map t -> out0"));
  EXPECT_THAT(model.regions[0].notes, ElementsAre(HasSubstr("reshape")));
}

TEST(Fuse, FillsEachOutputThatNamesOneValue) {
  EXPECT_THAT(outline(fused("%y = map(%x) TANH", R"("y" %y, "again" %y, "x" %x)")),
              ElementsAre("map in0 -> out0", "copy out0 -> out1", "copy in0 -> out2"));
}

}  // namespace
}  // namespace fusible
