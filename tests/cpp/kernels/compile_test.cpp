// Needs NVRTC, but no GPU.
#include <gmock/gmock.h>

#include <future>
#include <set>

#include "compile/tuner.h"
#include "cuda/plugin.h"
#include "kernels/machine_code.h"
#include "kernels/models.h"
#include "passes/fp4_check.h"
#include "plan/targets.h"

namespace fusible {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

const std::vector<ModelSpec> kForEveryTarget = {
    {"lstm128", LayerSpec{.features = 293, .hidden = 128, .directions = 2, .batch = 32, .steps = 60}},
    {"gru256", LayerSpec{.kind = CellKind::kGru, .hidden = 256, .directions = 2, .batch = 16, .steps = 200}},
    {"lstm1024", LayerSpec{.hidden = 1024, .batch = 64, .steps = 256}},
    {"lstm2048", LayerSpec{.hidden = 2048, .batch = 512, .steps = 20}},
    {"rows", RowsSpec{4096, 768, DType::kF16}},
    {"attention", AttentionSpec{512, 512, 64, 64, DType::kF16, true, true}},
    {"attention_long_cache", AttentionSpec{1, 8192, 128, 128}},
    {"heads", HeadsSpec{4096, 24, 128, 1, DType::kBF16}},
    {"fp8", QuantizedSpec{.m = 4096, .n = 512, .k = 512, .inner = 1024, .codes = DType::kE4M3, .dtype = DType::kF32}},
    {"nvfp4", QuantizedSpec{.m = 16, .n = 512, .k = 512, .inner = 2048}},
    {"windows", WindowsSpec{32, {28, 28}, 128, 256}},
    {"gather", GatherSpec{256, 64}},
};

const std::vector<ModelSpec> kForTheH100 = {
    {"lstm312", LayerSpec{.hidden = 312, .batch = 128, .steps = 1024}},
    {"strict", LayerSpec{.hidden = 100, .batch = 4, .steps = 9, .has_peepholes = true}, Precision::kStrict},
    {"relu", LayerSpec{.kind = CellKind::kRnn, .hidden = 77, .batch = 9, .steps = 9, .uses_relu = true}},
    {"gru_whole", LayerSpec{.kind = CellKind::kGru,
                            .hidden = 700,
                            .directions = 2,
                            .batch = 9,
                            .steps = 50,
                            .has_states = true,
                            .has_lengths = true,
                            .resets_before = true}},
    {"image", ImageSpec{28, 16, 64}},
    {"windows_line", WindowsSpec{1, {3000}, 80, 384}},
    {"windows_volume",
     WindowsSpec{.batch = 8, .places = {16, 28, 28}, .channels = 64, .filters = 256, .dtype = DType::kF16}},
    {"ordered_long", OrderedSpec{3, 2500}},
    {"ordered_many", OrderedSpec{6000, 7, DType::kI64}},
    {"ordered_half", OrderedSpec{4, 100, DType::kF16}},
    {"rows_across", RowsSpec{.rows = 100, .columns = 777, .across = true}},
    {"attention_long", AttentionSpec{8192, 1024, 64, 64}},
    {"large_product", ProductSpec{.m = 8192, .n = 1024, .k = 1024, .dtype = DType::kBF16}},
    {"product_floored", ProductSpec{.m = 299, .n = 304, .k = 304, .dtype = DType::kF16, .is_floored = true}},
    {"product_split", ProductSpec{.m = 128, .n = 768, .k = 3072, .dtype = DType::kF16}},
    {"product_norm", ProductSpec{.m = 100000, .n = 256, .k = 256, .dtype = DType::kF16, .has_norm = true}},
    {"product_float_norm", ProductSpec{.m = 100000, .n = 256, .k = 1024, .has_norm = true}},
    {"product_wide_norm", ProductSpec{.m = 4096, .n = 768, .k = 3072, .dtype = DType::kF16, .has_norm = true}},
    {"product_gated", ProductSpec{.m = 4096, .n = 8192, .k = 1024, .dtype = DType::kF16, .is_gated = true}},
    {"heads_halves", HeadsSpec{4096, 16, 64, 32}},
    {"heads_short", HeadsSpec{.rows = 4096, .heads = 64, .size = 16, .has_peaks = true}},
    {"chain", ProductSpec{.m = 100000, .n = 256, .k = 256, .dtype = DType::kF16, .has_norm = true, .inner = 1024}},
    {"chain_float", ProductSpec{.m = 100000, .n = 256, .k = 256, .has_norm = true, .inner = 1024}},
    {"int8", QuantizedSpec{.m = 4096, .n = 512, .k = 512, .inner = 1024, .codes = DType::kI8, .dtype = DType::kF32}},
    {"nvfp4_rows", QuantizedSpec{.m = 8192, .n = 512, .k = 512, .inner = 2048}},
    {"int4", QuantizedSpec{.m = 60, .n = 4001, .k = 1024, .codes = DType::kI4, .dtype = DType::kF16}},
    {"attention_tf32", AttentionSpec{70, 45, 40, 24, DType::kF32}},
    {"attention_128", AttentionSpec{4096, 4096, 128, 128, DType::kBF16}},
    {"attention_wide", AttentionSpec{300, 300, 256, 256, DType::kBF16}},
    {"odd_product", ProductSpec{.batch = 3, .m = 1000, .n = 1001, .k = 70, .dtype = DType::kBF16}},
};

class CompileTest : public ModelTest, public testing::WithParamInterface<std::tuple<ModelSpec, std::string>> {};

TEST_P(CompileTest, KernelsCompileWithoutSpillsOrSerialisedWgmma) {
  const auto& [spec, target_name] = GetParam();
  const Target& target = find_target(target_name);
  build(spec);
  const LoweredModel model = lower(graph_, spec.precision, target);
  Cache cache;
  static std::set<std::string> seen;
  std::vector<std::pair<std::string, std::future<cuda::MachineCode>>> compilations;
  std::vector<Step> steps = Tuner{model, cache, "no card"}.choose_steps(sizes());
  const auto add = [&](const Region& region) { steps.push_back(guess_steps({region}, target, sizes())[0]); };
  for (const Region& region : model.load_regions) {
    if (region.as<anchor::PackCodes>() != nullptr || region.stores[0].fp4_blocks != 0) add(region);
  }
  if (const Region last = model.call_regions.back()[0][0]; last.as<anchor::Fp4Product>() != nullptr) {
    FusedModel extended{model.buffers};
    std::ranges::for_each(make_fp4_check(last, extended).plain, add);
  }
  for (const Step& step : steps) {
    const Kernel kernel = family_of(step.tactic).build(step.region, target, step.tactic);
    const auto* generated = std::get_if<GeneratedKernel>(&kernel);
    if (generated == nullptr) continue;
    EXPECT_LE(generated->shared_bytes, target.shared_bytes);
    if (!seen.insert(target.architecture() + generated->source).second) continue;
    compilations.emplace_back(step.tactic.to_string(), std::async([&, source = generated->source] {
                                return cuda::plugin().compile(source, target.architecture());
                              }));
  }
  for (auto& [tactic, compilation] : compilations) {
    const auto [cubin, log] = compilation.get();
    if ((tactic.starts_with("wgmma") || tactic.starts_with("rnn_streamed")) && can_disassemble()) {
      EXPECT_THAT(find_early_reads(cubin), testing::IsEmpty()) << tactic;
    }
    EXPECT_THAT(log, HasSubstr(" 0 bytes spill stores")) << tactic;
    // Only the exact sine and cosine have a use for local memory.
    if (!std::holds_alternative<OpcodesSpec>(spec.shape)) {
      EXPECT_THAT(log, HasSubstr(" 0 bytes stack frame")) << tactic;
    }
    EXPECT_THAT(log, Not(ContainsRegex("C75[0-9][0-9]|warning"))) << tactic;
  }
}

std::string name_case(const testing::TestParamInfo<CompileTest::ParamType>& info) {
  return std::get<0>(info.param).name + "_" + std::get<1>(info.param);
}

std::vector<std::string> gpu_targets() {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) {
    if (target.is_gpu()) names.push_back(target.name);
  }
  return names;
}

INSTANTIATE_TEST_SUITE_P(EveryTarget, CompileTest,
                         testing::Combine(testing::ValuesIn(kForEveryTarget), testing::ValuesIn(gpu_targets())),
                         name_case);
INSTANTIATE_TEST_SUITE_P(EveryFeature, CompileTest,
                         testing::Combine(testing::ValuesIn(with_opcodes(kForTheH100)), testing::Values("h100")),
                         name_case);

}  // namespace
}  // namespace fusible
