#include "onnxruntime/part.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>

#include "engine/state.h"
#include "onnx/import.h"
#include "onnx/model.h"
#include "ops/quantization.h"

namespace fusible::ort {
namespace {

onnx::ModelTensor to_tensor(std::string_view name, const Ort::ConstValue& value) {
  // ONNX Runtime frees the weights of the nodes that it hands over.
  const auto load_packed = [value] {
    const Tensor borrowed = borrow(value);
    const Tensor bytes = Tensor::allocate(DType::kU8, {static_cast<int64_t>(value.GetTensorSizeInBytes())});
    std::copy_n(borrowed.as<const char>(), bytes.bytes(), bytes.as<char>());
    return std::pair(Tensor{borrowed.dtype, borrowed.shape}, bytes);
  };
  const auto load = [load_packed] {
    const auto [type, bytes] = load_packed();
    if (is_packed(type.dtype)) return ops::unpack(bytes, type.dtype, type.shape);
    return Tensor{type.dtype, type.shape, bytes.data, {}, bytes.owner};
  };
  onnx::ModelTensor tensor{name, load};
  if (is_4_bit(borrow(value).dtype)) tensor.load_packed = load_packed;
  return tensor;
}

/// Makes the importer's view of a graph, and owns what that points to.
class Reader {
 public:
  onnx::ModelGraph read_part(const Part& part) {
    onnx::ModelGraph graph = read_nodes(part.nodes, part.outputs);
    for (const Ort::ConstValueInfo& input : part.inputs) graph.inputs.push_back(read_input(input));
    for (const auto* values : {&part.inputs, &part.outputs}) {
      for (const Ort::ConstValueInfo& value : *values) check_can_cross(value);
    }
    return graph;
  }

 private:
  // ONNX Runtime's tensors of 2 and 4 bits are packed, and an engine's are not.
  static void check_can_cross(const Ort::ConstValueInfo& value) {
    const Ort::ConstTypeInfo type = value.TypeInfo();
    require(type != nullptr && type.GetONNXType() == ONNX_TYPE_TENSOR &&
                !is_packed(onnx::to_dtype(type.GetTensorTypeAndShapeInfo().GetElementType())),
            "'{}' has a type that cannot pass between providers", value.GetName());
  }

  std::string_view keep(std::string text) { return texts_.emplace_back(std::move(text)); }

  onnx::Names names_of(const Values& values) {
    onnx::Names names;
    for (const Ort::ConstValueInfo& value : values) names.push_back(value != nullptr ? keep(value.GetName()) : "");
    return names;
  }

  onnx::ModelInput read_input(const Ort::ConstValueInfo& value) {
    onnx::ModelInput input{keep(value.GetName())};
    const Ort::ConstTypeInfo type = value.TypeInfo();
    if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return input;
    const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
    input.element_type = tensor.GetElementType();
    if (!tensor.HasShape()) return input;
    // Exporters often leave wrong names for sizes inside a model.
    const bool trusts_names = value.IsRequiredGraphInput();
    const std::vector<const char*> names = tensor.GetSymbolicDimensions();
    input.shape.emplace();
    for (const int64_t size : tensor.GetShape()) {
      input.shape->push_back({size, trusts_names ? keep(names[input.shape->size()]) : ""});
    }
    return input;
  }

  onnx::ModelGraph read_nodes(const Nodes& nodes, const Values& outputs) {
    onnx::ModelGraph graph{.outputs = names_of(outputs)};
    Values read = outputs;
    for (const Ort::ConstNode& node : nodes) {
      graph.nodes.push_back(read_node(node));
      std::ranges::copy(values_read_by(node), std::back_inserter(read));
    }
    std::set<std::string> seen;
    for (const Ort::ConstValueInfo& value : read) {
      if (!value.IsConstantInitializer() || value.IsFromOuterScope() || !seen.insert(value.GetName()).second) continue;
      Ort::ConstValue constant{nullptr};
      Ort::ThrowOnError(value.GetInitializer(constant));
      graph.initializers.push_back(to_tensor(keep(value.GetName()), constant));
    }
    return graph;
  }

