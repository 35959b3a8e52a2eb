#include "compile/trial.h"

#include <gmock/gmock.h>

#include <cmath>

#include "compile/lower.h"
#include "cpu/backend.h"
#include "cpu/runner.h"
#include "plan/targets.h"

namespace fusible {
namespace {

class TooLarge final : public Executable {
 public:
  std::unique_ptr<Launch> bind(const Sizes& /*sizes*/) const override { throw OutOfMemory("there is no room"); }
};

using TrialTest = cpu::GraphTest;

TEST_F(TrialTest, SkipsWhatCannotLaunchAndNamesTheCauseIfNothingCan) {
  output(b_->map({input(random(DType::kF32, {8}))}, [](auto in) { return in[0] + in[0]; }));
  const LoweredModel model = lower(graph_, Precision::kAuto, find_target("cpu"));
  const auto backend = cpu::make_backend();
  const std::vector<Step> steps{{model.call_regions[0][0][0]}};
  const LoadedSteps good{steps, backend->load(steps)};
  const LoadedSteps bad{steps, {std::make_shared<TooLarge>()}};
  Trial trial(*backend, model.buffers, std::vector<void*>(model.buffers.size()), steps[0].region, {});

  const std::vector<double> times = trial.time(std::array{bad, good}, 1);
  EXPECT_TRUE(std::isinf(times[0]) && std::isfinite(times[1]));
  EXPECT_THAT([&] { trial.time(std::array{bad, bad}, 1); }, testing::ThrowsMessage<OutOfMemory>("there is no room"));
}

}  // namespace
}  // namespace fusible
