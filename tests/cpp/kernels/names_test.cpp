#include <gmock/gmock.h>

#include "compile/tuner.h"
#include "kernels/models.h"
#include "ops/sources.h"
#include "plan/targets.h"

namespace fusible {
namespace {

constexpr const char* kName = "\"*/\n#error from_the_model\n";

Graph with_hostile_names(const Graph& graph) {
  Graph renamed;
  renamed.symbols.assign(graph.symbols.size(), kName);
  for (Node node : graph.nodes()) {
    node.sources = {kName};
    if (const auto* constant = node.op.as<ops::Constant>()) node.op = ops::Constant{kName, constant->value};
    renamed.add(std::move(node));
  }
  for (const NamedValue& input : graph.inputs) renamed.inputs.push_back({kName + input.name, input.value});
  for (const NamedValue& output : graph.outputs) renamed.outputs.push_back({kName + output.name, output.value});
  return renamed;
}

class NamesTest : public ModelTest, public testing::WithParamInterface<ModelSpec> {};

TEST_P(NamesTest, NeverReachGeneratedSource) {
  build(GetParam());
  const Target& target = find_target("h100");
  const LoweredModel model = lower(with_hostile_names(graph_), Precision::kAuto, target);
  Cache cache;
  std::vector<Step> steps = Tuner{model, cache, "no card"}.choose_steps(sizes());
  for (const Region& region : model.load_regions) steps.push_back(guess_steps({region}, target, sizes())[0]);
  int sources = 0;
  for (const Step& step : steps) {
    const Kernel kernel = family_of(step.tactic).build(step.region, target, step.tactic);
    if (const auto* generated = std::get_if<GeneratedKernel>(&kernel)) {
      EXPECT_THAT(generated->source, testing::Not(testing::HasSubstr("from_the_model")));
      ++sources;
    }
  }
  EXPECT_GT(sources, 0);
}

const std::vector<ModelSpec> kModels = {
    {"lstm", LayerSpec{.hidden = 32, .batch = 4, .steps = 9}},
    {"product", ProductSpec{.m = 100, .n = 64, .k = 64, .has_norm = true}},
    {"attention", AttentionSpec{64, 64, 64, 64}},
    {"rows", RowsSpec{64, 96, DType::kF16}},
    {"gather", GatherSpec{256, 64}},
    {"ordered", OrderedSpec{3, 25}},
    {"image", ImageSpec{28, 16, 64}},
    {"nvfp4", QuantizedSpec{.m = 16, .n = 128, .k = 128, .inner = 128}},
};

INSTANTIATE_TEST_SUITE_P(EveryFamily, NamesTest, testing::ValuesIn(kModels), testing::PrintToStringParamName());

}  // namespace
}  // namespace fusible
