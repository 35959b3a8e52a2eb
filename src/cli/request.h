// The command line, and what several commands make of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusible/inspect.h"
#include "fusible/timing.h"

namespace fusible::cli {

/// Each command uses some of it.
struct Request {
  std::string model;
  std::string device = "auto";
  std::string target;
  std::string precision;
  /// Each is NAME=SHAPE or NAME=LEAST,USUAL,MOST.
  std::vector<std::string> shapes;
  bool json = false;
  bool verbose = false;

  /// Each is NAME=FILE.npy.
  std::vector<std::string> input_files;
  std::string inputs_archive;
  std::string output, html, trace;
  TimingOptions timing;
  std::optional<double> tolerance;

  /// For compare, whose `device`, `target` and `precision` may each be two, with a comma between them.
  std::string second_model;
  std::vector<std::string> second_shapes;
  /// DIMENSION=SIZE,SIZE,...
  std::string sweep;
  bool predicts = false;
};

Options options_of(const Request& request);
ModelInfo read_model(const Request& request, const Options& options);
Engine make_engine(const ModelInfo& model, const Options& options);
/// An ONNX file is built for the shapes of the given inputs, unless --shape says otherwise.
std::pair<Engine, NamedTensors> make_engine_and_inputs(const Request& request);

/// Ends the progress line first.
void print_result(std::string_view text);

}  // namespace fusible::cli
