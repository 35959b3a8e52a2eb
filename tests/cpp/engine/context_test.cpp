#include <gmock/gmock.h>

#include <numeric>

#include "cpu/runner.h"
#include "engine/file.h"
#include "temporary_folder.h"

namespace fusible {
namespace {

using ContextTest = cpu::GraphTest;

TEST_F(ContextTest, AnOutputMayOverwriteAnInput) {
  const Value state = input(random(DType::kF32, {3, 3}));
  output(b_->map({b_->transpose(state, {1, 0})}, [](auto in) { return in[0] + 1; }));
  output(b_->map({state}, [](auto in) { return -in[0]; }));
  const TemporaryFolder folder;
  write_engine_file(folder.path() / "engine", {graph_});
  Context context = load(folder.path() / "engine", {.device = "cpu"}).context();

  std::array<float, 9> values{};
  std::array<float, 9> negated{};
  std::iota(values.begin(), values.end(), 0.0F);
  context.prepare(std::array{Shape{3, 3}});
  context.enqueue(std::array<const void*, 1>{values.data()}, std::array<void*, 2>{values.data(), negated.data()});
  context.synchronize();
  EXPECT_THAT(values, testing::ElementsAre(1, 4, 7, 2, 5, 8, 3, 6, 9));
  EXPECT_THAT(negated, testing::ElementsAre(0, -1, -2, -3, -4, -5, -6, -7, -8));
}

}  // namespace
}  // namespace fusible
