// The steps of a plan, in the layouts of trtexec's layer information and profile.
#include <fmt/format.h>

#include <numeric>
#include <set>

#include "base/printable.h"
#include "cli/json.h"
#include "cli/trtexec.h"
#include "cli/values.h"
#include "fusible/profile.h"

namespace fusible::cli {
namespace {

// Tools that read these files go by name, so no two may be equal.
std::vector<std::string> name_layers(const PlanReport& plan) {
  std::vector<std::string> names;
  for (std::set<std::string> seen; const StepReport& step : plan.steps) {
    const std::string label = printable(label_of(step));
    names.push_back(seen.insert(label).second ? label : fmt::format("{} (step {})", label, names.size() + 1));
  }
  return names;
}

Json describe_tensors(std::span<const TensorInfo> tensors) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    list.push_back(
        {{"Name", printable(tensor.name)}, {"Dimensions", tensor.shape}, {"Format/Datatype", name_of(tensor.dtype)}});
  }
  return list;
}

Json describe_layers(const Engine& engine, const NamedShapes& shapes, bool is_detailed) {
  const PlanReport plan = engine.plan(shapes);
  const std::vector<StepTensors> tensors = tensors_of_steps(engine, shapes);
  Json layers = Json::array();
  for (const std::string& name : name_layers(plan)) {
    const StepReport& step = plan.steps[layers.size()];
    const StepTensors& own = tensors[layers.size()];
    std::string metadata;
    for (const std::string& source : step.sources) metadata += fmt::format("[ONNX Layer: {}]", printable(source));
    layers.push_back(is_detailed ? Json{{"Name", name},
                                        {"LayerType", step.kind},
                                        {"Inputs", describe_tensors(own.inputs)},
                                        {"Outputs", describe_tensors(own.outputs)},
                                        {"TacticValue", step.kernel},
                                        {"Precision", step.precision},
                                        {"Metadata", metadata}}
                                 : Json(name));
  }
  Json bindings = Json::array();
  for (const auto* infos : {&engine.inputs(), &engine.outputs()}) {
    for (const TensorInfo& info : *infos) bindings.push_back(printable(info.name));
  }
  return {{"Layers", layers}, {"Bindings", bindings}};
}

std::string as_line(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  if (!json.is_structured()) return json.dump();
  std::vector<std::string> parts;
  for (const auto& [key, value] : json.items()) {
    parts.push_back(json.is_object()    ? fmt::format("{}: {}", key, as_line(value))
                    : value.is_object() ? "{ " + as_line(value) + " }"
                                        : as_line(value));
  }
  return json.is_object() ? fmt::format("{}", fmt::join(parts, ", ")) : fmt::format("[{}]", fmt::join(parts, ","));
}

struct LayerTimes {
  std::string name;
  Distribution ms;
};

// The last is the total.
std::vector<LayerTimes> gather_times(const StepTimings& timings) {
  std::vector<LayerTimes> layers;
  const auto add = [&](const std::string& name, const auto& us_in) {
    std::vector<double> samples;
    for (const std::vector<double>& run : timings.runs) samples.push_back(us_in(run) / 1e3);
    layers.push_back({name, Distribution(std::move(samples))});
  };
  for (const std::string& name : name_layers(timings.plan))
    add(name, [&](const auto& run) { return run[layers.size()]; });
  add("Total", [](const auto& run) { return std::reduce(run.begin(), run.end()); });
  return layers;
}

}  // namespace

std::string layer_info_text(const Engine& engine, const NamedShapes& shapes, bool is_detailed) {
  const Json info = describe_layers(engine, shapes, is_detailed);
  std::string text = "Layer Information:";
  for (const auto& [title, lines] : info.items()) {
    text += fmt::format("\n{}:\n", title);
    for (const Json& line : lines) text += as_line(line) + "\n";
  }
  return text;
}

std::string layer_info_json(const Engine& engine, const NamedShapes& shapes, bool is_detailed) {
  return dump(describe_layers(engine, shapes, is_detailed));
}

std::string profile_text(const StepTimings& timings) {
  const std::vector<LayerTimes> layers = gather_times(timings);
  std::string text = fmt::format("=== Profile ({} iterations ) ===\n{:>11}{:>13}{:>13}{:>10}   Layer\n",
                                 timings.runs.size(), "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
  for (const auto& [name, ms] : layers) {
    if (ms.sum() == 0) continue;
    text += fmt::format("{:11.2f}{:13.4f}{:13.4f}{:10.1f}   {}\n", ms.sum(), ms.mean(), ms.median(),
                        100 * ms.sum() / layers.back().ms.sum(), name);
  }
  return text;
}

std::string profile_json(const StepTimings& timings) {
  const std::vector<LayerTimes> layers = gather_times(timings);
  Json rows = Json::array({{{"count", timings.runs.size()}}});
  for (const auto& [name, ms] : std::span(layers).first(layers.size() - 1)) {
    rows.push_back({{"name", name},
                    {"timeMs", ms.sum()},
                    {"averageMs", ms.mean()},
                    {"medianMs", ms.median()},
                    {"percentage", ms.sum() > 0 ? 100 * ms.sum() / layers.back().ms.sum() : 0}});
  }
  return dump(rows);
}

}  // namespace fusible::cli
