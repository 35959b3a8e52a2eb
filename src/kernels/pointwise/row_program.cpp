#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ir/phases.h"
#include "kernels/common/epilogue.h"
#include "kernels/families.h"
#include "kernels/pointwise/anchors.h"
#include "kernels/work.h"

namespace fusible {
namespace {

constexpr int kLeastThreads = 128, kMostLanes = 512;

// Whether the largest tensor that it reads has its rows side by side, as when the reduced axis is not the last.
bool runs_across(const Region& region) {
  if (region.row_length != 0) return false;
  bool across = false;
  for (const Access* read : region.reads()) {
    const auto inner_stride = [&](int axis) {
      return read->view.axes[axis].empty() ? 0 : read->view.axes[axis].back().stride;
    };
    if (inner_stride(0) == 0 || inner_stride(1) == 0) continue;
    if (inner_stride(1) == 1) return false;
    across |= inner_stride(0) == 1;
  }
  return across;
}

int vector_for(const Region& region) {
  if (runs_across(region)) return 1;
  const bool is_narrow = std::ranges::any_of(
      region.accesses(), [](const Access* access) { return is_half(access->dtype) || is_code(access->dtype); });
  return static_cast<int>(std::gcd<int64_t>(is_narrow ? 8 : 4, region.domain[1].known_divisor()));
}

int threads_for(const Region& region, int lanes) {
  // Eight rows side by side fill a sector.
  return std::clamp(runs_across(region) ? 32 * lanes : lanes, kLeastThreads, kMostLanes);
}

int64_t pieces_at_once(const Region& region) {
  constexpr int kRegisters = 32;
  return std::clamp<int64_t>(kRegisters / (vector_for(region) * std::max<int64_t>(std::ssize(region.reads()), 1)), 1,
                             8);
}

class RowProgram final : public Family {
 public:
  std::string_view name() const override { return "row_program"; }
  bool serves(const Region& region) const override { return has_plain_anchor(region) && region.program.reduces_rows(); }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    constexpr int kRegistersForLoads = 64;
    const Region& region = problem.region;
    const int vector = vector_for(region);
    const int64_t pieces = std::max<int64_t>(problem.count(region.domain[1]) / vector, 1);
    const int64_t most_held =
        std::clamp<int64_t>(kRegistersForLoads / (vector * (std::ssize(region.reads()) + 1)), 1, 8);
    // Enough lanes to hold a row, and more where few rows would leave the device idle.
    const int64_t to_fill =
        ceil_div(int64_t{256} * problem.target.multiprocessors, std::max<int64_t>(problem.count(region.domain[0]), 1));
    const int64_t wanted =
        std::max({ceil_div(pieces, most_held), std::min(to_fill, pieces), std::min<int64_t>(pieces, 8)});
    const auto lanes = static_cast<int>(
        std::bit_ceil<std::uint64_t>(std::min<int64_t>(wanted, runs_across(region) ? kMostLanes / 8 : kMostLanes)));
    return {{{"lanes", lanes}, {"held", static_cast<int>(std::min(ceil_div(pieces, int64_t{lanes}), most_held))}}};
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    const Region& region = problem.region;
    const Work work = count_work(problem);
    // What the registers do not hold of a row takes a trip to memory for each few pieces, in each pass.
    const double pieces = problem.at(region.domain[1]) / (vector_for(region) * tactic["lanes"]);
    const double trips = std::max(pieces - tactic["held"], 0.0) / static_cast<double>(pieces_at_once(region));
    const double waiting_us = trips * (std::ranges::max(count_phases(region.program)) + 1) * 0.7 * kMemoryLatencyUs;
    return 1.3 * kMemoryLatencyUs + std::max({work.memory_us, work.compute_us, waiting_us});
  }

  Kernel build(const Region& shaped, const Target& target, const Tactic& tactic) const override {
    const int threads = threads_for(shaped, tactic["lanes"]);
    const Region region = with_three_axes(shaped, 0, 1);
    Source source(region, target);
    source.define("kThreads", threads);
    source.define("kLanes", tactic["lanes"]);
    source.define("kHeld", tactic["held"]);
    source.define("kAtOnce", pieces_at_once(shaped));
    source.define("kAcross", runs_across(shaped) ? 1 : 0);
    source.define("kVector", vector_for(shaped));
    source.define("kBlockLanes", shaped.row_length / vector_for(shaped));
    source.define_size("row_count", region.domain[1]);
    source.define_size("column_count", region.domain[2]);
    define_plain_anchor(source, region);
    source.include("pointwise/row_program.cuh");
    return source.finish({.threads = threads,
                          .blocks = ceil_div(region.domain[1], threads / tactic["lanes"]),
                          .shared_bytes = 8 * threads});
  }
};

}  // namespace

const Family& families::row_program() {
  static const RowProgram family;
  return family;
}

}  // namespace fusible
