#include "cli/commands.h"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>

#include "cli/destination.h"
#include "cli/npy.h"
#include "cli/results.h"
#include "cli/text.h"
#include "cli/values.h"
#include "fusible/inspect.h"
#include "fusible/profile.h"

namespace fusible::cli {
namespace {

void say(std::string_view line) { fmt::print(stderr, "fusible: {}\n", line); }

ShapeRange parse_range(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ',');
  if (parts.size() == 3) return {parse_shape(parts[0]), parse_shape(parts[1]), parse_shape(parts[2])};
  if (parts.size() > 1)
    throw UsageError(fmt::format("expected one shape or three (least, usual, most), got \"{}\"", text));
  const Shape shape = parse_shape(text);
  return {shape, shape, shape};
}

Options options_of(const Request& request) {
  Options options{.device = request.device, .target = request.target, .warn = say};
  if (!request.precision.empty()) options.precision = parse_precision(request.precision);
  if (request.verbose || isatty(STDERR_FILENO) != 0) options.progress = say;
  for (const std::string& argument : request.shapes) {
    const auto [name, range] = split_named(argument, '=');
    if (!options.shapes.emplace(name, parse_range(range)).second) throw UsageError("--shape names " + name + " twice");
  }
  return options;
}

NamedTensors read_inputs(const Request& request) {
  if (!request.inputs_archive.empty()) return read_npz(request.inputs_archive);
  NamedTensors inputs;
  for (const std::string& argument : request.input_files) {
    const auto [name, file] = split_named(argument, '=');
    if (!inputs.emplace(name, read_npy(file)).second) throw UsageError("--input names " + name + " twice");
  }
  return inputs;
}

Engine make_engine(const ModelInfo& model, const Options& options) {
  Engine engine = compile(model, options);
  if (options.device == "auto") say(fmt::format("using {} ({})", name_of(engine.device()), engine.device_name()));
  return engine;
}

/// An ONNX file is built for the shapes of the given inputs, unless --shape says otherwise.
std::pair<Engine, NamedTensors> make_engine_and_inputs(const Request& request) {
  Options options = options_of(request);
  NamedTensors inputs = read_inputs(request);
  const ModelInfo model = inspect(request.model, options);
  if (inputs.empty()) {
    const Engine engine = make_engine(model, options);
    inputs = random_inputs(engine);
    if (!inputs.empty()) say("no inputs were given, so they are seeded random: " + describe(inputs));
    return {engine, inputs};
  }
  order_inputs(model.inputs, inputs);
  if (options.shapes.empty() && !model.is_engine) {
    for (const auto& [name, input] : inputs) options.shapes[name] = {input.shape, input.shape, input.shape};
  }
  return {make_engine(model, options), inputs};
}

void show(const auto& report, const Request& request) {
  fmt::print("{}", request.json ? to_json(report) + "\n" : to_text(report));
}

}  // namespace

void run_command(const Request& request) {
  if (request.output.ends_with(".npy")) throw UsageError("--output writes a .npz file, with all outputs by name");
  check_destination(request.output, request.model);
  check_destination(request.output, request.inputs_archive);
  const auto [engine, inputs] = make_engine_and_inputs(request);
  const NamedTensors outputs = engine.run(inputs);
  if (!request.output.empty()) write_npz(request.output, outputs);
  fmt::print("{}", report_outputs(engine, outputs, request.json));
}

void build_command(const Request& request) {
  check_destination(request.output, request.model);
  const auto start = std::chrono::steady_clock::now();
  const Options options = options_of(request);
  const Engine engine = make_engine(inspect(request.model, options), options);
  engine.save(request.output);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  fmt::print("{}", report_build(engine, request.output, seconds.count(), request.json));
}

void bench_command(const Request& request) {
  const auto [engine, inputs] = make_engine_and_inputs(request);
  fmt::print("{}", report_timings(engine, inputs, time_runs(engine, inputs, request.timing), request.json));
}

void explain_command(const Request& request) { show(explain(request.model, options_of(request)), request); }

void profile_command(const Request& request) {
  check_destination(request.trace, request.model);
  const auto [engine, inputs] = make_engine_and_inputs(request);
  const PlanReport plan = profile(engine, inputs, request.timing);
  if (!request.trace.empty()) write_text(request.trace, to_trace(plan));
  show(plan, request);
}

}  // namespace fusible::cli
