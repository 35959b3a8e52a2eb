#include <algorithm>
#include <cmath>

#include "kernels/families.h"
#include "kernels/product/parts.h"
#include "kernels/work.h"

namespace fusible {
namespace {

int64_t prefetched_bytes(const Access& b, const Target& target) {
  const Dim depth = size_of(b.view.axes[2]);
  const Dim rows = size_of(b.view.axes[1]);
  if (!b.is_constant || !b.view.is_static() || rows == 0 || depth == 0) return 0;
  const int64_t bytes =
      ((rows - 1) * single_stride(b.view.axes[1]).value() + depth).value() * static_cast<int64_t>(size_of(b.dtype));
  return static_cast<double>(bytes) <= target.l2_bytes / 4 ? bytes : 0;
}

class GeneratedProduct final : public Family {
 public:
  explicit GeneratedProduct(bool uses_wgmma) : uses_wgmma_(uses_wgmma) {}

  std::string_view name() const override { return uses_wgmma_ ? "wgmma" : "mma"; }
  bool serves(const Region& region) const override { return region.as<anchor::Product>() != nullptr; }

  std::optional<std::string> refusal(const Region& region, const Target& target) const override {
    const Dim& columns = region.domain[2];
    if (region.program.reduces_rows() && !(uses_wgmma_ && columns.is_constant() && columns.value() <= kWidestTile)) {
      return "a row program needs whole rows in one warp";
    }
    if (!uses_wgmma_) return std::nullopt;
    if (std::ranges::any_of(region.operands, may_repeat_rows)) return "the copy engine cannot repeat a row";
    return wgmma_refusal(target, region.as<anchor::Product>()->operand);
  }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    const Region& region = problem.region;
    // Where `wgmma` can run, it is the faster at every size.
    if (!uses_wgmma_ && !families::wgmma_product().refusal(region, problem.target)) return {};
    std::vector<Tactic::Settings> all;
    for (const int m : {128, 64}) {
      for (const int n : {256, 192, 160, 128, 64, 32}) {
        if (region.program.reduces_rows() && n < region.domain[2].value()) continue;
        const bool exists = uses_wgmma_ || n == 128 || n == 64;
        const bool wastes = (m > 64 && problem.count(region.domain[1]) <= m / 2) ||
                            (n > 64 && problem.count(region.domain[2]) <= n / 2);
        if (exists && !wastes) all.push_back({{"m", m}, {"n", n}});
        if (m == 64 && !wastes && can_hold(problem, n)) all.push_back({{"m", m}, {"n", n}, {"hold", 1}});
        // Pairs of blocks that share B pay only where L2 is busy.
        const bool is_large =
            uses_wgmma_ && n >= 128 && problem.count(depth_of(region)) >= 4 * kBlockDepth &&
            problem.count(tile_count(region, {.tile_m = m, .tile_n = n})) > problem.target.multiprocessors / 2;
        if (is_large && !wastes && n % 64 == 0) all.push_back({{"m", m}, {"n", n}, {"pair", 1}});
        for (const int splits : {2, 4}) {
          const bool leaves_room =
              splits * problem.count(tile_count(region, {.tile_m = m, .tile_n = n})) <= problem.target.multiprocessors;
          const bool is_deep = problem.count(depth_of(region)) >= 3 * kBlockDepth * splits;
          if (uses_wgmma_ && n <= 128 && leaves_room && is_deep && !wastes)
            all.push_back({{"m", m}, {"n", n}, {"split", splits}});
        }
      }
    }
    return all;
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    constexpr double kStartUs = 1.5;
    constexpr double kStoredBytesPerClock = 50;
    constexpr double kStageClocks = 280;  // However small the stage.
    const Target& target = problem.target;
    const MainLoop loop = loop_for(problem.region, tactic);
    const double tiles = problem.at(tile_count(problem.region, loop));
    const double stored_bytes =
        1.0 * loop.tile_m * loop.tile_n * static_cast<double>(size_of(problem.region.stores[0].dtype));
    const double blocks = std::max(problem.at(block_count(problem.region, loop, target)), 1.0);
    const double resident = std::min<double>(blocks, target.multiprocessors);
    const double depth = problem.at(depth_of(problem.region)) / loop.splits;
    const double multiply = std::max(loop.predict_clocks(target, depth, resident), kStageClocks * depth / kBlockDepth);
    const double arithmetic = loop.tile_m * loop.tile_n * count_instructions(problem.region.program) / 128;
    const double joining = loop.splits > 1 ? 400 + loop.spare_bytes() / 14.0 : 0;
    const double finish = std::max(stored_bytes / kStoredBytesPerClock, 1.3 * arithmetic) * 128 / loop.tile_m +
                          joining + (uses_wgmma_ ? 300 : 1200);
    const double rounds = std::ceil(tiles * loop.splits / resident);
    // Warpgroups that take turns hide one's epilogue behind the other's product.
    const double each_further = loop.takes_turns ? std::max(multiply, (multiply + finish) / 2) : multiply + finish;
    const double busy_us = (multiply + finish + (rounds - 1) * each_further) / target.clocks_per_us;
    const double memory_us = count_work(problem).memory_us;
    return kStartUs + std::max(busy_us, memory_us) + 0.15 * std::min(busy_us, memory_us);
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    const MainLoop loop = loop_for(region, tactic);
    Source source(region, target);
    source.define_operand(loop.operand);
    source.define("kPrefetchedBytes", prefetched_bytes(region.operands[1], target));
    source.define_size("batch_count", region.domain[0]);
    source.define_size("depth", depth_of(region));
    loop.define(source, target);
    define_strip(source, region, loop);
    source.include("product/product.cuh");
    GeneratedKernel kernel{
        .threads = loop.threads(),
        .blocks = block_count(region, loop, target),
        .shared_bytes = loop.shared_bytes(target),
        .cluster = loop.cluster(),
        .counted = {region.domain[1], region.domain[2], 4 * depth_of(region), tile_count(region, loop)}};
    if (uses_wgmma_)
      kernel.maps = {map_operand(region, 0, loop.tile_m), map_operand(region, 1, loop.b_box(), loop.group)};
    return source.finish(std::move(kernel));
  }

