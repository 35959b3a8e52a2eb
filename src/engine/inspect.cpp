#include "fusible/inspect.h"

#include "engine/file.h"
#include "onnx/import.h"

namespace fusible {
namespace {

std::vector<TensorInfo> describe_values(const Graph& graph, std::span<const NamedValue> values) {
  std::vector<TensorInfo> infos;
  for (const auto& [name, value] : values) {
    const TensorType& type = graph.type(value);
    Shape shape;
    for (const Dim& size : type.shape) shape.push_back(size.is_constant() ? size.value() : -1);
    infos.push_back({name, type.dtype, shape, to_string(type.shape, graph.symbols)});
  }
  return infos;
}

}  // namespace

ModelInfo inspect(const std::filesystem::path& model) {
  const bool is_engine = is_engine_file(model);
  const Graph graph = is_engine ? read_engine_file(model).graph : onnx::import_model(model);
  return {is_engine, describe_values(graph, graph.inputs), describe_values(graph, graph.outputs)};
}

}  // namespace fusible
