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

double AttentionSizes::key_tiles(const Problem& problem, int tile_keys) const {
  return std::ceil(problem.at(keys) / tile_keys) * (is_causal ? 0.6 : 1);
}

int shared_bytes_of_each(const Target& target, int blocks) {
  constexpr int kReservedBytes = 1024;
  return (target.shared_bytes + kReservedBytes) / blocks - kReservedBytes;
}

void define_softmax(Source& source, const Region& shaped, const Region& region, int tile_keys) {
  const Attention& attention = *shaped.as<Attention>();
  const AttentionSizes sizes(shaped);
  source.define_operand(attention.operand);
  source.define("kKeys", tile_keys);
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
}

}  // namespace fusible
