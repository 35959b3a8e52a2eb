#include "cli/commands.h"

#include <chrono>

#include "base/error.h"
#include "cli/destination.h"
#include "cli/npy.h"
#include "cli/progress.h"
#include "cli/results.h"
#include "cli/text.h"

namespace fusible::cli {

void run_command(const Request& request) {
  if (request.output.ends_with(".npy")) throw UsageError("--output writes a .npz file, with all outputs by name");
  check_destination(request.output, request.model);
  check_destination(request.output, request.inputs_archive);
  const auto [engine, inputs] = make_engine_and_inputs(request);
  const NamedTensors outputs = engine.run(inputs);
  if (!request.output.empty()) write_npz(request.output, outputs);
  print_result(report_outputs(engine, outputs, request.json));
}

void build_command(const Request& request) {
  check_destination(request.output, request.model);
  const auto start = std::chrono::steady_clock::now();
  const Options options = options_of(request);
  const Engine engine = make_engine(read_model(request, options), options);
  engine.save(request.output);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  print_result(report_build(engine, request.output, seconds.count(), request.json));
}

void bench_command(const Request& request) {
  const auto [engine, inputs] = make_engine_and_inputs(request);
  show_progress("measuring");
  print_result(report_timings(engine, inputs, time_runs(engine, inputs, request.timing), request.json));
}

void doctor_command(const Request& request) {
  const std::vector<Finding> findings = examine_installation();
  print_result(report_findings(findings, request.json));
  require(findings.back().remedy.empty(), "models cannot run here");
}

}  // namespace fusible::cli
