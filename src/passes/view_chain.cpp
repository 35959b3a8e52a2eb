#include "passes/view_chain.h"

#include <ranges>

#include "ops/ops.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

class Shrinker {
 public:
  explicit Shrinker(Rewriter& rw) : rw_(rw) {}

  Value shrink(Value value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const Node node = rw_.graph().producer(value);
    const bool is_map = node.op.as<ops::Map>() != nullptr && node.types.size() == 1;
    if ((!is_map && !is_view(node.op)) || ++visits_ > kMostVisits) return value;
    std::vector<Value> small;
    for (const Value input : node.inputs) small.push_back(shrink(input));
    const bool is_same = small == node.inputs && node.op.as<ops::Expand>() == nullptr;
    return known_[value] = is_same ? value : is_map ? shrink_map(node, small) : shrink_view(node, small[0]);
  }

 private:
  // Enough for any exporter's mask.
  static constexpr int kMostVisits = 128;

  Value expand(Value x, const Dims& shape) { return rw_.add(ops::Expand{shape}, {x}); }

  Value shrink_map(const Node& node, std::vector<Value> small) {
    Dims shape = node.types[0].shape;
    const std::size_t axes = shape.size() - (node.op.as<ops::Map>()->program.reduces_rows() ? 1 : 0);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      if (std::ranges::all_of(small, [&](Value x) { return rw_.type(x).shape[axis] == 1; })) shape[axis] = 1;
    }
    for (Value& x : small) x = expand(x, shape);
    return rw_.add(Node{node.op, std::move(small), node.sources});
  }

  Value shrink_view(const Node& node, Value small) {
    const Dims sizes = rw_.type(small).shape;
    const Dims whole = rw_.type(node.inputs[0]).shape;
    Dims shape = node.types[0].shape;
    if (node.op.as<ops::Expand>() != nullptr) {
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (sizes[axis] == 1) shape[axis] = 1;
      }
      return expand(small, shape);
    }
    if (const auto* slice = node.op.as<ops::Slice>(); slice != nullptr && sizes[slice->axis] == 1) return small;
    if (node.op.as<ops::Windows>() != nullptr) return rw_.add(node.op, {expand(small, whole)});
    if (node.op.as<ops::Reshape>() == nullptr || sizes == whole) return rw_.add(node.op, {small});
    // The small value can be reshaped if each new axis only repeats, or never does.
    auto view = View::dense(sizes).expand(whole);
    if (view) view = view->reshape(shape);
    for (std::size_t axis = 0; view && axis < shape.size(); ++axis) {
      if (single_stride(view->axes[axis]) == 0) shape[axis] = 1;
    }
    if (product(shape) == product(sizes) && product(whole) != 0) return rw_.add(ops::Reshape{shape}, {small});
    return rw_.add(node.op, {expand(small, whole)});
  }

  Rewriter& rw_;
  std::map<Value, Value> known_;
  int visits_ = 0;
};

}  // namespace

std::optional<View> apply_view(const Op& op, const View& view) {
  if (const auto* reshape = op.as<ops::Reshape>()) return view.reshape(reshape->shape);
  if (const auto* transpose = op.as<ops::Transpose>()) return view.transpose(transpose->perm);
  if (const auto* slice = op.as<ops::Slice>()) return view.slice(slice->axis, slice->start, slice->size, slice->step);
  if (const auto* windows = op.as<ops::Windows>()) return windows->over(view);
  return view.expand(op.as<ops::Expand>()->shape);
}

ViewChain ViewChain::unwrapped(const Graph& graph, bool (*takes)(const Op&)) const {
  ViewChain chain = *this;
  while (takes(graph.producer(chain.base).op)) {
    chain.views.push_back(graph.producer(chain.base).op);
    chain.base = graph.producer(chain.base).inputs[0];
  }
  return chain;
}

std::optional<View> ViewChain::view(const Graph& graph) const {
  std::optional<View> view = View::dense(graph.type(base).shape);
  for (auto op = views.rbegin(); view && op != views.rend(); ++op) view = apply_view(*op, *view);
  return view;
}

bool ViewChain::keeps_rows(const Graph& graph) const {
  const TensorType& type = graph.type(base);
  return std::ranges::all_of(views, [&](const Op& op) { return fusible::keeps_rows(op, type); });
}

Value ViewChain::apply(Rewriter& rw, Value value) const {
  for (const Op& op : views | std::views::reverse) value = rw.add(op, {value});
  return value;
}

std::optional<Scalar> find_uniform(const Graph& graph, Value value) {
  const auto* constant = graph.producer(ViewChain{value}.unwrapped(graph, is_view).base).op.as<ops::Constant>();
  if (constant == nullptr || constant->value.count() == 0) return std::nullopt;
  for (int64_t i = 1; i < constant->value.count(); ++i) {
    if (read_element(constant->value, i) != read_element(constant->value, 0)) return std::nullopt;
  }
  return read_element(constant->value, 0);
}

bool keeps_rows(const Op& view, const TensorType& input) {
  if (input.rank() == 0) return false;
  if (const auto* transpose = view.as<ops::Transpose>())
    return transpose->perm.back() == std::ssize(transpose->perm) - 1;
  const auto* reshape = view.as<ops::Reshape>();
  return reshape != nullptr && !reshape->shape.empty() && reshape->shape.back() == input.shape.back();
}

Value without_repeats(Rewriter& rw, Value value) { return Shrinker(rw).shrink(value); }

}  // namespace fusible