  onnx::ModelNode read_node(const Ort::ConstNode& node) {
    onnx::ModelNode result{keep(node.GetName()), keep(node.GetOperatorType()), keep(node.GetDomain()),
                           names_of(node.GetInputs()), names_of(node.GetOutputs())};
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
      if (attribute.GetType() != ORT_OP_ATTR_GRAPH)
        result.attributes[keep(attribute.GetName())] = read_value(attribute);
    }
    for (const auto& [name, body] : node.GetSubgraphs()) {
      onnx::ModelGraph graph = read_nodes(body.GetNodes(), body.GetOutputs());
      for (const Ort::ConstValueInfo& input : body.GetInputs()) graph.inputs.push_back(read_input(input));
      result.attributes[keep(name)] = std::vector{std::move(graph)};
    }
    return result;
  }

  template <class T>
  static std::vector<T> read_list(const Ort::ConstOpAttr& attribute, OrtOpAttrType single) {
    std::vector<T> values;
    Ort::ThrowOnError(attribute.GetType() == single ? attribute.GetValue(values.emplace_back())
                                                    : attribute.GetValueArray(values));
    return values;
  }

  onnx::Attribute read_value(const Ort::ConstOpAttr& attribute) {
    switch (attribute.GetType()) {
      case ORT_OP_ATTR_INT:
      case ORT_OP_ATTR_INTS:
        return read_list<int64_t>(attribute, ORT_OP_ATTR_INT);
      case ORT_OP_ATTR_FLOAT:
      case ORT_OP_ATTR_FLOATS: {
        const std::vector<float> floats = read_list<float>(attribute, ORT_OP_ATTR_FLOAT);
        return std::vector<double>(floats.begin(), floats.end());
      }
      case ORT_OP_ATTR_STRING:
      case ORT_OP_ATTR_STRINGS: {
        onnx::Names strings;
        for (std::string& text : read_list<std::string>(attribute, ORT_OP_ATTR_STRING)) {
          strings.push_back(keep(std::move(text)));
        }
        return strings;
      }
      case ORT_OP_ATTR_TENSOR:
        Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensors_.emplace_back(nullptr)));
        return std::vector{to_tensor("", tensors_.back().GetConst())};
      default:
        fail("the type of the attribute '{}' is not supported", attribute.GetName());
    }
  }

  std::deque<std::string> texts_;
  std::vector<Ort::Value> tensors_;
};

}  // namespace

Values values_read_by(const Ort::ConstNode& node) {
  Values values = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(values));
  std::erase_if(values, [](const Ort::ConstValueInfo& value) { return value == nullptr; });
  return values;
}

Part make_part(Nodes nodes) {
  Part part{std::move(nodes)};
  std::set<std::size_t> ids;
  for (const Ort::ConstNode& node : part.nodes) ids.insert(node.GetId());
  const auto is_outside = [&](const Ort::ValueInfoConsumerProducerInfo& use) {
    return use.node == nullptr || !ids.contains(use.node.GetId());
  };
  std::set<std::string> taken;
  for (const Ort::ConstNode& node : part.nodes) {
    for (const Ort::ConstValueInfo& value : values_read_by(node)) {
      const bool is_input = !value.IsConstantInitializer() && is_outside(value.GetProducerNode());
      if (is_input && taken.insert(value.GetName()).second) part.inputs.push_back(value);
    }
    for (const Ort::ConstValueInfo& value : node.GetOutputs()) {
      if (value == nullptr) continue;
      if (value.IsGraphOutput() || std::ranges::any_of(value.GetConsumers(), is_outside)) part.outputs.push_back(value);
    }
  }
  return part;
}

ModelInfo import_part(const Ort::ConstGraph& graph, const Part& part, const Options& options) {
  Reader reader;
  onnx::Model model{reader.read_part(part)};
  for (const auto& [domain, version] : graph.GetOperatorSets()) {
    if (domain.empty()) model.opset = version;
  }
  return {.model = std::make_shared<const Model>(Model{onnx::import_model(model, options.warn)})};
}

Tensor borrow(const Ort::ConstValue& value) {
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  return {onnx::to_dtype(type.GetElementType()), type.GetShape(), const_cast<void*>(value.GetTensorRawData())};
}

}  // namespace fusible::ort
