#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/families.h"
#include "kernels/recurrence/layer.h"

namespace fusible {
namespace {

constexpr int kMostWarps = 32;
constexpr int kMostStaggeredWarps = 16;  // Each past the fourth takes one of the block's barriers.

// What cluster.cuh makes of a cluster size and a number of sequences.
struct Shaping {
  Shaping(const Layer& layer, int cluster_size, int sequences)
      : cluster(cluster_size),
        warps(static_cast<int>(ceil_div(layer.hidden, int64_t{8} * cluster))),
        cells(sequences / 4),
        tiles(static_cast<int>(ceil_div(cells, 2))),
        ahead(std::clamp(2048 / (cells * warps * 32), 2, 8)),
        fragments(layer.chunks() * layer.gate_tiles()) {
    ahead = static_cast<int>(std::bit_floor<unsigned>(ahead));
    // A warp's registers come from one of four files.
    const int limit = std::min(512 / static_cast<int>(ceil_div(warps, 4)) / 8 * 8, 255);
    const int sums = 4 * std::max(tiles, 2) * static_cast<int>(ceil_div(layer.widest_gates, 2));
    const int others = 26 + (tiles > 1 ? 8 * tiles : 0) + (warps > 4 && warps <= 8 ? 8 : 0) + sums +
                       layer.shared_registers() + cells * layer.cell_registers();
    in_registers = fragments;
    // Fragments from shared memory need registers to land in.
    if (others + fragments * Layer::kFragmentRegisters > limit)
      in_registers = (limit - others) / Layer::kFragmentRegisters - 1;
    registers = others + in_registers * Layer::kFragmentRegisters;
    const auto chunks =
        std::max<int64_t>(layer.chunks(), ceil_div(int64_t{8} * cluster * warps, layer.chunk_elements()));
    shared_bytes =
        2 * tiles * chunks * 8 * Layer::kChunkBytes + 16 + 4 * sequences +
        int64_t{32} * warps * ((fragments - in_registers) * Layer::kFragmentBytes + ahead * cells * layer.inputs * 4);
  }

  bool fits(const Target& target) const {
    return warps <= kMostWarps && in_registers > 0 && shared_bytes <= target.shared_bytes;
  }

  int cluster, warps, cells, tiles, ahead, fragments;
  int in_registers = 0, registers = 0;
  int64_t shared_bytes = 0;
};

Dim cluster_count(const Layer& layer, int sequences) { return layer.directions * ceil_div(layer.batch, sequences); }

class ClusterRecurrence final : public RecurrentFamily {
 public:
  std::string_view name() const override { return "rnn_cluster"; }

  std::optional<std::string> refusal(const Region& region, const Target& target) const override {
    const Layer layer(region);
    for (int cluster = 1; cluster <= target.largest_cluster(); ++cluster) {
      if (Shaping(layer, cluster, 4).fits(target)) return std::nullopt;
    }
    return fmt::format("the weights of {} units do not fit {}", layer.hidden,
                       target.largest_cluster() > 1 ? "a cluster" : "a block, and the target has no clusters");
  }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    const Layer layer(problem.region);
    std::vector<Tactic::Settings> all;
    for (int cluster = 1; cluster <= problem.target.largest_cluster(); ++cluster) {
      for (const int sequences : {4, 8, 16, 32}) {
        const Shaping shaping(layer, cluster, sequences);
        const bool has_idle_block = (cluster - 1) * shaping.warps * 8 >= layer.hidden;
        if (!shaping.fits(problem.target) || has_idle_block) continue;
        if (sequences > 4 && problem.count(layer.batch) <= sequences / 2) continue;
        const bool alone = problem.count(cluster_count(layer, sequences)) <= problem.target.clusters_at_once(cluster);
        Tactic::Settings settings{{"cluster", cluster}, {"sequences", sequences}, {"alone", alone ? 1 : 0}};
        all.push_back(settings);
        settings["stagger"] = 1;
        // Not in a lone block, where racecheck reports hazards across the block's barrier once named ones follow it.
        if (cluster > 1 && shaping.warps > 4 && shaping.warps <= kMostStaggeredWarps) all.push_back(settings);
      }
    }
    return all;
  }

  // The constants are fitted to Hopper.
  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    const Target& target = problem.target;
    const Layer layer(problem.region);
    const Shaping s(layer, tactic["cluster"], tactic["sequences"]);
    const double crowd =
        std::ceil(problem.at(cluster_count(layer, tactic["sequences"])) / target.clusters_at_once(s.cluster));
    const double room = std::min<int64_t>(2048 / (s.warps * s.registers), target.shared_bytes / s.shared_bytes);
    const double together = tactic["alone"] != 0 ? 1 : std::clamp(room, 1.0, std::max(crowd, 1.0));

    const double issue = std::ceil(together * s.warps / 4) *
                         (s.fragments * s.tiles * layer.fragment_clocks(target) + s.cells * layer.cell_clocks());
    const double shared =
        together * s.warps *
        (8.0 * (s.fragments - s.in_registers) + 4.0 * layer.products * s.tiles * (layer.chunks() + s.cluster));
    const double exchange = layer.products * (s.cluster > 1 ? 290 + 14.0 * s.cluster : 130);
    const double start = 2000 + together * s.warps * s.fragments * 32 * Layer::kFragmentBytes / 40;
    const double overlap = !tactic.settings.contains("stagger") ? 1 : s.tiles > 1 ? 0.9 : 1.01;
    const double step = overlap * (exchange + std::max(issue, shared) + 0.2 * std::min(issue, shared));
    return std::ceil(crowd / together) * (start + problem.at(layer.steps) * step) / target.clocks_per_us;
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    const Layer layer(region);
    const Shaping shaping(layer, tactic["cluster"], tactic["sequences"]);
    Source source(region, target);
    layer.define(source);
    source.define("kThreads", int64_t{32} * shaping.warps);
    source.define("kCluster", shaping.cluster);
    source.define("kTiles", shaping.tiles);
    source.define("kColumns", shaping.cells / shaping.tiles);
    source.define("kInRegisters", shaping.in_registers);
    source.define("kStaggers", tactic.settings.contains("stagger") ? 1 : 0);
    source.define("kAhead", shaping.ahead);
    source.define("kSharedBytes", shaping.shared_bytes);
    source.include("recurrence/resident.cuh");
    source.include("recurrence/cluster.cuh");
    // Blocks that start while the kernel ahead is still running would crowd onto the few free multiprocessors, and
    // stay there for all steps. Asking for over half of the shared memory keeps them apart. Where there are too many
    // for that, they must not start early.
    const bool is_alone = tactic["alone"] != 0;
    const int64_t least_bytes = is_alone ? target.shared_bytes / 2 + 1024 : 0;
    GeneratedKernel kernel =
        source.finish({.threads = 32 * shaping.warps,
                       .blocks = shaping.cluster * cluster_count(layer, tactic["sequences"]),
                       .shared_bytes = static_cast<int>(std::max(shaping.shared_bytes, least_bytes)),
                       .cluster = shaping.cluster,
                       .counted = {layer.steps}});
    kernel.overlaps &= is_alone;
    return kernel;
  }
};

}  // namespace

const Family& families::cluster_recurrence() {
  static const ClusterRecurrence family;
  return family;
}

}  // namespace fusible
