// The tuner may pick any candidate, so each family's are judged by the reference. Skipped without a GPU.
#include <algorithm>
#include <cmath>
#include <map>

#include "compile/check_fp4.h"
#include "compile/constants.h"
#include "compile/devices.h"
#include "kernels/models.h"
#include "ops/reference.h"
#include "passes/fp4_check.h"
#include "plan/schedule.h"
#include "plan/targets.h"

namespace fusible {
namespace {

constexpr std::size_t kSamplesOfAFamily = 3;
constexpr auto kGru = CellKind::kGru;
constexpr auto kRnn = CellKind::kRnn;

const std::vector<ModelSpec> kModels = {
    {"lstm", LayerSpec{.features = 293, .hidden = 128, .directions = 2, .batch = 35, .steps = 21}},
    {"lstm_tiny", LayerSpec{.features = 1, .hidden = 1, .batch = 1, .steps = 1}},
    {"lstm_whole", LayerSpec{.hidden = 75,
                             .directions = 2,
                             .batch = 70,
                             .steps = 19,
                             .has_states = true,
                             .has_lengths = true,
                             .has_peepholes = true}},
    {"lstm_no_steps", LayerSpec{.hidden = 40, .batch = 3, .steps = 0}},
    {"lstm_one_step", LayerSpec{.hidden = 300, .directions = 2, .batch = 70, .steps = 1}},
    {"lstm_wide", LayerSpec{.hidden = 1030, .batch = 9, .steps = 4, .has_states = true}},
    {"lstm_many", LayerSpec{.hidden = 200, .directions = 2, .batch = 300, .steps = 3}},
    {"lstm_strict", LayerSpec{.hidden = 90, .batch = 18, .steps = 18, .has_states = true}, Precision::kStrict},
    {"lstm_fp16", LayerSpec{.hidden = 136, .directions = 2, .batch = 12, .steps = 7, .dtype = DType::kF16}},
    {"gru", LayerSpec{.kind = kGru, .hidden = 256, .batch = 16, .steps = 35, .has_states = true}},
    {"gru_two_products", LayerSpec{.kind = kGru,
                                   .hidden = 99,
                                   .directions = 2,
                                   .batch = 41,
                                   .steps = 11,
                                   .has_states = true,
                                   .has_lengths = true,
                                   .resets_before = true}},
    {"gru_bf16", LayerSpec{.kind = kGru, .hidden = 50, .batch = 5, .steps = 6, .dtype = DType::kBF16}},
    {"rnn_relu",
     LayerSpec{.kind = kRnn, .hidden = 301, .batch = 20, .steps = 18, .has_lengths = true, .uses_relu = true}},
    {"product", ProductSpec{.m = 1300, .n = 520, .k = 293}},
    {"product_tf32", ProductSpec{.m = 9000, .n = 480, .k = 100}},
    {"product_tall", ProductSpec{.m = 30000, .n = 200, .k = 70, .dtype = DType::kF16}},
    {"product_paired", ProductSpec{.m = 17000, .n = 260, .k = 260, .dtype = DType::kF16}},
    {"product_shuffled", ProductSpec{.m = 9000, .n = 480, .k = 270, .dtype = DType::kF16}},
    {"product_split", ProductSpec{.m = 100, .n = 96, .k = 1500}},
    {"product_norm", ProductSpec{.m = 9000, .n = 256, .k = 270, .dtype = DType::kF16, .has_norm = true}},
    {"product_odd_norm", ProductSpec{.m = 300, .n = 77, .k = 800, .has_norm = true}},
    {"product_wide_norm", ProductSpec{.m = 9000, .n = 768, .k = 270, .dtype = DType::kF16, .has_norm = true}},
    {"product_ragged_norm", ProductSpec{.m = 200, .n = 1100, .k = 40, .has_norm = true}},
    {"product_gated", ProductSpec{.m = 5000, .n = 1024, .k = 270, .dtype = DType::kF16, .is_gated = true}},
    {"product_gated_ragged", ProductSpec{.m = 100, .n = 208, .k = 900, .is_gated = true}},
    {"heads_pairs", HeadsSpec{2500, 4, 128, 1, DType::kBF16}},
    {"heads_halves", HeadsSpec{300, 4, 64, 32, DType::kF32}},
    {"heads_odd_halves", HeadsSpec{.rows = 70, .heads = 2, .size = 96, .distance = 48, .has_norm = false}},
    {"heads_short", HeadsSpec{.rows = 333, .heads = 8, .size = 16, .has_peaks = true}},
    {"chain", ProductSpec{.m = 700, .n = 256, .k = 256, .dtype = DType::kF16, .has_norm = true, .inner = 384}},
    {"chain_tall", ProductSpec{.m = 36000, .n = 37, .k = 20, .inner = 128}},
    {"chain_odd", ProductSpec{.m = 130, .n = 128, .k = 150, .dtype = DType::kBF16, .inner = 256}},
    {"product_odd", ProductSpec{.batch = 3, .m = 70, .n = 131, .k = 9, .dtype = DType::kF16}},
    {"product_deep", ProductSpec{.m = 5, .n = 30, .k = 3001, .dtype = DType::kBF16}},
    {"product_strict", ProductSpec{.m = 600, .n = 300, .k = 301}, Precision::kStrict},
    {"product_bare", ProductSpec{.batch = 2, .m = 400, .n = 300, .k = 300, .has_epilogue = false}, Precision::kStrict},
    {"fp8_mlp",
     QuantizedSpec{.m = 2200, .n = 70, .k = 150, .inner = 1024, .codes = DType::kE4M3, .dtype = DType::kF32}},
    {"int8_mlp", QuantizedSpec{.m = 70, .n = 200, .k = 1100, .inner = 100, .codes = DType::kI8, .dtype = DType::kF32}},
    {"nvfp4_one_row", QuantizedSpec{.m = 1, .n = 70, .k = 4112}},
    {"nvfp4_mlp", QuantizedSpec{.m = 13, .n = 200, .k = 208, .inner = 1040, .dtype = DType::kF16}},
    {"nvfp4_mlp_rows", QuantizedSpec{.m = 150, .n = 33, .k = 640, .inner = 272}},
    {"int4", QuantizedSpec{.m = 30, .n = 520, .k = 1056, .codes = DType::kI4, .dtype = DType::kF16}},
    {"int4_bf16", QuantizedSpec{.m = 7, .n = 129, .k = 2048, .codes = DType::kI4}},
    {"rows", RowsSpec{5000, 768, DType::kF16}},
    {"rows_short", RowsSpec{70, 3}},
    {"rows_long", RowsSpec{3, 40001}},
    {"rows_across", RowsSpec{.rows = 100, .columns = 777, .across = true}},
    {"attention", AttentionSpec{200, 200, 64, 64}},
    {"attention_many", AttentionSpec{1700, 1500, 32, 32, DType::kF16, true}},
    {"attention_peaked", AttentionSpec{.queries = 200, .keys = 700, .depth = 128, .values = 128, .gain = 40}},
    {"attention_huge_scores", AttentionSpec{.queries = 70, .keys = 300, .depth = 8, .values = 8, .gain = 1e9}},
    {"attention_whole", AttentionSpec{150, 333, 20, 33, DType::kBF16, true, true}},
    {"attention_one_query", AttentionSpec{1, 70, 256, 256, DType::kF16, true}},
    {"attention_long_cache", AttentionSpec{19, 2100, 128, 128, DType::kBF16, true, true}},
    {"attention_grouped_query", AttentionSpec{1, 3000, 40, 33, DType::kF16, false, true}},
    {"attention_tf32_cache", AttentionSpec{70, 1500, 32, 32, DType::kF32, true}},
    {"attention_no_keys", AttentionSpec{5, 0, 8, 8}},
    {"attention_tf32", AttentionSpec{70, 45, 40, 24, DType::kF32, true, true}},
    {"attention_strict", AttentionSpec{33, 40, 256, 256, DType::kF32}, Precision::kStrict},
    {"image", ImageSpec{19, 16, 24}},
    {"image_grouped", ImageSpec{9, 6, 10, 2, DType::kF16}},
    {"image_depthwise", ImageSpec{12, 8, 8, 8}},
    {"windows", WindowsSpec{3, {13, 9}, 40, 72}},
    {"windows_many", WindowsSpec{.batch = 5, .places = {61, 60}, .channels = 16, .filters = 8, .dtype = DType::kF16}},
    {"windows_deep", WindowsSpec{.batch = 1, .places = {3, 5}, .channels = 320, .filters = 40}},
    {"windows_strided", WindowsSpec{2, {12, 17}, 80, 33, 4, 3, 2, 3, 2, DType::kBF16}},
    {"windows_one_tap", WindowsSpec{4, {14, 15}, 64, 64, 1, 2, 1, 0}},
    {"windows_line", WindowsSpec{3, {300}, 12, 130, 7, 2, 5, 15, 1}},
    {"windows_volume", WindowsSpec{2, {5, 6, 7}, 24, 20, 3, 2, 1, 1, 1, DType::kF16}},
    {"windows_strict", WindowsSpec{2, {9, 9}, 8, 24}, Precision::kStrict},
    {"ordered_long", OrderedSpec{3, 2500}},
    {"ordered_many", OrderedSpec{600, 7, DType::kI64}},
    {"gather", GatherSpec{50, 24}},
    {"gather_odd", GatherSpec{50, 7}},
};

double relative_error(const Tensor& got, const Tensor& expected) {
  const std::vector<double> right = cpu::values_of(expected);
  double error = 0;
  double size = 1e-300;
  for (std::size_t i = 0; const double value : cpu::values_of(got)) {
    const double wanted = right[i++];
    if (std::isinf(wanted) && value == wanted) continue;
    error += std::pow(value - wanted, 2);
    size += std::pow(wanted, 2);
  }
  return std::sqrt(error / size);
}

double tolerance_for(DType dtype, Precision precision) {
  if (dtype == DType::kBF16) return 1e-2;
  if (dtype == DType::kF16) return 1.5e-3;
  return precision == Precision::kStrict ? 2e-6 : 1e-3;
}

// The best guess of each family, and a few of its others.
std::vector<Alternative> sample(const std::vector<Alternative>& ranked) {
  std::map<std::string, std::vector<Alternative>> by_family;
  for (const Alternative& alternative : ranked) {
    // Settings that switch code on make kinds of their own.
    const Tactic& tactic = alternative.steps[0].tactic;
    std::string kind = fmt::format("{} {}", tactic.family, alternative.steps.size());
    for (const auto& [name, value] : tactic.settings) kind += name + (name == "shared" ? std::to_string(value) : "");
    by_family[kind].push_back(alternative);
  }
  std::vector<Alternative> samples;
  std::mt19937 random(ranked.size());
  for (const auto& [family, all] : by_family) {
    samples.push_back(all[0]);
    std::sample(all.begin() + 1, all.end(), std::back_inserter(samples), kSamplesOfAFamily - 1, random);
  }
  return samples;
}

class CandidatesTest : public ModelTest, public testing::WithParamInterface<std::tuple<ModelSpec, std::string>> {
 protected:
  // Twice, so that the second run is a graph, and starts from what the first left behind.
  std::vector<Tensor> run(Backend& backend, const LoweredModel& model, std::vector<std::shared_ptr<void>> memory,
                          const std::vector<Step>& steps, const std::vector<Tensor>& expected) {
    std::vector<int> output_buffers(expected.size());
    for (int i = 0; i < std::ssize(model.buffers); ++i) {
      const Buffer& buffer = model.buffers[i];
      if (buffer.role != Buffer::Role::kInput && buffer.role != Buffer::Role::kOutput) continue;
      const std::vector<char> not_numbers(bytes_of(buffer, sizes()), -1);
      memory[i] = backend.allocate(not_numbers.size());
      const bool is_input = buffer.role == Buffer::Role::kInput;
      backend.copy(memory[i].get(), is_input ? inputs_[buffer.index].data : not_numbers.data(), not_numbers.size(),
                   nullptr);
      if (!is_input) output_buffers[buffer.index] = i;
    }
    const std::vector<void*> addresses = addresses_of(memory);
    Schedule schedule(backend, {steps, backend.load(steps)}, model.buffers, addresses, sizes(), backend.make_signals());
    const auto arena = backend.allocate(schedule.arena_bytes());
    schedule.enqueue(addresses, arena.get(), nullptr);
    schedule.enqueue(addresses, arena.get(), nullptr);
    std::vector<Tensor> outputs;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const Tensor& output = outputs.emplace_back(Tensor::allocate(expected[i].dtype, expected[i].shape));
      backend.copy(output.data, addresses[output_buffers[i]], output.bytes(), nullptr);
    }
    backend.synchronize(nullptr);
    return outputs;
  }
};

TEST_P(CandidatesTest, MatchTheReference) {
  const auto& [spec, target] = GetParam();
  if (const Placing own = place("auto", ""); !own.target.is_gpu()) GTEST_SKIP() << own.why_not_gpu;
  build(spec);
  const Placing placing = place("cuda", target);
  const LoweredModel model = lower(graph_, spec.precision, placing.target);
  const auto backend = open_backend(placing, std::make_shared<Cache>());
  const auto constants = load_constants(model, *backend, sizes());
  const std::vector<Tensor> expected = evaluate_graph(graph_, inputs_);

  std::vector<std::vector<Alternative>> choices;
  std::vector<std::vector<Step>> plans;
  for (const auto& decompositions : model.call_regions) {
    choices.push_back(sample(rank_alternatives(decompositions, model.target, sizes())));
    plans.resize(std::max(plans.size(), choices.back().size()));
  }
  std::vector<Step> all_steps;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    for (const auto& choice : choices) std::ranges::copy(choice[i % choice.size()].steps, std::back_inserter(plans[i]));
    std::ranges::copy(plans[i], std::back_inserter(all_steps));
  }
  const auto compiled_at_once = backend->load(all_steps);
  for (const std::vector<Step>& steps : plans) {
    SCOPED_TRACE(Alternative{steps}.to_string());
    std::vector<Tensor> outputs;
    ASSERT_NO_THROW(outputs = run(*backend, model, constants, steps, expected));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_LE(relative_error(outputs[i], expected[i]), tolerance_for(expected[i].dtype, spec.precision))
          << "output " << i;
    }
  }
}

