#include "kernels/common/wgmma.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/attention/parts.h"
#include "kernels/common/epilogue.h"
#include "kernels/families.h"
#include "kernels/work.h"

namespace fusible {
namespace {

// A tensor map has five axes, of which the tokens and their elements take two.
constexpr std::size_t kHeadAxes = 3;
constexpr int kBarrierBytes = 256;

// A factor of an operand's batch and heads, and how many heads one step along it spans.
struct HeadFactor {
  Factor factor;
  Dim heads;
};

// Innermost first, and without those along which heads repeat.
std::vector<HeadFactor> head_factors(const Access& operand) {
  std::vector<HeadFactor> moving;
  const Axis all = merge_axes(std::span(operand.view.axes).first(2));
  Dim heads = 1;
  for (auto factor = all.rbegin(); factor != all.rend(); heads = heads * (factor++)->size) {
    // A dynamic stride may turn out to be 0.
    if (factor->stride != 0) moving.push_back({{max(factor->size * min(factor->stride, 1), 1), factor->stride}, heads});
  }
  return moving;
}

// Defines where a head lies in the operand's map.
TensorMap map_heads(Source& source, const Region& region, int side, int box_rows) {
  const Access& operand = region.operands[side];
  const std::vector<Axis>& axes = operand.view.axes;
  TensorMap map{side, operand.dtype, size_of(axes[3]), {{size_of(axes[2]), single_stride(axes[2]).value(), box_rows}}};
  std::string code;
  for (const auto& [factor, heads] : head_factors(operand)) {
    code += fmt::format(" at[{}] = head / unsigned({}) % unsigned({});", map.axes.size() - 1, source.print(heads),
                        source.print(factor.size));
    map.axes.push_back({factor.size, factor.stride});
  }
  map.axes.resize(1 + kHeadAxes, {1, 0});
  source.add(fmt::format(
      "__forceinline__ void locate_head(Input<{}>, const Arguments& a, unsigned head, int* at) {{{}}}", side, code));
  return map;
}

// What wgmma_loop.cuh makes of a tactic.
struct Shaping {
  Shaping(const Region& region, const Target& target, const Tactic::Settings& settings)
      : sizes(region),
        groups(settings.at("groups")),
        keys(settings.at("keys")),
        together(settings.at("together")),
        sharing{sizes, queries(), keys, settings.contains("split") ? settings.at("split") : 1,
                int64_t{together} * target.multiprocessors} {
    constexpr int64_t kAmpleStages = 4, kMostStages = 8;
    const int64_t query_bytes = 2 * round_up(sizes.depth, 64) * queries();
    const int64_t stage_bytes = 2 * round_up(std::max(sizes.depth, sizes.values), 64) * keys;
    const int64_t room = shared_bytes_of_each(target, together) - kBarrierBytes;
    query_stages = 2 * query_bytes + kAmpleStages * stage_bytes <= room ? 2 : 1;
    stages = std::min((room - query_stages * query_bytes) / stage_bytes, kMostStages);
    shared_bytes = query_stages * query_bytes + stages * stage_bytes + kBarrierBytes;
  }

  int launch_registers() const { return std::min(512 / (together * (groups + 1)), 240) / 8 * 8; }
  // Of a consumer, once the producer has given up all but 24 of its own.
  int registers() const { return std::min((launch_registers() * (groups + 1) - 24) / groups, 240) / 8 * 8; }
  bool fits() const {
    const int64_t for_weights_or_loads = keys / 4 * std::max<int64_t>(sizes.score_loads, 1);
    const int64_t needed = (keys + round_up(sizes.values, 16)) / 2 + for_weights_or_loads + 32 + 20 * sizes.score_loads;
    // The compiler holds each instruction to the registers at launch.
    const bool compiles = std::max<int64_t>(keys, round_up(sizes.values, 16)) / 2 + 32 <= launch_registers();
    return compiles && needed <= registers() && stages >= 3;
  }
  int queries() const { return 64 * groups; }

  AttentionSizes sizes;
  /// `together` is how many blocks share a multiprocessor.
  int groups, keys, together;
  Sharing sharing;
  int64_t query_stages = 0, stages = 0, shared_bytes = 0;
};

class WgmmaAttention final : public Family {
 public:
  std::string_view name() const override { return "wgmma_attention"; }
  bool serves(const Region& region) const override { return region.as<anchor::Attention>() != nullptr; }

