#include "plan/memory.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/integers.h"

namespace fusible {
namespace {

/// Ranges of bytes. Those that meet are merged.
class Ranges {
 public:
  void add(int64_t begin, int64_t end) {
    for (auto met = begins_.lower_bound(begin); met != begins_.end() && met->second <= end; met = begins_.erase(met)) {
      begin = std::min(begin, met->second);
      end = std::max(end, met->first);
    }
    begins_[end] = begin;
  }

  /// The least offset, from this one on, at which `bytes` meet none.
  int64_t find_gap(int64_t offset, int64_t bytes) const {
    for (auto next = begins_.upper_bound(offset); next != begins_.end() && next->second - offset < bytes; ++next) {
      offset = next->first;
    }
    return offset;
  }

 private:
  std::map<int64_t, int64_t> begins_;  // By their ends.
};

/// What is taken at each step, in a segment tree, so that neither a long lifetime nor a crowded step is slow.
class Timeline {
 public:
  explicit Timeline(std::size_t steps) : leaves_(std::bit_ceil(steps)), throughout_(2 * leaves_), ever_(2 * leaves_) {}

  /// Takes the lowest gap that is free from step `first` to step `last`.
  int64_t take(int first, int last, int64_t bytes) {
    std::vector<std::size_t> within, around;
    for (std::size_t low = leaves_ + first, end = leaves_ + last + 1; low < end; low /= 2, end /= 2) {
      if (low % 2 == 1) within.push_back(low++);
      if (end % 2 == 1) within.push_back(--end);
    }
    for (std::size_t low = leaves_ + first, high = leaves_ + last; low > 0; low /= 2, high /= 2) {
      around.push_back(low);
      if (high != low) around.push_back(high);
    }
    int64_t offset = 0;
    for (int64_t tried = -1; tried != offset;) {
      tried = offset;
      for (const std::size_t node : within) offset = ever_[node].find_gap(offset, bytes);
      for (const std::size_t node : around) offset = throughout_[node].find_gap(offset, bytes);
    }
    const int64_t end = checked_add(offset, bytes);
    for (const std::size_t node : within) {
      throughout_[node].add(offset, end);
      ever_[node].add(offset, end);
    }
    for (const std::size_t node : around) ever_[node].add(offset, end);
    return offset;
  }

 private:
  std::size_t leaves_;
  /// By node: what is taken in all of its steps, and in some. A node leaves out what one above it has throughout.
  std::vector<Ranges> throughout_, ever_;
};

}  // namespace

MemoryPlan plan_memory(std::span<const Lifetime> lifetimes) {
  constexpr int64_t kAlignment = 256;
  if (lifetimes.empty()) return {};

  // Largest first: the small ones then fill the gaps.
  std::vector<int64_t> order = first_integers(std::ssize(lifetimes));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return lifetimes[i].bytes; });

  MemoryPlan plan{std::vector<std::size_t>(lifetimes.size())};
  Timeline timeline(std::ranges::max(lifetimes, {}, &Lifetime::last).last + 1);
  for (const int64_t i : order) {
    const auto [exact_bytes, first, last] = lifetimes[i];
    const int64_t bytes = round_up(static_cast<int64_t>(exact_bytes), kAlignment);
    plan.offsets[i] = timeline.take(first, last, bytes);
    plan.bytes = std::max<std::size_t>(plan.bytes, plan.offsets[i] + bytes);
  }
  return plan;
}

}  // namespace fusible
