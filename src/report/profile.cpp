#include "fusible/profile.h"

#include <algorithm>
#include <numeric>

#include "report/json.h"

namespace fusible {

PlanReport profile(const Engine& engine, const NamedTensors& inputs, const TimingOptions& options) {
  StepTimings timings = time_steps(engine, inputs, options);
  const auto total = [](const std::vector<double>& run) { return std::reduce(run.begin(), run.end()); };
  std::ranges::sort(timings.runs, {}, total);
  // The mean of the middle half of the runs. Unlike medians, means add up, and get below a coarse clock's tick.
  const std::size_t outliers = timings.runs.size() / 4;
  const auto middle = std::span(timings.runs).subspan(outliers, timings.runs.size() - 2 * outliers);

  PlanReport plan = std::move(timings.plan);
  plan.runs = std::ssize(timings.runs);
  plan.device_name = engine.device_name();
  double run_us = 0;
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    double sum = 0;
    for (const std::vector<double>& run : middle) sum += run[i];
    run_us += plan.steps[i].measured_us.emplace(sum / static_cast<double>(middle.size()));
  }
  plan.measured_us = run_us;
  if (!plan.steps.empty() && engine.device() != Device{}) {
    plan.steps[0].notes.emplace_back("its measured time includes what it takes to start and to end a run");
  }
  return plan;
}

std::string to_trace(const PlanReport& plan) {
  using report::Json;
  const std::string track = plan.measured_us ? "measured" : "predicted";
  Json events = Json::array();
  events.push_back(
      {{"ph", "M"}, {"pid", 1}, {"name", "process_name"}, {"args", {{"name", plan.target + ", " + track}}}});
  double start = 0;
  const Json described = report::describe(plan);
  for (std::size_t i = 0; const StepReport& step : plan.steps) {
    events.push_back({{"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"name", label_of(step)},
                      {"cat", step.kind},
                      {"ts", start},
                      {"dur", step.time_us()},
                      {"args", described["steps"][i++]}});
    start += step.time_us();
  }
  return report::dump({{"displayTimeUnit", "ns"}, {"traceEvents", events}}, -1);
}

}  // namespace fusible