 private:
  MainLoop loop_for(const Region& region, const Tactic& tactic) const {
    MainLoop loop{.uses_wgmma = uses_wgmma_,
                  .operand = region.as<anchor::Product>()->operand,
                  .tile_m = tactic["m"],
                  .tile_n = tactic["n"]};
    if (tactic.settings.contains("hold"))
      loop.held_blocks = static_cast<int>(ceil_div(depth_of(region).value(), kBlockDepth));
    if (tactic.settings.contains("pair")) loop.shared = MainLoop::Shared::kB;
    loop.takes_turns = loop.held_blocks > 0 || (loop.tile_m == 64 && loop.sharers() > 1);
    if (tactic.settings.contains("split")) loop.splits = tactic["split"];
    loop.group = group_for(region, uses_wgmma_);
    return loop;
  }

  bool can_hold(const Problem& problem, int tile_n) const {
    constexpr int kMostBlocks = 14, kLeastStages = 4;
    const Region& region = problem.region;
    const Dim depth = depth_of(region);
    // With one tile for each block nothing is saved, and few blocks would have to fetch all the weights.
    const bool reuses =
        problem.count(tile_count(region, {.tile_m = 64, .tile_n = tile_n})) > problem.target.multiprocessors;
    return uses_wgmma_ && reuses && region.domain[0] == 1 && depth.is_constant() && depth != 0 &&
           depth.value() <= kMostBlocks * kBlockDepth && region.domain[2].is_constant() && region.domain[2] != 0 &&
           ceil_div(region.domain[2].value(), tile_n) <= problem.target.multiprocessors &&
           loop_for(region, {"", {{"m", 64}, {"n", tile_n}, {"hold", 1}}}).stages(problem.target) >= kLeastStages;
  }

  static Dim block_count(const Region& region, const MainLoop& loop, const Target& target) {
    if (!loop.uses_wgmma || loop.splits > 1) return loop.splits * tile_count(region, loop);
    const int64_t multiple = loop.held_blocks > 0 ? ceil_div(region.domain[2].value(), loop.tile_n) : loop.cluster();
    return min(tile_count(region, loop), target.multiprocessors / multiple * multiple);
  }

  static Dim tile_count(const Region& region, const MainLoop& loop) {
    return region.domain[0] * loop.sharers() * ceil_div(region.domain[1], loop.sharers() * loop.tile_m) *
           ceil_div(region.domain[2], loop.tile_n);
  }

  bool uses_wgmma_;
};

}  // namespace

const Family& families::wgmma_product() {
  static const GeneratedProduct family(true);
  return family;
}

const Family& families::mma_product() {
  static const GeneratedProduct family(false);
  return family;
}

}  // namespace fusible
