#include "onnx/read_model.h"

#include <algorithm>
#include <cctype>

#include "base/foreign_files.h"
#include "ir/graph.h"
#include "onnx/functions.h"
#include "onnx/protobuf.h"
#include "onnx/read_tensor.h"

namespace fusible::onnx {
namespace {

std::string_view normalize_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

// The version of ONNX's own ops, or 0.
int64_t read_opset(const Names& imports) {
  for (const std::string_view message : imports) {
    std::string_view domain;
    int64_t version = 0;
    Field::for_each(message, [&](Field& field) { return field.read(1, domain) || field.read(2, version); });
    if (normalize_domain(domain).empty()) return version;
  }
  return 0;
}

ModelInput read_value_info(std::string_view message) {
  ModelInput input;
  const auto read_axis = [&](std::string_view bytes) {
    ModelInput::Axis& axis = input.shape->emplace_back();
    Field::for_each(bytes, [&](Field& field) { return field.read(1, axis.size) || field.read(2, axis.name); });
  };
  const auto read_shape = [&](std::string_view bytes) {
    input.shape.emplace();
    Field::for_each(bytes, [&](Field& field) { return field.message(1, read_axis); });
  };
  const auto read_tensor_type = [&](std::string_view bytes) {
    int64_t& type = input.element_type.emplace();
    Field::for_each(bytes, [&](Field& field) { return field.read(1, type) || field.message(2, read_shape); });
  };
  Field::for_each(message, [&](Field& field) {
    return field.read(1, input.name) || field.enter(2, [&](Field& type) { return type.message(1, read_tensor_type); });
  });
  return input;
}

class GraphReader {
 public:
  explicit GraphReader(TensorStorage storage) : storage_(std::make_shared<TensorStorage>(std::move(storage))) {}

  ModelGraph read_graph(std::string_view message, int depth) {
    require(depth <= kDeepestRegion, "subgraphs are nested more than the limit of {} deep", kDeepestRegion);
    ModelGraph graph;
    graph.nodes.reserve(count_nodes(message, 1));
    Field::for_each(message, [&](Field& field) {
      return field.message(1, [&](auto bytes) { graph.nodes.push_back(read_node(bytes, depth)); }) ||
             read_tensor_field(field, 5, 15, graph.initializers) ||
             field.message(11, [&](auto bytes) { graph.inputs.push_back(read_value_info(bytes)); }) ||
             field.message(12, [&](auto bytes) { graph.outputs.push_back(read_value_info(bytes).name); });
    });
    return graph;
  }

  void read_function(std::string_view message, Model& model) {
    ModelFunction function;
    std::string_view domain;
    std::string_view name;
    std::string_view overload;
    Names inputs;
    Names opsets;
    function.body.nodes.reserve(count_nodes(message, 7));
    Field::for_each(message, [&](Field& field) {
      return field.read(1, name) || field.read(4, inputs) || field.read(5, function.body.outputs) ||
             field.read(9, opsets) || field.read(10, domain) || field.read(13, overload) ||
             field.message(7, [&](auto bytes) { function.body.nodes.push_back(read_node(bytes, 0)); }) ||
             field.message(11, [&](auto bytes) { function.defaults.insert(read_attribute(bytes, 0)); });
    });
    for (const std::string_view input : inputs) function.body.inputs.push_back({input});
    if (model.opset == 0) model.opset = read_opset(opsets);
    model.functions[{normalize_domain(domain), name, overload}] = std::move(function);
  }

 private:
  // Before any is read, so that too many take no memory.
  int64_t count_nodes(std::string_view message, int number) {
    const int64_t before = node_count_;
    Field::for_each(message, [&](Field& field) { return field.message(number, [&](auto) { ++node_count_; }); });
    require(node_count_ <= kMostNodes, "the model has more than the limit of {} nodes", kMostNodes);
    return node_count_ - before;
  }

  void add_attribute(ModelNode& node, std::string_view message, int depth) {
    std::string_view reference;
    Field::for_each(message, [&](Field& field) { return field.read(21, reference); });
    auto attribute = read_attribute(message, depth);
    if (reference.empty()) {
      node.attributes.insert(std::move(attribute));
    } else {
      node.references[attribute.first] = reference;
    }
  }

  bool read_tensor_field(Field& field, int dense, int sparse, std::vector<ModelTensor>& tensors) {
    return field.message(dense, [&](auto bytes) { tensors.push_back(read_tensor(bytes, storage_)); }) ||
           field.message(sparse, [&](auto bytes) { tensors.push_back(read_sparse_tensor(bytes, storage_)); });
  }

