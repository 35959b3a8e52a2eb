// `fusible trtexec`: builds and times an engine from trtexec's flags, and reports as trtexec does.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fusible/timing.h"

namespace fusible::cli {

/// Inputs and the outputs that they should give. Each is a list of NAME:FILE.
struct ReferencePair {
  std::string inputs, outputs;
};

/// How an output is held against its reference.
struct AccuracyCheck {
  /// "l0", "l1", "l2", "lInf" or "cos".
  std::string algorithm = "l0";
  double absolute_tolerance = 1e-5, relative_tolerance = 1e-5;
  /// A loss from this on fails.
  double threshold = 0;
};

struct TrtexecRequest {
  std::string onnx, load_engine, save_engine;
  /// Lists of NAME:SHAPE.
  std::string min_shapes, opt_shapes, max_shapes, shapes;
  /// By their numbers. The first one's inputs are timed, and there is at least that one.
  std::map<int, ReferencePair> pairs;
  AccuracyCheck accuracy;
  std::string export_output, export_times, export_profile, export_layer_info;
  std::string profiling_verbosity;
  std::string device = "auto";
  std::string target;
  bool no_tf32 = false, lower_precision = false;
  bool skip_inference = false, verbose = false, dump_output = false, dump_layer_info = false, dump_profile = false;
  TimingOptions timing{.least_seconds = 3, .transfers = true};
  int average_runs = 10;
  std::vector<double> percentiles{90, 95, 99};
  /// A line for each flag that was given and does nothing here.
  std::vector<std::string> ignored;
};

/// Takes the arguments after "trtexec". Gives nothing if they only asked for help, which it has printed.
std::optional<TrtexecRequest> parse_trtexec(std::vector<std::string> arguments);
void trtexec_command(const TrtexecRequest& request);

/// Prints lines as trtexec does, after the time and their level. Information goes to standard output.
void log_information(std::string_view lines);
void log_warning(std::string_view lines);
void log_error(std::string_view lines);

void log_timings(const Timings& timings, const TrtexecRequest& request, Device device);

/// Logs the output's loss, and returns whether it passes.
bool check_accuracy(const std::string& name, const Tensor& output, const Tensor& reference, const AccuracyCheck& check);

/// For --dumpLayerInfo, --exportLayerInfo, --dumpProfile and --exportProfile. A layer is a step.
std::string layer_info_text(const Engine& engine, const NamedShapes& shapes, bool is_detailed);
std::string layer_info_json(const Engine& engine, const NamedShapes& shapes, bool is_detailed);
std::string profile_text(const StepTimings& timings);
std::string profile_json(const StepTimings& timings);

}  // namespace fusible::cli
