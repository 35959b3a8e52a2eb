// What the commands print and export.
#pragma once

#include <filesystem>
#include <string>

#include "fusible/doctor.h"
#include "fusible/timing.h"

namespace fusible::cli {

std::string report_findings(const std::vector<Finding>& findings, bool json);
/// A line or an object for each output: its type, shape, range and mean.
std::string report_outputs(const Engine& engine, const NamedTensors& outputs, bool json);
std::string report_build(const Engine& engine, const std::filesystem::path& file, double seconds, bool json);
std::string report_timings(const Engine& engine, const NamedTensors& inputs, const Timings& timings, bool json);

/// The files of trtexec's --exportTimes and --exportOutput.
std::string trtexec_times_json(const Timings& timings);
std::string trtexec_outputs_json(const Engine& engine, const NamedTensors& outputs);

}  // namespace fusible::cli
