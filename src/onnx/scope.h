// The values that a graph's nodes can name.
#pragma once

#include <unordered_map>

#include "onnx/model.h"
#include "onnx/sequence.h"

namespace fusible::onnx {

/// What a name stands for.
using Item = std::variant<Value, Sequence>;
using Items = std::vector<Item>;

/// Refuses sequences. `what` names the items.
std::vector<Value> as_tensors(const Items& items, std::string_view what);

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
  void define_item(std::string_view name, const Item& item) {
    std::visit([&](const auto& held) { define(name, held); }, item);
  }

  Item find_item(std::string_view name) { return is_sequence(name) ? Item(find_sequence(name)) : find(name); }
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
