#include "cli/trtexec.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/file.h"
#include "cli/destination.h"
#include "cli/progress.h"
#include "cli/results.h"
#include "cli/text.h"
#include "cli/values.h"
#include "fusible/inspect.h"

namespace fusible::cli {
namespace {

using NamedValues = std::map<std::string, std::string>;

/// A pattern holds at most one '*', which stands for any text.
bool matches(std::string_view pattern, std::string_view name) {
  const std::size_t star = pattern.find('*');
  return star != std::string_view::npos && name.size() + 1 >= pattern.size() &&
         name.starts_with(pattern.substr(0, star)) && name.ends_with(pattern.substr(star + 1));
}

/// Reads NAME:VALUE,... by input or output, as `role` says. An exact name goes before a wildcard.
NamedValues parse_by_name(std::string_view list, std::span<const TensorInfo> tensors, std::string_view role) {
  NamedValues values;
  std::vector<std::string_view> names;
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
  for (const std::string_view item : split(list, ',')) {
    const auto [pattern, value] = split_named(item, ':');
    bool found = false;
    for (const TensorInfo& tensor : tensors) {
      if (tensor.name == pattern) values[tensor.name] = value;
      if (matches(pattern, tensor.name)) values.emplace(tensor.name, value);
      found = found || tensor.name == pattern || matches(pattern, tensor.name);
    }
    require(found, "the model has no {0} '{1}'; its {0}s are: {2}", role, pattern, fmt::join(names, ", "));
  }
  return values;
}

NamedShapes parse_shapes(std::string_view list, std::span<const TensorInfo> inputs) {
  NamedShapes shapes;
  for (const auto& [name, text] : parse_by_name(list, inputs, "input")) shapes[name] = parse_shape(text);
  return shapes;
}

/// Without --minShapes and --maxShapes, the range is the one shape of --optShapes, or else of --shapes.
std::map<std::string, ShapeRange> build_ranges(const TrtexecRequest& request, std::span<const TensorInfo> inputs) {
  const NamedShapes least = parse_shapes(request.min_shapes, inputs);
  const NamedShapes most = parse_shapes(request.max_shapes, inputs);
  NamedShapes usual = parse_shapes(request.opt_shapes, inputs);
  std::map<std::string, ShapeRange> ranges;
  for (const TensorInfo& input : inputs) {
    const std::string& name = input.name;
    if (!least.contains(name) && !most.contains(name)) continue;
    if (!least.contains(name) || !usual.contains(name) || !most.contains(name)) {
      throw UsageError(fmt::format("'{}' must be in all of --minShapes, --optShapes and --maxShapes", name));
    }
    ranges[name] = {least.at(name), usual.at(name), most.at(name)};
  }
  usual.merge(parse_shapes(request.shapes, inputs));
  for (const auto& [name, shape] : usual) ranges.emplace(name, ShapeRange{shape, shape, shape});
  return ranges;
}

Options options_of(const TrtexecRequest& request) {
  const bool is_number = request.device.find_first_not_of("0123456789") == std::string::npos;
  Options options{.device = (is_number ? "cuda:" : "") + request.device, .target = request.target, .warn = log_warning};
  options.progress = request.verbose ? log_information : show_progress;
  if (request.no_tf32) options.precision = Precision::kStrict;
  if (request.lower_precision) options.precision = Precision::kFast;
  return options;
}

Engine build_engine(const TrtexecRequest& request) {
  Options options = options_of(request);
  const ModelInfo model = inspect(request.onnx, options);
  const std::vector<TensorInfo>& inputs = model.inputs;
  options.shapes = build_ranges(request, inputs);
  for (const TensorInfo& input : inputs) {
    if (std::ranges::count(input.shape, -1) > 0 && !options.shapes.contains(input.name)) {
      log_warning(
          fmt::format("No shape was given for '{}', which is {}. Dynamic sizes that no other input fixes are 1.",
                      input.name, input.shape_text));
    }
  }
  return compile(model, options);
}

Engine make_engine(const TrtexecRequest& request) {
  const auto start = std::chrono::steady_clock::now();
  const bool builds = request.load_engine.empty();
  Engine engine = builds ? build_engine(request) : load(request.load_engine, options_of(request));
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  log_information(fmt::format("Selected Device: {} ({})", engine.device_name(), name_of(engine.device())));
  log_information(fmt::format("Engine {} in {:g} sec.", builds ? "built" : "loaded", seconds.count()));
  return engine;
}

NamedShapes run_shapes(const TrtexecRequest& request, const Engine& engine) {
  NamedShapes shapes = parse_shapes(request.shapes, engine.inputs());
  shapes.merge(parse_shapes(request.opt_shapes, engine.inputs()));
  return shapes;
}

Tensor read_like(const Tensor& model, const std::string& path, std::string_view role, const std::string& name) {
  const MappedFile file = map_file(path);
  require(file.bytes.size() == model.bytes(), "{} has {} bytes, but the {} {} takes {}", path, file.bytes.size(), role,
          describe({{name, model}}), model.bytes());
  const Tensor tensor = Tensor::allocate(model.dtype, model.shape);
  std::ranges::copy(file.bytes, tensor.as<char>());
  return tensor;
}

NamedTensors make_inputs(std::string_view list, const Engine& engine, const NamedShapes& shapes) {
  NamedTensors inputs = random_inputs(engine, shapes);
  const NamedValues files = parse_by_name(list, engine.inputs(), "input");
  for (auto& [name, input] : inputs) {
    const std::string described = describe({{name, input}});
    if (!files.contains(name)) {
      log_information("Using random values for input " + described);
      continue;
    }
    input = read_like(input, files.at(name), "input", name);
    log_information(fmt::format("Using values loaded from {} for input {}", files.at(name), described));
  }
  return inputs;
}

bool check_outputs(const Engine& engine, const NamedTensors& inputs, std::string_view list,
                   const AccuracyCheck& check) {
  const NamedValues files = parse_by_name(list, engine.outputs(), "output");
  if (files.empty()) return true;
  const NamedTensors outputs = engine.run(inputs);
  bool passes = true;
  for (const auto& [name, file] : files)
    passes &= check_accuracy(name, outputs.at(name), read_like(outputs.at(name), file, "output", name), check);
  return passes;
}

void dump_outputs(const NamedTensors& outputs) {
  log_information("Output Tensors:");
  for (const auto& [name, tensor] : outputs) {
    log_information(
        fmt::format("{}: ({})\n{:g}", name, format_shape(tensor.shape), fmt::join(elements_of(tensor), " ")));
  }
}

void measure(const TrtexecRequest& request, const Engine& engine, const NamedTensors& inputs) {
  const Timings timings = time_runs(engine, inputs, request.timing);
  log_timings(timings, request, engine.device());
  if (request.dump_output) dump_outputs(timings.outputs);
  if (!request.export_output.empty()) write_text(request.export_output, trtexec_outputs_json(engine, timings.outputs));
  if (!request.export_times.empty()) write_text(request.export_times, trtexec_times_json(timings));
  if (!request.dump_profile && request.export_profile.empty()) return;

  const StepTimings steps = time_steps(engine, inputs, request.timing);
  if (request.dump_profile) log_information(profile_text(steps));
  if (!request.export_profile.empty()) write_text(request.export_profile, profile_json(steps));
}

}  // namespace

void trtexec_command(const TrtexecRequest& request) {
  std::ranges::for_each(request.ignored, log_warning);
  for (const std::string& file : {request.save_engine, request.export_output, request.export_times,
                                  request.export_profile, request.export_layer_info}) {
    check_destination(file, request.onnx.empty() ? request.load_engine : request.onnx);
  }
  const Engine engine = make_engine(request);
  if (!request.save_engine.empty()) {
    engine.save(request.save_engine);
    log_information(fmt::format("Saved {}. It is a fusible engine, not a TensorRT plan: only fusible can load it.",
                                request.save_engine));
  }
  const NamedShapes shapes = run_shapes(request, engine);
  const bool is_detailed = request.profiling_verbosity == "detailed";
  if (request.dump_layer_info) log_information(layer_info_text(engine, shapes, is_detailed));
  if (!request.export_layer_info.empty())
    write_text(request.export_layer_info, layer_info_json(engine, shapes, is_detailed));
  if (request.skip_inference) return;

  NamedTensors inputs;
  bool is_accurate = true;
  for (const auto& [number, pair] : request.pairs) {
    const NamedTensors own = make_inputs(pair.inputs, engine, shapes);
    is_accurate &= check_outputs(engine, own, pair.outputs, request.accuracy);
    if (inputs.empty()) inputs = own;
  }
  measure(request, engine, inputs);
  require(is_accurate, "Accuracy validation FAILED: one or more tensors exceeded the threshold.");
}

}  // namespace fusible::cli
