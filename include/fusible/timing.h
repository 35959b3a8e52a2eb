#pragma once

#include <cstdint>
#include <vector>

#include "fusible/engine.h"

namespace fusible {

struct TimingOptions {
  double warm_up_ms = 200;
  /// Measuring goes on until it has both this much time and this many runs.
  double least_seconds = 1;
  std::int64_t least_runs = 10;
  /// Whether each run on a GPU also uploads its inputs and downloads its outputs, in the same stream.
  bool transfers = false;
};

/// In milliseconds. Starts count from the end of the warm-up.
struct RunTimes {
  /// On the host's clock.
  double enqueue_start = 0, enqueue = 0;
  /// On the device's clock, one after another.
  double start = 0, upload = 0, compute = 0, download = 0;

  double latency() const { return upload + compute + download; }
};

struct Timings {
  std::int64_t warm_up_runs = 0;
  std::vector<RunTimes> runs;
  /// From the first measured run's enqueue to the last one's end.
  double wall_ms = 0;
  /// Of the last run, on the host.
  NamedTensors outputs;

  double runs_per_second() const { return 1e3 * static_cast<double>(runs.size()) / wall_ms; }
};

/// Runs the engine back to back, with runs queued ahead so that the device does not wait for the host.
FUSIBLE_API Timings time_runs(const Engine& engine, const NamedTensors& inputs, const TimingOptions& options = {});

struct StepTimings {
  PlanReport plan;
  /// For each run and each step of the plan: the microseconds from the end of the step before to the end of this one.
  /// The first step's count from the start of the run, so a run's steps add up to its time.
  std::vector<std::vector<double>> runs;
};

/// Runs as `time_runs` does, without transfers, while each kernel notes when it ends.
FUSIBLE_API StepTimings time_steps(const Engine& engine, const NamedTensors& inputs, const TimingOptions& options = {});

/// What traces, NVTX ranges and trtexec's profiles call a step.
inline std::string label_of(const StepReport& step) {
  return step.layer.empty() || step.layer == step.name ? step.name : step.layer + ": " + step.name;
}

/// The same on every call. Floats are in [-1, 1]; integers are 0 or 1, so that they are valid as indices and lengths.
FUSIBLE_API NamedTensors random_inputs(const Engine& engine, const NamedShapes& shapes = {});

}  // namespace fusible
