#include "plan/memory.h"

#include <algorithm>
#include <set>

#include "base/integers.h"

namespace fusible {

MemoryPlan plan_memory(std::span<const Lifetime> lifetimes) {
  constexpr int64_t kAlignment = 256;
  using Range = std::pair<int64_t, int64_t>;

  // Largest first: the small ones then fill the gaps.
  std::vector<int64_t> order = first_integers(std::ssize(lifetimes));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return lifetimes[i].bytes; });

  MemoryPlan plan{std::vector<std::size_t>(lifetimes.size())};
  std::vector<std::vector<Range>> taken_at_step;
  for (const int64_t i : order) {
    const auto [exact_bytes, first, last] = lifetimes[i];
    const int64_t bytes = round_up(static_cast<int64_t>(exact_bytes), kAlignment);
    if (std::ssize(taken_at_step) <= last) taken_at_step.resize(last + 1);
    const auto steps = std::span(taken_at_step).subspan(first, last - first + 1);
    std::set<Range> taken;
    for (const std::vector<Range>& ranges : steps) taken.insert(ranges.begin(), ranges.end());
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin - offset >= bytes) break;
      offset = std::max(offset, end);
    }
    const int64_t end = checked_add(offset, bytes);
    for (std::vector<Range>& ranges : steps) ranges.emplace_back(offset, end);
    plan.offsets[i] = offset;
    plan.bytes = std::max<std::size_t>(plan.bytes, end);
  }
  return plan;
}

}  // namespace fusible
