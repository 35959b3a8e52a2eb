// An ONNX model as plain data, whatever it was read from. Its text points into memory that `Model::owner` keeps.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace fusible::onnx {

using Names = std::vector<std::string_view>;

struct ModelTensor {
  std::string_view name;
  /// Put off until the tensor is used, so that unsupported ops are reported before the types that only they take.
  std::function<Tensor()> load;
  /// For 4-bit elements only: the tensor without its data, and the uint8 vector that holds two in each byte.
  std::function<std::pair<Tensor, Tensor>()> load_packed{};
  /// Whether it may get another value after the import, which therefore must not read it.
  bool is_replaceable = false;
};

struct ModelGraph;

/// A single value is a list of one.
using Attribute =
    std::variant<std::vector<int64_t>, std::vector<double>, Names, std::vector<ModelTensor>, std::vector<ModelGraph>>;

using Attributes = std::map<std::string_view, Attribute>;

struct ModelNode {
  std::string_view name, op_type;
  /// Empty for ONNX's own ops.
  std::string_view domain;
  /// An empty name is an optional value that is left out.
  Names inputs, outputs;
  Attributes attributes;
  /// Tells functions of one name apart.
  std::string_view overload{};
  /// In a function: the attributes that are those of its caller, and their names there.
  std::map<std::string_view, std::string_view> references{};
  /// The modules that it was traced in, as PyTorch's Dynamo exporter notes them: a list in Python's syntax.
  std::string_view scopes{};
};

struct ModelInput {
  /// Dynamic where `size` is negative.
  struct Axis {
    int64_t size = -1;
    std::string_view name;
  };

  std::string_view name;
  /// ONNX's number for the type. Absent for a sequence, a map or an optional.
  std::optional<int64_t> element_type;
  std::optional<std::vector<Axis>> shape;
};

struct ModelGraph {
  /// In any order.
  std::vector<ModelNode> nodes;
  std::vector<ModelTensor> initializers;
  std::vector<ModelInput> inputs;
  Names outputs;
};

struct ModelFunction {
  ModelGraph body;
  Attributes defaults;
};

struct Model {
  ModelGraph graph;
  /// By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, ModelFunction> functions{};
  /// The version of ONNX's own ops, or 0 if the model names none.
  int64_t opset = 0;
  std::string_view producer;
  std::shared_ptr<void> owner;
};

/// Refuses, by name, an element type that fusible does not have.
DType to_dtype(int64_t element_type);
int64_t to_element_type(DType dtype);

/// The node's own name, or one such as "LSTM_3" from its place in the graph.
std::string name_of(const ModelNode& node, const ModelGraph& graph);

std::vector<const ModelGraph*> subgraphs_of(const ModelNode& node);

/// Its inputs, and what its subgraphs take from outside.
Names names_read_by(const ModelNode& node);

/// Each node comes after those whose results it or its subgraphs read. Refuses a cycle.
std::vector<const ModelNode*> sort_nodes(const ModelGraph& graph);

}  // namespace fusible::onnx