// What the library would read is unpacked again, so a card without FP4 cores can judge it.
TEST_F(CandidatesTest, NativeFp4OperandsHoldTheModelsCodes) {
  const Placing placing = place("auto", "");
  if (!placing.target.is_gpu()) GTEST_SKIP() << placing.why_not_gpu;
  build({"", QuantizedSpec{.m = 300, .n = 144, .k = 192, .inner = 320}});
  LoweredModel model = lower(graph_, Precision::kAuto, find_target("b200"), false, NativeFp4::kApart);
  model.target = placing.target;
  FusedModel extended{model.buffers};
  std::vector<Step> steps;
  for (const auto& ways : model.call_regions) {
    std::vector<Decomposition> way{ways[0]};
    if (ways[0][0].as<anchor::Fp4Product>() != nullptr) {
      way[0] = make_fp4_check(ways[0][0], extended).plain;
      way[0].erase(way[0].begin());  // Its random input.
    }
    std::ranges::copy(rank_alternatives(way, model.target, sizes())[0].steps, std::back_inserter(steps));
  }
  const auto backend = open_backend(placing, std::make_shared<Cache>());
  auto constants = load_constants(model, *backend, sizes());
  const auto fault = find_fp4_fault(model, *backend, addresses_of(constants), sizes());
  EXPECT_EQ(fault.has_value(), !placing.target.has_fp4()) << fault.value_or("");
  for (const Buffer& buffer : std::span(extended.buffers).subspan(model.buffers.size())) {
    model.buffers.push_back({.dtype = buffer.dtype, .elements = buffer.elements});
  }
  constants.resize(model.buffers.size());
  const std::vector<Tensor> expected = evaluate_graph(graph_, inputs_);
  // The sums are rounded before their bias, which changes some codes.
  EXPECT_LE(relative_error(run(*backend, model, constants, steps, expected)[0], expected[0]), 0.05);
}

INSTANTIATE_TEST_SUITE_P(Gpu, CandidatesTest,
                         testing::Combine(testing::ValuesIn(with_opcodes(kModels)), testing::Values("", "rtx4090")),
                         [](const auto& info) {
                           const std::string& target = std::get<1>(info.param);
                           return std::get<0>(info.param).name + "_" + (target.empty() ? "own" : target);
                         });

}  // namespace
}  // namespace fusible
