#include "onnx/scope.h"

#include "ops/quantization.h"
#include "ops/sources.h"

namespace fusible::onnx {

std::vector<Value> as_tensors(const Items& items, std::string_view what) {
  std::vector<Value> tensors;
  for (const Item& item : items) {
    require(std::holds_alternative<Value>(item), "{} {} is a sequence, and only a tensor is supported here", what,
            tensors.size());
    tensors.push_back(std::get<Value>(item));
  }
  return tensors;
}

Value add_tensor(Builder& builder, std::string_view name, const ModelTensor& tensor) {
  if (!tensor.load_packed) return builder.add(ops::Constant{std::string(name), tensor.load()});
  const auto [whole, bytes] = tensor.load_packed();
  return builder.add(ops::Unpack{{whole.dtype, to_dims(whole.shape)}},
                     {builder.add(ops::Constant{std::string(name), bytes})});
}

Scope::Scope(const ModelGraph& graph, Builder& builder, Scope* outer) : builder_(builder), outer_(outer) {
  for (const ModelTensor& initializer : graph.initializers) define(initializer.name, &initializer);
}

void Scope::define(std::string_view name, Entry entry) {
  require(entries_.emplace(name, std::move(entry)).second, "the value '{}' is defined twice", name);
}

Scope::Entry& Scope::find_entry(std::string_view name) {
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second;
  if (outer_ == nullptr) fail("the value '{}' is not defined by any input, initializer or node", name);
  return outer_->find_entry(name);
}

Value Scope::find(std::string_view name) {
  Entry& entry = find_entry(name);
  if (const auto* initializer = std::get_if<const ModelTensor*>(&entry)) {
    const Value constant = add_tensor(builder_, name, **initializer);
    if ((*initializer)->is_replaceable) builder_.hide_elements(constant);
    entry = constant;
  }
  require(std::holds_alternative<Value>(entry), "'{}' is a sequence, and only a tensor is supported here", name);
  return std::get<Value>(entry);
}

const Sequence& Scope::find_sequence(std::string_view name) {
  const Entry& entry = find_entry(name);
  require(std::holds_alternative<Sequence>(entry), "'{}' is not a sequence", name);
  return std::get<Sequence>(entry);
}

}  // namespace fusible::onnx
