// Measures or predicts a model for a comparison, at each size of a sweep.
#include <fmt/format.h>

#include <algorithm>

#include "compile/shape_ranges.h"
#include "engine/file.h"
#include "fusible/compare.h"
#include "fusible/profile.h"

namespace fusible {
namespace {

int find_symbol(const Graph& graph, std::string_view dimension) {
  const auto is_named = [list = fmt::format(",{},", dimension)](const std::string& name) {
    return list.find("," + name + ",") != std::string::npos;
  };
  std::vector<std::string> known;
  for (const auto& [name, value] : graph.inputs) {
    for (int axis = 0; const Dim& size : graph.type(value).shape) {
      const std::string place = fmt::format("{}:{}", name, axis++);
      const auto symbol = size.as_symbol();
      if (!symbol) continue;
      if (is_named(place) || is_named(graph.symbols[*symbol])) return *symbol;
      known.push_back(fmt::format("{} ({})", graph.symbols[*symbol], place));
    }
  }
  require(!known.empty(), "the model has no dynamic size to sweep; export it with dynamic axes");
  fail("the model has no dynamic size '{}' to sweep; it has {}", dimension, fmt::join(known, ", "));
}

// The shapes with one symbol changed, and whatever the model requires to be equal to it.
NamedShapes resize(const Graph& graph, Sizes sizes, int symbol, int64_t size) {
  sizes[symbol] = size;
  NamedShapes shapes;
  for (const auto& [name, value] : graph.inputs) {
    const Dims& declared = graph.type(value).shape;
    if (std::ranges::count(declared, Dim::symbol(symbol)) > 0) shapes[name] = evaluate(declared, sizes);
  }
  for (int i = 0; const Shape& shape : complete_shapes(graph, shapes, sizes)) shapes[graph.inputs[i++].name] = shape;
  return shapes;
}

Options at_shapes(Options options, const NamedShapes& shapes) {
  for (const auto& [name, shape] : shapes) options.shapes[name] = {shape, shape, shape};
  return options;
}

}  // namespace

Contender make_contender(std::string name, const ModelInfo& model, const Options& options,
                         const std::optional<TimingOptions>& timing, const Sweep& sweep) {
  const Graph& graph = model.model->graph;
  const auto& declared = options.shapes.empty() ? model.model->shapes : options.shapes;
  std::vector<NamedShapes> points;
  for (const int64_t size : sweep.sizes) {
    const int symbol = in_context(name, [&] { return find_symbol(graph, sweep.dimension); });
    points.push_back(resize(graph, solve_range(graph, declared).usual, symbol, size));
  }
  const Options usual = declared.empty() && !points.empty() ? at_shapes(options, points.back()) : options;
  const std::optional<Engine> engine = timing ? std::optional(compile(model, usual)) : std::nullopt;
  const auto plan_at = [&](const NamedShapes& shapes) {
    return engine ? profile(*engine, random_inputs(*engine, shapes), *timing)
                  : explain(model, at_shapes(usual, shapes));
  };
  Contender contender{std::move(name), plan_at({})};
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (options.progress) options.progress(fmt::format("{} at {} {}", contender.name, sweep.dimension, sweep.sizes[i]));
    contender.swept_us.push_back(plan_at(points[i]).time_us());
  }
  return contender;
}

}  // namespace fusible
