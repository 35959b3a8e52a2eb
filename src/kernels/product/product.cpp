#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/families.h"
#include "kernels/product/parts.h"
#include "kernels/product/windows.h"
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
  bool serves(const Region& region) const override {
    return region.as<anchor::Product>() != nullptr && !region.as<anchor::Product>()->is_for_library;
  }

  std::optional<std::string> refusal(const Region& region, const Target& target) const override {
    if (uses_wgmma_ && !target.has_wgmma()) {
      // What keeps it from the target's own family says more.
      const auto reason = families::mma_product().refusal(region, target);
      return reason ? reason : wgmma_refusal(target, Operand::kFp16);
    }
    const Strips strips(region);
    const Operand operand = region.as<anchor::Product>()->operand;
    if (auto reason = strips.refusal()) return reason;
    if (operand == Operand::kFp8 && !target.has_fp8()) return "FP8 needs sm_89";
    if (tiles_for(region, strips).empty()) {
      const int64_t longest = int64_t{target.has_wgmma() ? kMostRowBlocks : 1} * kWidestTile;
      if (region.row_length > longest)
        return fmt::format("a row may have {} columns, and these have {}", longest, region.row_length);
      return "no tile divides its ranges of columns, and has all the columns that depend on each other";
    }
    if (!uses_wgmma_) return std::nullopt;
    if (std::ranges::any_of(std::span(region.operands).subspan(region.image ? 1 : 0), may_repeat_rows))
      return "the copy engine cannot repeat a row";
    return operand == Operand::kTf32 ? std::nullopt : wgmma_refusal(target, operand);
  }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    const Region& region = problem.region;
    // Where `wgmma` can run, it is the faster at every size.
    if (!uses_wgmma_ && !families::wgmma_product().refusal(region, problem.target)) return {};
    const Strips strips(region);
    const std::vector<Tactic::Settings> tiles = tiles_for(region, strips);
    std::vector<Tactic::Settings> all;
    for (const Tactic::Settings& tile : tiles) {
      const int m = tile.at("m");
      const int n = tile.at("n");
      const bool wastes =
          (m > 64 && problem.count(region.domain[1]) <= m / 2) || (n > 64 && problem.count(region.domain[2]) <= n / 2);
      if (wastes && !(all.empty() && &tile == &tiles.back())) continue;
      // sm_100 and sm_110 widen FP8 operands for `mma.sync`, which leaves no registers for its largest tile.
      const bool widens = (problem.target.sm == 100 || problem.target.sm == 110) &&
                          region.as<anchor::Product>()->operand == Operand::kFp8;
      if (widens && m * n > 128 * 64 && &tile != &tiles.back()) continue;
      all.push_back(tile);
      if (uses_wgmma_) add_variations(problem, strips, tile, all);
    }
    return all;
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    constexpr double kStartUs = 1.2, kClusterStartUs = 1.7;
    constexpr double kStoredBytesPerClock = 50;
    constexpr double kL2BytesPerClock = 54;
    const Target& target = problem.target;
    const Strips strips(problem.region);
    const MainLoop loop = loop_for(problem.region, strips, tactic.settings);
    const double tiles = problem.at(tile_count(problem.region, loop));
    const double stored_bytes =
        1.0 * loop.tile_m * loop.tile_n / loop.parts * static_cast<double>(size_of(problem.region.stores[0].dtype));
    const double blocks = std::max(problem.at(block_count(problem.region, loop, target)), 1.0);
    const double resident = std::min<double>(blocks, target.multiprocessors);
    const double depth = problem.at(depth_of(problem.region)) / loop.splits;
    // However small a stage is, it takes this long. Few stages cannot hide a load's latency.
    const double stage_clocks = std::max(280.0, uses_wgmma_ ? 1400.0 / loop.stages(target) : 0);
    // A card at its power limit runs slower for each row that it loads.
    const double loading = 0.15 * (loop.a_box() + (loop.held_blocks > 0 ? 0 : loop.parts * loop.b_box()));
    const double stages = depth / static_cast<double>(loop.block_depth());
    // A warpgroup that multiplies alone leaves the tensor cores idle while it promotes.
    const double promoting = loop.promotes && loop.tile_m == 64 ? 100 + loop.tile_n / 2.0 : 0;
    const double multiply =
        (loading + promoting) * stages + std::max({loop.predict_clocks(target, depth, resident, kL2BytesPerClock),
                                                   stage_clocks * stages, loop.shared_memory_clocks() * stages});
    const double arithmetic = loop.tile_m * loop.tile_n * strips.count_instructions() / 128;
    const double joining = loop.splits * loop.row_blocks > 1 ? loop.spare_bytes() / 14.0 : 0;
    const double finish = std::max(stored_bytes / kStoredBytesPerClock, 1.3 * arithmetic) * 128 / loop.tile_m +
                          joining + (uses_wgmma_ ? 300 : 1200);
    const double rounds = std::ceil(tiles * loop.splits / resident);
    // Warpgroups that take turns hide one's epilogue behind the other's product, but do not share a stage's B.
    const double each_further =
        loop.takes_turns ? std::max(multiply, 1.1 * (multiply + finish) / 2) : multiply + finish;
    const double busy_us = (multiply + finish + (rounds - 1) * each_further) / target.clocks_per_us;
    const double memory_us = count_work(problem).memory_us;
    return (loop.cluster() > 1 ? kClusterStartUs : kStartUs) + std::max(busy_us, memory_us) +
           0.15 * std::min(busy_us, memory_us);
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    const Strips strips(region);
    const MainLoop loop = loop_for(region, strips, tactic.settings);
    Source source(region, target);
    source.define_operand(loop.operand);
    source.define("kPrefetchedBytes", prefetched_bytes(region.operands[1], target));
    source.define_size("batch_count", region.domain[0]);
    source.define_size("depth", depth_of(region));
    loop.define(source, target);
    strips.define(source, loop);
    if (region.image) define_windows(source, *region.image);
    source.add(region.image ? "using RowsOfA = WindowRows;" : "using RowsOfA = Rows;");
    source.include("product/product.cuh");
    GeneratedKernel kernel{
        .threads = loop.threads(),
        .blocks = block_count(region, loop, target),
        .shared_bytes = loop.shared_bytes(target),
        .cluster = loop.cluster(),
        .counted = {region.domain[1], region.domain[2], 4 * depth_of(region), tile_count(region, loop)}};
    if (uses_wgmma_) {
      kernel.maps = {region.image ? map_windows(region, loop.a_box()) : map_operand(region, 0, loop.a_box()),
                     map_operand(region, 1, loop.b_box(), loop.group)};
    }
    return source.finish(std::move(kernel));
  }

 private:
  MainLoop loop_for(const Region& region, const Strips& strips, const Tactic::Settings& settings) const {
    MainLoop loop{.uses_wgmma = uses_wgmma_,
                  .operand = region.as<anchor::Product>()->operand,
                  .tile_m = settings.at("m"),
                  .tile_n = settings.at("n"),
                  .parts = strips.parts(),
                  .group = strips.group(uses_wgmma_),
                  .row_blocks = strips.row_blocks(settings.at("n"))};
    loop.promotes = loop.operand == Operand::kFp8 && !region.as<anchor::Product>()->may_sum_loosely;
    if (settings.contains("stack")) loop.column_warps = 1;
    if (settings.contains("hold"))
      loop.held_blocks = static_cast<int>(ceil_div(depth_of(region).value(), loop.block_depth()));
    if (settings.contains("pair")) loop.shared = MainLoop::Shared::kB;
    if (settings.contains("share")) loop.shared = MainLoop::Shared::kA;
    if (settings.contains("split")) loop.splits = settings.at("split");
    loop.takes_turns = loop.held_blocks > 0 || (loop.tile_m == 64 && loop.b_sharers() > 1);
    loop.group = std::gcd(loop.group, loop.b_box() / loop.column_warps);
    return loop;
  }

  // Those that suit the epilogue, the smallest last.
  std::vector<Tactic::Settings> tiles_for(const Region& region, const Strips& strips) const {
    std::vector<Tactic::Settings> tiles;
    const auto offer = [&](const Tactic::Settings& tile) {
      const MainLoop loop = loop_for(region, strips, tile);
      // Two sets of sums must fit the registers.
      const bool fits = !uses_wgmma_ || !loop.promotes || loop.tile_n <= 192;
      if (fits && strips.suit(loop)) tiles.push_back(tile);
    };
    // Three warpgroups have few registers for an epilogue.
    const bool is_plain = !region.program.reduces_rows() && region.program.find(Opcode::kPartner) == nullptr;
    if (uses_wgmma_ && is_plain && region.as<anchor::Product>()->operand != Operand::kFp8)
      offer({{"m", 192}, {"n", 192}});
    for (const int m : {128, 64}) {
      for (const int n : {256, 224, 192, 160, 128, 64, 32}) {
        if (uses_wgmma_ || n == 128 || n == 64) offer({{"m", m}, {"n", n}});
      }
    }
    // Warps that are stacked have wider rows, and each reads all of B.
    for (const int n : {128, 160, 192, 256}) {
      if (!uses_wgmma_ && tiles.empty()) offer({{"m", 128}, {"n", n}, {"stack", 1}});
    }
    return tiles;
  }

  void add_variations(const Problem& problem, const Strips& strips, const Tactic::Settings& tile,
                      std::vector<Tactic::Settings>& all) const {
    constexpr int kMostHeldBlocks = 14, kLeastStages = 4;
    const Region& region = problem.region;
    const Target& target = problem.target;
    const MainLoop plain = loop_for(region, strips, tile);
    const auto offer = [&](const char* name, int value, int least_stages = 2) {
      Tactic::Settings settings = tile;
      settings[name] = value;
      const MainLoop loop = loop_for(region, strips, settings);
      if (strips.suit(loop) && loop.stages(target) >= least_stages) all.push_back(settings);
    };
    const int64_t tiles = problem.count(tile_count(region, plain));
    const int64_t blocks = problem.count(depth_of(region)) / plain.block_depth();
    // With one tile for each block nothing is saved, and few blocks would have to fetch all the weights.
    const Dim across = ceil_div(region.domain[2], plain.tile_n);
    const bool is_static = region.domain[0] == 1 && across.is_constant() && depth_of(region).is_constant();
    if (plain.tile_m == 64 && tiles > target.multiprocessors && is_static && across.value() <= target.multiprocessors &&
        depth_of(region) != 0 && depth_of(region).value() <= kMostHeldBlocks * plain.block_depth())
      offer("hold", 1, kLeastStages);
    // Loading together pays only where L2 is busy.
    const bool is_large = plain.tile_n >= 128 && blocks >= 4 && tiles > target.multiprocessors / 2;
    if (plain.row_blocks > 1) {
      if (is_large && !region.image && plain.tile_m % (8 * plain.row_blocks) == 0) offer("share", 1);
      return;
    }
    if (is_large && plain.tile_n % 64 == 0 && plain.tile_m <= 128) offer("pair", 1);
    // A large tile takes about as long in a pair as alone, so timing both would only lengthen the build.
    if (plain.tile_m * plain.tile_n >= 128 * 192 && all.back().contains("pair")) {
      const bool pair_wins = predict_us(problem, {"", all.back()}) < predict_us(problem, {"", tile});
      all.erase(all.end() - (pair_wins ? 2 : 1));
    }
    for (const int splits : {2, 4, 8}) {
      if (plain.tile_n <= 128 && tiles <= target.clusters_at_once(splits) && blocks >= int64_t{3} * splits)
        offer("split", splits);
    }
  }

  static Dim block_count(const Region& region, const MainLoop& loop, const Target& target) {
    if (!loop.uses_wgmma || loop.splits > 1) return loop.splits * tile_count(region, loop);
    const int64_t most = target.clusters_at_once(loop.cluster()) * loop.cluster();
    const int64_t multiple = loop.held_blocks > 0 ? ceil_div(region.domain[2].value(), loop.tile_n) : 1;
    return min(tile_count(region, loop), most / multiple * multiple);
  }

  static Dim tile_count(const Region& region, const MainLoop& loop) {
    return region.domain[0] * loop.b_sharers() * ceil_div(region.domain[1], loop.b_sharers() * loop.tile_m) *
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