  std::optional<std::string> refusal(const Region& region, const Target& target) const override {
    for (const Access& operand : std::span(region.operands).first(anchor::Attention::kFirstScoreLoad)) {
      if (may_repeat_rows(operand) || head_factors(operand).size() > kHeadAxes)
        return "the copy engine cannot follow this layout of heads and tokens";
    }
    return wgmma_refusal(target, region.as<anchor::Attention>()->operand);
  }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    std::vector<Tactic::Settings> all;
    for (const auto& [groups, together] : {std::pair{3, 1}, {2, 1}, {1, 1}, {2, 2}, {1, 2}, {1, 3}}) {
      for (const int keys : {128, 96, 64, 32}) {
        const Tactic::Settings settings{{"groups", groups}, {"keys", keys}, {"together", together}};
        const Shaping s(problem.region, problem.target, settings);
        const bool wastes = (groups > 1 && problem.count(s.sizes.queries) <= s.queries() - 64) ||
                            (keys > 32 && problem.count(s.sizes.keys) <= keys - 32);
        if (!s.fits() || wastes) continue;
        if (together == 1 || problem.count(s.sharing.tasks()) > problem.target.multiprocessors) all.push_back(settings);
        if (groups > 1 || together > 2) continue;
        for (const int splits : s.sharing.useful_splits(problem)) all.emplace_back(settings)["split"] = splits;
      }
    }
    return all;
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    const Target& target = problem.target;
    const Shaping s(problem.region, target, tactic.settings);
    const auto width = static_cast<double>(round_up(s.sizes.depth, 16) + round_up(s.sizes.values, 16));
    // Tensor cores come nearer to their peak here than in a long product, because they rest in between.
    const double multiply = 2.0 * 64 * s.keys * width / (target.tensor_flops * 4 / 3);
    const double weigh = s.keys * (5.3 + 3 * static_cast<double>(s.sizes.score_loads));
    const double tasks =
        std::ceil(problem.at(s.sharing.splits()) * problem.at(s.sharing.tasks()) / target.multiprocessors);
    const double together = std::clamp<double>(tasks, 1, s.together);
    const double queries = std::max(problem.at(s.sizes.queries), 1.0);
    const double groups = together * std::ceil(queries / 64) / std::ceil(queries / s.queries());
    const double tile =
        std::max({groups * (std::max(multiply, weigh) + 150), multiply + weigh + 300, together * s.keys * width / 25});
    const double task = s.sharing.key_tiles(problem) * tile + 16 * width + 500;
    return kMemoryLatencyUs + std::max(tasks / together * task / target.clocks_per_us, count_work(problem).memory_us) +
           s.sharing.joining_clocks(problem, 128) / target.clocks_per_us;
  }

  Kernel build(const Region& shaped, const Target& target, const Tactic& tactic) const override {
    const Operand operand = shaped.as<anchor::Attention>()->operand;
    const Shaping s(shaped, target, tactic.settings);
    const Region region = with_three_axes(shaped, 2, 1);
    Source source(region, target);
    define_softmax(source, shaped, region, s.sharing);
    source.define("kGroups", s.groups);
    source.define("kQueryStages", s.query_stages);
    source.define("kStages", s.stages);
    source.define("kBlocksAtOnce", s.together);
    source.define("kRegisters", s.registers());
    std::vector maps{map_heads(source, shaped, 0, s.queries()), map_heads(source, shaped, 1, s.keys),
                     map_heads(source, shaped, 2, s.keys)};
    source.include("common/pipeline.cuh");
    source.include("common/wgmma.cuh");
    source.add(write_wgmma(s.keys, operand, FirstOperand::kShared));
    source.add(write_wgmma(round_up(s.sizes.values, 16), operand, FirstOperand::kRegistersWithTransposedB));
    source.include("attention/wgmma_loop.cuh");
    const Dim tasks = s.sharing.tasks();
    return source.finish({.threads = 128 * (s.groups + 1),
                          .blocks = s.sharing.most_splits > 1 ? s.sharing.splits() * tasks : min(tasks, s.sharing.room),
                          .shared_bytes = static_cast<int>(s.shared_bytes),
                          .scratch_bytes = s.sharing.scratch_bytes(),
                          .maps = std::move(maps),
                          .counted = {s.sizes.queries, s.sizes.keys, tasks}});
  }
};

}  // namespace

const Family& families::wgmma_attention() {
  static const WgmmaAttention family;
  return family;
}

}  // namespace fusible
