#include "fusible/definition.h"

#include <gmock/gmock.h>

#include "refusal.h"

namespace fusible {
namespace {

Tensor pair(float first, float second) {
  Tensor tensor = Tensor::allocate(DType::kF32, {2});
  tensor.as<float>()[0] = first;
  tensor.as<float>()[1] = second;
  return tensor;
}

Definition biased() {
  return {.inputs = {{"x", DType::kF32, {"count"}}},
          .weights = {{"bias", pair(0, 0)}},
          .nodes = {{"Add", "add", {"x", "bias"}, {"y"}}},
          .outputs = {"y"}};
}

std::vector<float> run(const Engine& engine) {
  const Tensor y = engine.run({{"x", pair(1, 2)}}).at("y");
  return {y.as<float>(), y.as<float>() + y.count()};
}

TEST(Definition, ARefitGivesANewEngineAndLeavesTheOld) {
  const Engine old = compile(inspect(biased()), {.device = "cpu"});
  EXPECT_THAT(run(refit(old, {{"bias", pair(10, 20)}})), testing::ElementsAre(11, 22));
  EXPECT_THAT(run(old), testing::ElementsAre(1, 2));
}

TEST(Definition, RefusesWhatItCannotRead) {
  Definition definition = biased();
  definition.nodes[0].op = "Plus";
  EXPECT_REFUSAL(inspect(definition), "unsupported ops: Plus (node 'add')");
  definition.weights["bias"].device.kind = Device::Kind::kCuda;
  EXPECT_REFUSAL(inspect(definition), "'bias' is on cuda:0, but must be on the host");
  definition.inputs[0].shape = {-2};
  EXPECT_REFUSAL(inspect(definition), "input 'x' has a negative size");
}

}  // namespace
}  // namespace fusible
