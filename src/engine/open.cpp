// The calls that start from a file.
#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/foreign_files.h"
#include "base/progress.h"
#include "compile/describe.h"
#include "compile/describe_flow.h"
#include "compile/tuner.h"
#include "engine/state.h"
#include "fusible/inspect.h"
#include "onnx/call.h"
#include "onnx/import.h"
#include "onnx/origins.h"
#include "onnx/read_model.h"
#include "ops/reference.h"
#include "passes/recurrences.h"
#include "plan/targets.h"

namespace fusible {
namespace {

namespace fs = std::filesystem;

void tell(const std::function<void(std::string_view)>& listener, std::string_view line) {
  if (listener) listener(line);
}

Model with_options(Model model, const Options& options) {
  model.precision = options.precision.value_or(model.precision);
  if (!options.shapes.empty()) model.shapes = options.shapes;
  return model;
}

Model import_file(const fs::path& path, const Options& options) {
  const onnx::Model source = onnx::read_model(path);
  Model model{in_context(path.string(), [&] { return onnx::import_model(source, options.warn); })};
  model.origins = onnx::find_origins(source, model.graph);
  return model;
}

Model read_model(const fs::path& path, const Options& options) {
  return with_options(is_engine_file(path) ? read_engine_file(path) : import_file(path, options), options);
}

// Takes out the loops that need no host. Returns the graph as it was, if it had control ops.
Graph resolve_control(Model& model) {
  return has_control(model.graph) ? std::exchange(model.graph, resolve_loops(model.graph)) : Graph{};
}

Engine make_engine(Model model, const Options& options) {
  const Placing placing = place(options.device, options.target, model.target);
  require(model.built_on.empty() || placing.why_not_gpu.empty(),
          "this engine was built on a GPU, and none can be used here: {}. To run it on the CPU, ask for the device cpu",
          placing.why_not_gpu);
  tell(options.progress, fmt::format("compiling for {} on {}{}", placing.target.name, name_of(placing.device),
                                     placing.why_not_gpu.empty() ? "" : " (" + placing.why_not_gpu + ")"));

  const ProgressScope progress(options.progress);
  const bool carries_code = !model.cache.empty();
  auto state = std::make_shared<Engine::State>();
  state->inputs = describe_values(model.graph, model.graph.inputs);
  state->outputs = describe_values(model.graph, model.graph.outputs);
  Graph imported = resolve_control(model);
  if (has_control(model.graph)) {
    state->segmented = std::make_shared<SegmentedModel>(model, placing);
  } else {
    SizeRange range = solve_range(model.graph, model.shapes);
    state->compiled = std::make_shared<CompiledModel>(std::move(model.graph), model.precision, std::move(range),
                                                      placing, std::move(model.cache));
  }
  const auto has_missed = [](const CompiledModel* compiled) { return compiled->cache().carried_misses() > 0; };
  if (carries_code && std::ranges::any_of(compiled_models(Engine(state)), has_missed)) {
    tell(options.warn,
         "the engine's kernels were made for another GPU, release or setting, and have been rebuilt; save it again to "
         "load it faster");
  }
  state->settings = {.graph = std::move(imported),
                     .precision = model.precision,
                     .shapes = std::move(model.shapes),
                     .target = options.target.empty() ? model.target : options.target,
                     .built_on = placing.card_kind,
                     .weights = std::move(model.weights),
                     .origins = std::move(model.origins)};
  return Engine(std::move(state));
}

// The target that `make_engine` would take, or did take. Where one is known, no GPU is asked.
Placing place_for_plan(const Model& model, const Options& options) {
  std::string name = options.target;
  if (name.empty() && options.device == "auto" && !model.built_on.empty()) {
    name = model.target.empty() || model.target == "cpu" ? model.built_on : model.target;
  }
  if (name.empty()) return place(options.device, {}, model.target);
  return {.target = find_target(name), .card_kind = model.built_on};
}

PlanReport make_plan(Model model, const Options& options) {
  const Placing placing = place_for_plan(model, options);
  Cache cache(std::move(model.cache));
  const auto usual_shapes = [&](const Graph& graph) {
    return complete_shapes(graph, {}, solve_range(graph, model.shapes).usual);
  };
  const auto describe_graph = [&](const Graph& graph, const Sizes& sizes) {
    const LoweredModel lowered = lower(graph, model.precision, placing.target);
    return describe(lowered, Tuner{lowered, cache, placing.card_kind}.choose_steps(sizes), sizes);
  };
  const auto describe_whole = [&](const Graph& graph) {
    if (!has_control(graph)) return describe_graph(graph, solve_sizes(graph, usual_shapes(graph)));
    const CutGraph cut(graph);
    return describe_flow(cut, placing.target, usual_shapes(cut.interface), [&](int segment, const Sizes& sizes) {
      return describe_graph(cut.segments[segment].graph, sizes);
    });
  };
  const Graph with_control = resolve_control(model);
  return finish_plan(describe_whole(model.graph), with_control, model.origins);
}

}  // namespace

Engine compile(const fs::path& model, const Options& options) {
  return make_engine(read_model(model, options), options);
}

Engine load(const fs::path& engine, const Options& options) {
  if (!is_engine_file(engine)) {
    const auto kind = identify_foreign_file(map_file(engine).bytes);
    fail("{} is not a fusible engine{}{}", engine.string(), kind ? ": it is " : "; ",
         kind.value_or("an ONNX file must be compiled, not loaded"));
  }
  return compile(engine, options);
}

PlanReport explain(const fs::path& model, const Options& options) {
  return make_plan(read_model(model, options), options);
}

ModelInfo inspect(const fs::path& path, const Options& options) {
  const auto model = std::make_shared<const Model>(read_model(path, {.warn = options.warn}));
  const Graph& graph = model->graph;
  return {is_engine_file(path), describe_values(graph, graph.inputs), describe_values(graph, graph.outputs), model};
}

Engine compile(const ModelInfo& model, const Options& options) {
  return make_engine(with_options(*model.model, options), options);
}

PlanReport explain(const ModelInfo& model, const Options& options) {
  return make_plan(with_options(*model.model, options), options);
}

std::map<std::string, std::vector<std::string>> supported_onnx_ops() {
  std::map<std::string, std::vector<std::string>> names;
  for (const auto& [title, ops] : onnx::op_families()) {
    for (const auto& [name, lowering] : ops()) names[std::string(title)].emplace_back(name);
  }
  return names;
}

NamedTensors evaluate_reference(const fs::path& model, const NamedTensors& inputs) {
  const Graph graph = read_model(model, {}).graph;
  const std::vector<Tensor> arguments = order_inputs(describe_values(graph, graph.inputs), inputs);
  for (const Tensor& argument : arguments) {
    require(argument.device == Device{}, "the reference takes inputs on the host, not on {}", name_of(argument.device));
  }
  const std::vector<Tensor> results = evaluate_graph(graph, arguments);
  NamedTensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) outputs[graph.outputs[i].name] = results[i];
  return outputs;
}

}  // namespace fusible
