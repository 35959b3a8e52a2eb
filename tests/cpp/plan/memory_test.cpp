#include "plan/memory.h"

#include <gtest/gtest.h>

#include <random>

namespace fusible {
namespace {

TEST(MemoryPlan, AChainNeedsOnlyItsLargestPairOfNeighbours) {
  const std::vector<Lifetime> chain{{1024, 0, 1}, {4096, 1, 2}, {512, 2, 3}, {4096, 3, 4}, {256, 4, 5}};
  EXPECT_EQ(plan_memory(chain).bytes, 4096 + 1024);
}

TEST(MemoryPlan, ManyLifetimesMayLastToTheEnd) {
  constexpr int kSteps = 20'000;
  std::vector<Lifetime> lifetimes;
  for (int step = 0; step < kSteps; ++step) lifetimes.push_back({256, step, kSteps});
  EXPECT_EQ(plan_memory(lifetimes).bytes, 256 * kSteps);
}

TEST(MemoryPlan, LifetimesThatOverlapNeverShareAByte) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Lifetime> lifetimes(random() % 30);
    for (Lifetime& lifetime : lifetimes) {
      const int first = static_cast<int>(random() % 20);
      lifetime = {random() % 5000, first, first + static_cast<int>(random() % 6)};
    }
    const MemoryPlan plan = plan_memory(lifetimes);
    for (std::size_t i = 0; i < lifetimes.size(); ++i) {
      const std::size_t end = plan.offsets[i] + lifetimes[i].bytes;
      ASSERT_EQ(plan.offsets[i] % 256, 0);
      ASSERT_LE(end, plan.bytes);
      for (std::size_t j = 0; j < i; ++j) {
        const bool meet_in_time = lifetimes[i].first <= lifetimes[j].last && lifetimes[j].first <= lifetimes[i].last;
        const bool meet_in_memory =
            std::max(plan.offsets[i], plan.offsets[j]) < std::min(end, plan.offsets[j] + lifetimes[j].bytes);
        ASSERT_FALSE(meet_in_time && meet_in_memory) << "round " << round;
      }
    }
  }
}

}  // namespace
}  // namespace fusible