  static void add_metadata(ModelNode& node, std::string_view message) {
    std::string_view key;
    std::string_view value;
    Field::for_each(message, [&](Field& field) { return field.read(1, key) || field.read(2, value); });
    if (key == "pkg.torch.onnx.name_scopes") node.scopes = value;
  }

  ModelNode read_node(std::string_view message, int depth) {
    ModelNode node;
    Field::for_each(message, [&](Field& field) {
      return field.read(1, node.inputs) || field.read(2, node.outputs) || field.read(3, node.name) ||
             field.read(4, node.op_type) || field.read(7, node.domain) || field.read(8, node.overload) ||
             field.message(5, [&](auto bytes) { add_attribute(node, bytes, depth); }) ||
             field.message(9, [&](auto bytes) { add_metadata(node, bytes); });
    });
    node.domain = normalize_domain(node.domain);
    return node;
  }

  std::pair<std::string_view, Attribute> read_attribute(std::string_view message, int depth) {
    enum Type : std::uint8_t { kFloat = 1, kInt, kString };
    std::string_view name;
    int64_t type = 0;
    std::vector<float> floats;
    std::vector<int64_t> integers;
    Names strings;
    std::vector<ModelTensor> tensors;
    std::vector<ModelGraph> graphs;
    Field::for_each(message, [&](Field& field) {
      return field.read(1, name) || field.read(20, type) || field.read(2, floats) || field.read(7, floats) ||
             field.read(3, integers) || field.read(8, integers) || field.read(4, strings) || field.read(9, strings) ||
             read_tensor_field(field, 5, 22, tensors) ||
             field.message(6, [&](auto bytes) { graphs.push_back(read_graph(bytes, depth + 1)); });
    });
    // A proto3 writer leaves out a value that is zero or empty.
    if (type == kFloat) floats.resize(1);
    if (type == kInt) integers.resize(1);
    if (type == kString) strings.resize(1);
    if (!graphs.empty()) return {name, std::move(graphs)};
    if (!tensors.empty()) return {name, std::move(tensors)};
    if (!strings.empty()) return {name, std::move(strings)};
    if (!floats.empty()) return {name, std::vector<double>(floats.begin(), floats.end())};
    return {name, std::move(integers)};
  }

  std::shared_ptr<TensorStorage> storage_;
  int64_t node_count_ = 0;
};

// Empty if the bytes are not a whole ModelProto.
std::optional<Model> parse_model(const MappedFile& file, const ExternalData& external) {
  Model model{.owner = file.owner};
  std::string_view graph;
  Names opsets;
  Names functions;
  try {
    Field::for_each(file.bytes, [&](Field& field) {
      return field.read(2, model.producer) || field.read(7, graph) || field.read(8, opsets) ||
             field.read(25, functions);
    });
    if (graph.empty() || opsets.empty()) return std::nullopt;
    model.opset = read_opset(opsets);
    GraphReader reader({file.owner, external});
    model.graph = reader.read_graph(graph, 0);
    for (const std::string_view function : functions) reader.read_function(function, model);
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
  return model;
}

std::string diagnose(std::string_view bytes) {
  constexpr char kVersionField = 0x08;  // Writers put the IR version first.
  constexpr std::size_t kSample = 256;
  if (bytes.empty()) return "is empty";
  if (const auto kind = identify_foreign_file(bytes)) return fmt::format("is not an ONNX file: it is {}", *kind);
  if (bytes[0] == kVersionField) return "is cut off or damaged: it starts like an ONNX file, but is not a whole one";
  const bool is_text = std::ranges::all_of(
      bytes.substr(0, kSample), [](unsigned char c) { return std::isprint(c) != 0 || std::isspace(c) != 0; });
  return is_text ? "is not an ONNX file: it is text" : "is not an ONNX file";
}

}  // namespace

Model read_model(const std::filesystem::path& path) {
  std::size_t copy_budget = kCopyBudget;
  const MappedFile file = copy_or_map(path, copy_budget);
  std::optional<Model> model = parse_model(file, ExternalData(path, copy_budget));
  if (!model) fail("{} {}", path.string(), diagnose(file.bytes));
  require(count_inlined_nodes(*model) <= kMostNodes,
          "with its functions written out, the model has more than the limit of {} nodes", kMostNodes);
  return std::move(*model);
}

}  // namespace fusible::onnx
