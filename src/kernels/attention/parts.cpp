#include "kernels/attention/parts.h"

#include <fmt/format.h>

#include <cmath>

#include "kernels/common/epilogue.h"

namespace fusible {
namespace {

using anchor::Attention;

// The factor of a score program that only multiplies by a positive one.
std::optional<double> find_score_scale(const Program& score) {
  const std::vector<Instruction>& code = score.instructions();
  const Instruction& last = code[score.outputs()[0]];
  if (last.opcode != Opcode::kMultiply) return std::nullopt;
  for (const int side : {0, 1}) {
    const Instruction& sum = code[last.operands[side]];
    const Instruction& factor = code[last.operands[1 - side]];
    const double value = to_double(factor.literal);
    const bool scales = sum.opcode == Opcode::kInput && sum.input_index() == 0 && factor.opcode == Opcode::kConstant;
    if (scales && value > 1e-30 && value <= 1) return value;
  }
  return std::nullopt;
}

// A plain scale is left to the softmax, which folds it into its own.
std::string write_score(const Region& region) {
  const Program& score = region.as<Attention>()->score;
  const std::optional<double> scale = find_score_scale(score);
  std::string offsets;
  std::string locate;
  for (std::size_t i = Attention::kFirstScoreLoad; i < region.operands.size(); ++i) {
    offsets += fmt::format("  Index row{} = 0;\n", i);
    locate += fmt::format("    row{0} = Input<{0}>::offset(a, head, query, 0);\n", i);
  }
  const auto input = [](int i) {
    return i == 0 ? "sum"
                  : fmt::format("load_at<Input<{0}>>(a, row{0} + Input<{0}>::column(a, key))",
                                Attention::kFirstScoreLoad + i - 1);
  };
  return fmt::format(R"(constexpr float kScoreScale = {:a};
struct Score {{
{}  Score() = default;
  __forceinline__ Score(const Arguments& a, Index head, Index query) {{
{}  }}
  __forceinline__ float operator()(const Arguments& a, int key, float sum) const {{
{}    return sum;
  }}
}};)",
                     scale.value_or(1), offsets, locate,
                     scale ? "" : Source::print(score, input, [](int) { return "sum"; }));
}

}  // namespace

AttentionSizes::AttentionSizes(const Region& region)
    : heads(region.domain[0] * region.domain[1]),
      queries(region.domain[2]),
      keys(size_of(region.operands[1].view.axes[2])),
      depth(size_of(region.operands[0].view.axes[3]).value()),
      values(region.domain[3].value()),
      score_loads(std::ssize(region.operands) - Attention::kFirstScoreLoad),
      is_causal(region.as<Attention>()->causal.has_value()) {}

Dim Sharing::splits() const {
  if (most_splits == 1) return 1;
  // Each task that is split needs a counter.
  const int64_t blocks = std::min<int64_t>(room, GeneratedKernel::kCounters);
  return max(min(min(floor_div(blocks, tasks()), ceil_div(sizes.keys, keys)), most_splits), 1);
}

Dim Sharing::scratch_bytes() const {
  if (most_splits == 1) return 0;
  return min(tasks() * most_splits, room) * min(sizes.queries, queries) * 4 * (round_up(sizes.values, 16) + 4);
}

std::vector<int> Sharing::useful_splits(const Problem& problem) const {
  std::vector<int> useful;
  Sharing other = *this;
  for (const int most : {2, 4, 8, 16}) {
    other.most_splits = most;
    if (problem.count(other.splits()) > most / 2 && other.key_tiles(problem) >= 2) useful.push_back(most);
  }
  return useful;
}

double Sharing::joining_clocks(const Problem& problem, int threads) const {
  if (problem.count(splits()) == 1) return 0;
  const double pieces = problem.at(min(sizes.queries, queries) * sizes.values) / 4;
  return 2000 + std::ceil(pieces / threads) * (600 + 40 * most_splits);
}

double Sharing::key_tiles(const Problem& problem) const {
  // A causal mask hides a triangle of the scores.
  const double hidden = sizes.is_causal ? 0.4 * problem.at(min(sizes.queries, sizes.keys)) : 0;
  return std::ceil((problem.at(sizes.keys) - hidden) / keys / problem.at(splits()));
}

int shared_bytes_of_each(const Target& target, int blocks) {
  constexpr int kReservedBytes = 1024;
  return (target.shared_bytes + kReservedBytes) / blocks - kReservedBytes;
}

void define_softmax(Source& source, const Region& shaped, const Region& region, const Sharing& sharing) {
  const Attention& attention = *shaped.as<Attention>();
  const AttentionSizes& sizes = sharing.sizes;
  source.define_operand(attention.operand);
  source.define("kKeys", sharing.keys);
  source.define("kBlockQueries", sharing.queries);
  source.define("kSplits", sharing.most_splits);
  source.define_size("head_count", sizes.heads);
  source.define("kDepth", sizes.depth);
  source.define("kValues", sizes.values);
  source.define("kCausal", sizes.is_causal ? 1 : 0);
  source.define("kZeroesMaskedRows", attention.zeroes_masked_rows ? 1 : 0);
  source.define_size("query_count", sizes.queries);
  source.define_size("key_count", sizes.keys);
  source.define_size("causal_offset", attention.causal.value_or(0));
  source.add(write_score(region));
  source.add(write_epilogue(region, DType::kF32));
  source.include("attention/softmax.cuh");
  source.include("attention/key_shares.cuh");
}

}  // namespace fusible
