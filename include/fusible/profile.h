#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "fusible/timing.h"

namespace fusible {

/// The engine's plan at the shapes of these inputs, with each step measured inside the real launch.
FUSIBLE_API PlanReport profile(const Engine& engine, const NamedTensors& inputs, const TimingOptions& options = {});

/// What a step reads and writes, in the shapes in which its kernel sees them.
struct StepTensors {
  std::vector<TensorInfo> inputs, outputs;
};

/// For each step of `engine.plan(shapes)`. A tensor between steps is named by a number.
FUSIBLE_API std::vector<StepTensors> tensors_of_steps(const Engine& engine, const NamedShapes& shapes = {});

/// Reads what `to_json` wrote, or TensorRT's profiles: the JSON of trtexec's --exportProfile, a log with the tables of
/// --dumpProfile, or lines cut from either. There is at least one.
FUSIBLE_API std::vector<PlanReport> parse_profiles(std::string_view text);
/// Those in a file, or in standard input for "-". There are none in a file that is not text, such as a model.
FUSIBLE_API std::vector<PlanReport> read_profiles(const std::filesystem::path& path);
/// The same, but it refuses several.
FUSIBLE_API std::optional<PlanReport> read_profile(const std::filesystem::path& path);

/// One page that needs no other file.
FUSIBLE_API std::string to_html(const PlanReport& plan);
/// A trace for Perfetto and chrome://tracing.
FUSIBLE_API std::string to_trace(const PlanReport& plan);

}  // namespace fusible
