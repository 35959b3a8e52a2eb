#include "cli/request.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/tensor.h"
#include "cli/npy.h"
#include "cli/progress.h"
#include "cli/text.h"
#include "cli/values.h"

namespace fusible::cli {
namespace {

ShapeRange parse_range(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ',');
  if (parts.size() == 3) return {parse_shape(parts[0]), parse_shape(parts[1]), parse_shape(parts[2])};
  if (parts.size() > 1)
    throw UsageError(fmt::format("expected one shape or three (least, usual, most), got \"{}\"", text));
  const Shape shape = parse_shape(text);
  return {shape, shape, shape};
}

// A small archive may unpack to gigabytes, so only what the model can take is unpacked.
void check_array(const ModelInfo& model, const std::string& name, const Tensor& array) {
  const TensorInfo& input = find_input(model.inputs, name);
  const auto fits = [](int64_t size, int64_t declared) { return declared < 0 || size == declared; };
  require(std::ranges::equal(array.shape, input.shape, fits), "input '{}' has the shape {}, but the model takes {}",
          name, to_string(array.shape), input.shape_text);
}

NamedTensors read_inputs(const Request& request, const ModelInfo& model) {
  if (!request.inputs_archive.empty()) {
    return read_npz(request.inputs_archive, std::bind_front(check_array, std::cref(model)));
  }
  NamedTensors inputs;
  for (const std::string& argument : request.input_files) {
    const auto [name, file] = split_named(argument, '=');
    if (!inputs.emplace(name, read_npy(file)).second) throw UsageError("--input names " + name + " twice");
  }
  return inputs;
}

}  // namespace

Options options_of(const Request& request) {
  Options options{.device = request.device, .target = request.target, .warn = say};
  if (!request.precision.empty()) options.precision = parse_precision(request.precision);
  options.progress = request.verbose ? say : show_progress;
  for (const std::string& argument : request.shapes) {
    const auto [name, range] = split_named(argument, '=');
    if (!options.shapes.emplace(name, parse_range(range)).second) throw UsageError("--shape names " + name + " twice");
  }
  return options;
}

ModelInfo read_model(const Request& request, const Options& options) {
  options.progress("reading " + request.model);
  return inspect(request.model, options);
}

Engine make_engine(const ModelInfo& model, const Options& options) {
  Engine engine = compile(model, options);
  if (options.device == "auto") say(fmt::format("using {} ({})", name_of(engine.device()), engine.device_name()));
  return engine;
}

std::pair<Engine, NamedTensors> make_engine_and_inputs(const Request& request) {
  Options options = options_of(request);
  const ModelInfo model = read_model(request, options);
  NamedTensors inputs = read_inputs(request, model);
  if (inputs.empty()) {
    const Engine engine = make_engine(model, options);
    inputs = random_inputs(engine);
    if (!inputs.empty()) say("no inputs were given, so they are seeded random: " + describe(inputs));
    return {engine, inputs};
  }
  for (std::size_t i = 0; const Tensor& input : order_inputs(model.inputs, inputs))
    inputs[model.inputs[i++].name] = input;
  if (options.shapes.empty() && !model.is_engine) {
    for (const auto& [name, input] : inputs) options.shapes[name] = {input.shape, input.shape, input.shape};
  }
  return {make_engine(model, options), inputs};
}

void print_result(std::string_view text) {
  end_progress();
  fmt::print("{}", text);
  require(std::fflush(stdout) == 0, "cannot write to standard output");
}

}  // namespace fusible::cli
