#include "plan/waves.h"

#include <algorithm>

namespace fusible {
namespace {

// Keeps the search linear.
constexpr std::size_t kLongestWave = 16;

bool reads_results(const Region& reader, const Region& writer) {
  return std::ranges::any_of(reader.reads(), [&](const Access* read) {
    return std::ranges::count(writer.stores, read->buffer, &Access::buffer) > 0;
  });
}

// The parts of a concatenation are in one buffer too, but start at different places.
bool store_together(const Region& a, const Region& b) {
  const auto is_same = [](const Access& x, const Access& y) {
    return x.buffer == y.buffer && x.view.offset == y.view.offset;
  };
  return std::ranges::find_first_of(a.stores, b.stores, is_same) != a.stores.end();
}

}  // namespace

std::vector<int> find_waves(std::span<const Step> steps, std::span<const LaunchTraits> launches) {
  std::vector<int> waves;
  for (std::size_t i = 0, first = 0; i < steps.size(); ++i) {
    const Region& region = steps[i].region;
    bool joins = i > 0 && i - first < kLongestWave && launches[i].overlaps;
    for (std::size_t other = first; joins && other < i; ++other) {
      const Region& earlier = steps[other].region;
      // A context has one set of counters, and only kernels with scratch memory use them.
      const bool share_counters = launches[i].scratch_bytes > 0 && launches[other].scratch_bytes > 0;
      joins = launches[other].overlaps && !share_counters && !reads_results(region, earlier) &&
              !reads_results(earlier, region) && !store_together(region, earlier);
    }
    if (!joins) first = i;
    waves.push_back(i == 0 ? 0 : waves.back() + (joins ? 0 : 1));
  }
  return waves;
}

}  // namespace fusible
