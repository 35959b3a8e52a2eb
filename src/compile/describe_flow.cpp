#include "compile/describe_flow.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/integers.h"
#include "compile/describe.h"
#include "ops/control.h"

namespace fusible {
namespace {

StepReport control_step(const std::string& name, const std::vector<std::string>& sources, std::string note) {
  return {.name = name,
          .kind = "control",
          .signature = "control " + name,
          .kernel = "host",
          .sources = sources,
          .bound = "latency",
          .notes = {std::move(note)}};
}

void add_control_sources(const Flow& flow, std::set<std::string>& sources) {
  for (const Flow::Stage& stage : flow.stages) {
    sources.insert(stage.sources.begin(), stage.sources.end());
    for (const Flow& region : stage.regions) add_control_sources(region, sources);
  }
}

class FlowDescriber {
 public:
  FlowDescriber(const CutGraph& cut, const Target& target, std::span<const Shape> input_shapes,
                const DescribeSegment& describe_segment)
      : plan(empty_plan(target)),
        cut_(cut),
        describe_segment_(describe_segment),
        sizes_(solve_sizes(cut.interface, input_shapes)) {
    add(cut.flow, "");
  }

  PlanReport plan;

 private:
  static std::string name_of(const Flow::Stage& stage) { return stage.sources.empty() ? "" : stage.sources[0]; }

  bool is_given(const Dim& size) const { return std::ranges::includes(given_, symbols_of(Dims{size})); }

  void add(const Flow& flow, const std::string& note) {
    for (const Flow::Stage& stage : flow.stages) {
      if (!stage.control) {
        add_segment(stage.segment, note);
      } else if (const auto* branch = stage.control->as<ops::Branch>()) {
        add_branch(stage, branch->condition, note);
      } else if (const auto* loop = stage.control->as<ops::Loop>()) {
        add_loop(stage, *loop);
      } else {
        plan.steps.push_back(
            control_step("read sizes", stage.sources, "the host waits for a value that decides a size or a branch"));
        for (const Dim& negative : stage.control->as<ops::Measure>()->negative)
          sizes_[negative.as_symbol().value()] = 0;
      }
    }
  }

  void add_loop(const Flow::Stage& stage, const ops::Loop& loop) {
    const bool is_counted = !loop.has_condition && is_given(loop.count);
    std::string note = "the host starts each step";
    if (loop.has_condition) note += ", and first waits for its condition";
    if (!is_counted) note += "; their number depends on data, so the plan counts one";
    plan.steps.push_back(control_step("loop", stage.sources, note));
    PlanReport before = std::exchange(plan, {});
    add(stage.regions[0], fmt::format("in each step of the loop '{}'", name_of(stage)));
    append_plan(before, std::move(plan), is_counted ? std::max<int64_t>(loop.count.evaluate(sizes_), 0) : 1);
    plan = std::move(before);
  }

  void add_branch(const Flow::Stage& stage, const Dim& condition, const std::string& note) {
    if (is_given(condition)) return add(stage.regions[condition.evaluate(sizes_) != 0 ? 0 : 1], note);
    const auto can_run = [&](const Flow& region) { return all_hold(region.requirements, sizes_); };
    if (std::ranges::none_of(stage.regions, can_run)) refuse_shapes(stage.regions[0]);
    plan.steps.push_back(control_step("branch", stage.sources,
                                      std::ranges::all_of(stage.regions, can_run)
                                          ? "only one of its branches runs, and the plan counts both"
                                          : "only one of its branches can run at these shapes"));
    for (const bool holds : {true, false}) {
      const Flow& region = stage.regions[holds ? 0 : 1];
      if (can_run(region)) add(region, fmt::format("only where the condition of '{}' is {}", name_of(stage), holds));
    }
  }

  // Other requirements fail only at a guess.
  void refuse_shapes(const Flow& region) const {
    in_context("no branch of the model takes inputs of these shapes", [&] {
      for (const Requirement& requirement : region.requirements) {
        if (is_given(requirement.got) && is_given(requirement.wanted)) requirement.check(sizes_);
      }
    });
  }

  void add_segment(int number, const std::string& note) {
    constexpr int64_t kLargestGuess = 1 << 16;
    const Segment& segment = cut_.segments[number];
    Sizes sizes = sizes_of(segment, sizes_);
    for (int64_t guess = 2; !all_hold(segment.graph.requirements, sizes); guess *= 2) {
      if (guess > kLargestGuess) return add_unknown(segment.graph);
      for (const int symbol : segment.symbols)
        sizes[symbol] = given_.contains(symbol) || sizes[symbol] == 0 ? sizes[symbol] : guess;
    }
    PlanReport part = describe_segment_(number, sizes);
    for (StepReport& step : part.steps) {
      if (!note.empty()) step.notes.push_back(note);
      if (!std::ranges::includes(given_, segment.symbols))
        step.notes.emplace_back("its sizes depend on data, and these are a guess");
    }
    append_plan(plan, std::move(part));
  }

  void add_unknown(const Graph& graph) {
    std::set<std::string> sources;
    for (const Node& node : graph.nodes()) sources.insert(node.sources.begin(), node.sources.end());
    plan.steps.push_back(control_step("steps of unknown sizes", {sources.begin(), sources.end()},
                                      "their sizes depend on data, and only a profile can show them"));
  }

  const CutGraph& cut_;
  const DescribeSegment& describe_segment_;
  Sizes sizes_;
  const Symbols given_ = symbols_of(cut_.interface);
};

}  // namespace

Sizes sizes_of(const Segment& segment, const Sizes& all) {
  Sizes sizes(segment.graph.symbols.size(), 1);
  for (const int symbol : segment.symbols) sizes[symbol] = all[symbol];
  return sizes;
}

PlanReport describe_flow(const CutGraph& cut, const Target& target, std::span<const Shape> input_shapes,
                         const DescribeSegment& describe_segment) {
  return FlowDescriber(cut, target, input_shapes, describe_segment).plan;
}

void append_plan(PlanReport& whole, PlanReport part, int64_t runs) {
  const auto times = static_cast<double>(runs);
  const int first = static_cast<int>(whole.steps.size());
  for (StepReport& step : part.steps) {
    for (int& earlier : step.after) earlier += first;
    for (double* figure : {&step.flops, &step.bytes, &step.predicted_us, &step.limit_us}) *figure *= times;
    step.dependent_steps = checked_multiply(step.dependent_steps, runs);
    if (runs != 1) step.notes.push_back(fmt::format("its figures are those of {} runs in a loop", runs));
    whole.steps.push_back(std::move(step));
  }
  std::ranges::move(part.removed, std::back_inserter(whole.removed));
  whole.parameters += part.parameters;
  whole.flops += times * part.flops;
  whole.predicted_us += times * part.predicted_us;
  whole.workspace_bytes += part.workspace_bytes;
  whole.weight_bytes += part.weight_bytes;
}

StepReport describe_host(const Flow& flow) {
  std::set<std::string> sources;
  add_control_sources(flow, sources);
  return control_step("between segments", {sources.begin(), sources.end()},
                      "what a whole run takes beyond its steps: the host decides branches and sizes, and drives loops");
}

}  // namespace fusible
