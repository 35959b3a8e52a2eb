#include "cli/results.h"

#include <fmt/core.h>

#include <cmath>

#include "cli/json.h"
#include "cli/text.h"
#include "cli/values.h"

namespace fusible::cli {
namespace {

/// Of the finite elements.
struct Summary {
  double min = NAN, max = NAN, mean = NAN;
  std::size_t not_finite = 0;
};

Summary summarize(const Tensor& tensor) {
  Summary summary;
  double sum = 0;
  const std::vector<double> elements = elements_of(tensor);
  for (const double element : elements) {
    if (!std::isfinite(element)) {
      ++summary.not_finite;
      continue;
    }
    summary.min = std::fmin(summary.min, element);
    summary.max = std::fmax(summary.max, element);
    sum += element;
  }
  if (elements.size() > summary.not_finite)
    summary.mean = sum / static_cast<double>(elements.size() - summary.not_finite);
  return summary;
}

}  // namespace

std::string report_findings(const std::vector<Finding>& findings, bool json) {
  Json rows = Json::array();
  std::string text;
  for (const auto& [part, detail, remedy] : findings) {
    rows.push_back({{"part", part}, {"ok", remedy.empty()}, {"detail", detail}, {"remedy", remedy}});
    text += fmt::format("{:<9}{:<12}{}\n", remedy.empty() ? "ok" : "missing", part, detail);
    if (!remedy.empty()) text += fmt::format("{:<21}{}\n", "", remedy);
  }
  return json ? dump(rows) : text;
}

std::string report_outputs(const Engine& engine, const NamedTensors& outputs, bool json) {
  Json rows = Json::array();
  std::string text;
  for (const TensorInfo& info : engine.outputs()) {
    const Tensor& tensor = outputs.at(info.name);
    const auto [min, max, mean, not_finite] = summarize(tensor);
    rows.push_back({{"name", info.name},
                    {"dtype", name_of(tensor.dtype)},
                    {"shape", tensor.shape},
                    {"min", min},
                    {"max", max},
                    {"mean", mean},
                    {"not_finite", not_finite}});
    text += describe({{info.name, tensor}});
    if (!std::isnan(mean)) text += fmt::format(": min {:.6g}, max {:.6g}, mean {:.6g}", min, max, mean);
    text += not_finite > 0 ? fmt::format(" ({} not finite)\n", not_finite) : "\n";
  }
  return json ? dump({{"device", name_of(engine.device())}, {"outputs", rows}}) : text;
}

std::string report_build(const Engine& engine, const std::filesystem::path& file, double seconds, bool json) {
  const std::uintmax_t bytes = is_regular_file(file) ? std::filesystem::file_size(file) : 0;
  const std::string device = name_of(engine.device());
  if (json) return dump({{"file", file.string()}, {"bytes", bytes}, {"device", device}, {"build_seconds", seconds}});
  return fmt::format("built {} ({:.1f} MB) for {} in {:.2f} s\n", file.string(), bytes / 1e6, device, seconds);
}

std::string report_timings(const Engine& engine, const NamedTensors& inputs, const Timings& timings, bool json) {
  const Distribution latency = distribution_of(timings.runs, &RunTimes::latency);
  const Json statistics = {{"min", latency.min()},          {"median", latency.median()},
                           {"mean", latency.mean()},        {"p90", latency.percentile(90)},
                           {"p95", latency.percentile(95)}, {"p99", latency.percentile(99)},
                           {"max", latency.max()}};
  if (json) {
    Json shapes = Json::object();
    for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape;
    return dump({{"device", name_of(engine.device())},
                 {"device_name", engine.device_name()},
                 {"shapes", shapes},
                 {"runs", timings.runs.size()},
                 {"latency_ms", statistics},
                 {"runs_per_second", timings.runs_per_second()}});
  }
  std::string text = "latency, ms:";
  for (const auto& [name, value] : statistics.items()) text += fmt::format("  {} {:.4g}", name, value.get<double>());
  return text + fmt::format("\nthroughput:   {:.6g} runs/s, over {} runs on {}\n", timings.runs_per_second(),
                            timings.runs.size(), engine.device_name());
}

std::string trtexec_times_json(const Timings& timings) {
  Json rows = Json::array();
  for (const RunTimes& run : timings.runs) {
    const double compute_start = run.start + run.upload;
    const double compute_end = compute_start + run.compute;
    rows.push_back({{"startEnqMs", run.enqueue_start},
                    {"endEnqMs", run.enqueue_start + run.enqueue},
                    {"startH2dMs", run.start},
                    {"endH2dMs", compute_start},
                    {"startComputeMs", compute_start},
                    {"endComputeMs", compute_end},
                    {"startD2hMs", compute_end},
                    {"endD2hMs", compute_end + run.download},
                    {"h2dMs", run.upload},
                    {"computeMs", run.compute},
                    {"d2hMs", run.download},
                    {"latencyMs", run.latency()}});
  }
  return dump(rows);
}

std::string trtexec_outputs_json(const Engine& engine, const NamedTensors& outputs) {
  Json rows = Json::array();
  for (const TensorInfo& info : engine.outputs()) {
    const Tensor& tensor = outputs.at(info.name);
    rows.push_back({{"name", info.name}, {"dimensions", format_shape(tensor.shape)}, {"values", elements_of(tensor)}});
  }
  return dump(rows);
}

}  // namespace fusible::cli
