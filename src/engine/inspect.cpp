#include "fusible/inspect.h"

#include "engine/file.h"
#include "engine/state.h"
#include "onnx/import.h"

namespace fusible {

ModelInfo inspect(const std::filesystem::path& model) {
  const bool is_engine = is_engine_file(model);
  const Graph graph = is_engine ? read_engine_file(model).graph : onnx::import_model(model);
  return {is_engine, describe_values(graph, graph.inputs), describe_values(graph, graph.outputs)};
}

}  // namespace fusible
