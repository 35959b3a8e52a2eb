// The values that a graph's nodes can name.
#pragma once

#include <unordered_map>

#include "onnx/model.h"
#include "ops/builder.h"

namespace fusible::onnx {

/// A sequence of tensors. It exists only during the import: `at` adds the nodes that give one of them.
struct Sequence {
  Dim length;
  std::function<Value(const Dim& position)> at{};
  /// For one that a loop has made and that is only concatenated: the result of that. It has no other member.
  std::optional<Value> joined{};
};

/// A constant of that name. 4-bit elements stay packed in it.
Value add_tensor(Builder& builder, std::string_view name, const ModelTensor& tensor);

class Scope {
 public:
  /// An initializer becomes a constant where it is first used.
  using Entry = std::variant<Value, Sequence, const ModelTensor*>;

  /// Starts with the graph's initializers. A subgraph also sees the values of `outer`.
  Scope(const ModelGraph& graph, Builder& builder, Scope* outer);

  bool defines(std::string_view name) const { return entries_.contains(name); }
  void define(std::string_view name, Entry entry);

  Value find(std::string_view name);
  bool is_sequence(std::string_view name) {
    return !name.empty() && std::holds_alternative<Sequence>(find_entry(name));
  }
  const Sequence& find_sequence(std::string_view name);

 private:
  Entry& find_entry(std::string_view name);

  Builder& builder_;
  Scope* outer_;
  std::unordered_map<std::string_view, Entry> entries_;
};

}  // namespace fusible::onnx
