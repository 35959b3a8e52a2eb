#include "compile/describe.h"

#include <algorithm>
#include <set>

#include "compile/removals.h"
#include "compile/step_names.h"
#include "kernels/work.h"
#include "plan/schedule.h"
#include "plan/signature.h"

namespace fusible {
namespace {

std::string name_recurrence(const ops::Recurrence& op, int layer) {
  const char* cell = op.states == 2 ? "lstm" : op.gates() == 3 ? "gru" : "rnn";
  const char* direction = op.reversed.size() > 1 ? "both directions" : op.reversed[0] != 0 ? "reverse" : "forward";
  return fmt::format("{} (layer {}, {})", cell, layer, direction);
}

std::string name_step(const Region& region, const Sizes& sizes, int& layers) {
  const Shape shape = evaluate(region.domain, sizes);
  if (const auto* recurrence = region.as<anchor::Recurrence>()) return name_recurrence(recurrence->op, layers++);
  if (region.as<anchor::PackRows>() != nullptr) return fmt::format("pack rows {}", to_string(shape));
  if (region.as<anchor::Pad>() != nullptr) return fmt::format("pad to {}", to_string(shape));
  if (region.as<anchor::Accumulate>() != nullptr) return fmt::format("accumulate {}", to_string(shape));
  if (region.as<anchor::Sort>() != nullptr) return fmt::format("sort {}", to_string(shape));
  if (region.as<anchor::Scatter>() != nullptr) return fmt::format("scatter into {}", to_string(shape));
  if (const auto* attention = region.as<anchor::Attention>()) {
    const Shape keys = evaluate(region.operands[1].view.shape(), sizes);
    return fmt::format("{}attention {} x {} x {}, {} heads", attention->causal ? "causal " : "", shape[2], keys[2],
                       keys[3], shape[0] * shape[1]);
  }
  if (region.as<anchor::Chain>() != nullptr) {
    const Shape inner = evaluate(region.operands[anchor::Chain::kInnerWeights].view.shape(), sizes);
    return fmt::format("two products, {} rows of {} to {} to {}", shape[1], inner[2], inner[1], shape[2]);
  }
  const bool is_product = kind_of(region) == "gemm" || kind_of(region) == "conv";
  const std::vector<std::string> fused = is_product ? std::vector<std::string>{} : name_fused(region);
  for (const std::string& part : fused) {
    const bool is_only = fused.size() == 1 && part == "quantize";
    if (is_only || part == "softmax" || part.ends_with(" norm")) return fmt::format("{} {}", part, to_string(shape));
  }
  if (!is_product) return fmt::format("{} {}", kind_of(region), to_string(shape));
  const int64_t depth = size_of(region.operands[0].view.axes[2]).evaluate(sizes);
  const std::string batch = shape[0] == 1 ? "" : fmt::format(", {} times", shape[0]);
  return fmt::format("{} {} x {} x {}{}", region.convolves ? "convolution" : "product", shape[1], shape[2], depth,
                     batch);
}

std::string precision_of(const Region& region) {
  if (const auto operand = operand_of(region)) return std::string(name_of(*operand));
  if (region.as<anchor::Fp4Product>() != nullptr) return "fp4";
  const DType dtype = region.stores[0].dtype;
  const auto is_real = [](const Instruction& step) { return step.dtype == DType::kF32; };
  if (is_half(dtype) && region.program.reduces_rows()) return "fp32";
  if (size_of(dtype) == 1 && dtype != DType::kBool && std::ranges::any_of(region.program.instructions(), is_real))
    return "fp32";
  if (dtype == DType::kF16) return "fp16";
  return std::string(dtype == DType::kF32 ? "fp32" : short_name(dtype));
}

// A step is bound by the limit that explains at least half of its time.
const char* bound_of(const Work& work, double predicted_us) {
  if (2 * std::max(work.compute_us, work.memory_us) < predicted_us) return "latency";
  return work.compute_us > work.memory_us ? "compute" : "memory";
}

LaunchTraits traits_of(const Step& step, const Target& target, const Sizes& sizes) {
  if (!target.is_gpu()) return {};
  const Kernel kernel = family_of(step.tactic).build(step.region, target, step.tactic);
  const auto* generated = std::get_if<GeneratedKernel>(&kernel);
  if (generated == nullptr) return {LibraryProduct::kScratchBytes};
  return {static_cast<std::size_t>(generated->scratch_bytes.evaluate(sizes)),
          generated->overlaps && generated->blocks.evaluate(sizes) > 0};
}

void count_weights(const LoweredModel& model, const Sizes& sizes, PlanReport& plan) {
  const std::vector<bool> in_calls = model.buffers_in_calls();
  for (std::size_t i = 0; i < model.buffers.size(); ++i) {
    const Buffer& buffer = model.buffers[i];
    if (buffer.is_constant() && in_calls[i]) plan.weight_bytes += static_cast<int64_t>(bytes_of(buffer, sizes));
  }
  plan.parameters = model.parameters;
}

int64_t count_dependent_steps(const Region& region, const Sizes& sizes) {
  if (region.as<anchor::Recurrence>() == nullptr) return 1;
  return size_of(region.operands[ops::Recurrence::kStepInputs].view.axes[0]).evaluate(sizes);
}

void link_steps(std::span<const Step> steps, PlanReport& plan) {
  std::map<int, std::vector<int>> writers;
  for (int i = 0; i < std::ssize(steps); ++i) {
    std::set<int> after;
    for (const Access* read : steps[i].region.reads())
      after.insert(writers[read->buffer].begin(), writers[read->buffer].end());
    plan.steps[i].after.assign(after.begin(), after.end());
    for (const Access& store : steps[i].region.stores) {
      if (store.buffer >= 0) writers[store.buffer].push_back(i);
    }
  }
}

}  // namespace

PlanReport empty_plan(const Target& target) {
  return {.target = target.name,
          // The cost models and the rates were fitted on this card alone.
          .is_estimate = target.name != "h100",
          .flops_per_us = target.tensor_flops * target.multiprocessors * target.clocks_per_us,
          .bytes_per_us = target.memory_bytes_per_us};
}

PlanReport describe(const LoweredModel& model, std::span<const Step> steps, const Sizes& sizes) {
  const Target& target = model.target;
  PlanReport plan = empty_plan(target);
  std::vector<LaunchTraits> launches;
  for (int layers = 0; const Step& step : steps) {
    const Region& region = step.region;
    const Work work = count_work({region, model.target, sizes});
    const double predicted_us = predict_us(step, model.target, sizes);
    plan.steps.push_back({.name = name_step(region, sizes, layers),
                          .kind = std::string(kind_of(region)),
                          .signature = signature_of(region, sizes),
                          .precision = precision_of(region),
                          .kernel = step.tactic.to_string(),
                          .sources = region.sources,
                          .flops = work.flops,
                          .bytes = work.bytes,
                          .predicted_us = predicted_us,
                          .bound = bound_of(work, predicted_us),
                          .notes = region.notes,
                          .fused = name_fused(region),
                          .dependent_steps = count_dependent_steps(region, sizes),
                          // Processors differ too much for one set of rates to be their limit.
                          .limit_us = target.is_gpu() ? std::max(work.compute_us, work.bytes / plan.bytes_per_us) : 0});
    plan.flops += work.flops;
    plan.predicted_us += predicted_us;
    launches.push_back(traits_of(step, model.target, sizes));
  }
  const ArenaLayout layout = lay_out_arena(model.buffers, steps, launches, sizes);
  plan.workspace_bytes = static_cast<int64_t>(layout.bytes);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (layout.joins_wave(i))
      plan.steps[i].notes.emplace_back("it runs beside the step before it, whose results it does not need");
  }
  count_weights(model, sizes, plan);
  link_steps(steps, plan);
  plan.removed = group_removals(model.removed);
  return plan;
}

PlanReport finish_plan(PlanReport plan, const Graph& with_control, const Origins& origins) {
  // What all layers share, such as a mask, has the first one's name, and says nothing of the others.
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (StepReport& step : plan.steps) {
    std::vector<std::string> own;
    std::ranges::copy_if(step.sources, std::back_inserter(own),
                         [&](const std::string& source) { return seen.emplace(step.kind, source).second; });
    step.layer = name_layers(own.empty() ? step.sources : own, origins);
  }
  list_absent_nodes(with_control, origins, plan);
  return plan;
}

}  // namespace fusible
