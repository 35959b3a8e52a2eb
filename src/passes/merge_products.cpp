// Linear layers that share an input, such as Q, K and V or a gate and its values, become one product with their weights
// side by side.
#include <set>

#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/groups.h"
#include "passes/node_kinds.h"
#include "passes/ranges.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

// A product by a constant matrix, and the map after it if that has only a constant for each column, as a bias is.
struct Layer {
  int product = 0, result = 0;
};

class ProductMerger {
 public:
  explicit ProductMerger(const Graph& graph)
      : graph_(graph),
        is_constant_(find_constant_nodes(graph)),
        groups_(group_nodes(graph, is_constant_)),
        users_(graph.nodes().size()) {
    for (const NamedValue& output : graph.outputs) users_[output.value.node].push_back(kOutput);
    for (int i = 0; const Node& node : graph.nodes()) {
      for (const Value input : node.inputs) users_[input.node].push_back(i);
      ++i;
    }
    for (int i = 0; i < std::ssize(users_); ++i) {
      const auto halves = as_halves(i);
      if (!halves) continue;
      for (const Layer& half : *halves) set_of_[half.result] = sets_.size();
      sets_.push_back(*halves);
    }
    // Only neighbours merge, so that a block's plan does not depend on how many blocks read one tensor.
    // Modulations are the exception: they have a row for each sample, so alone each would be little more than a launch.
    std::vector<std::size_t> neighbours, modulations;
    for (int i = 0; i < std::ssize(users_); ++i) {
      const Op& op = node(i).op;
      if (op.as<ops::Attention>() != nullptr || (reduces_rows(op) && !reads_heads(i))) neighbours.clear();
      const auto layer = as_layer(i);
      if (!layer || set_of_.contains(layer->product)) continue;
      std::vector<std::size_t>& open = is_only_repeated(layer->result) ? modulations : neighbours;
      auto set = std::ranges::find_if(open, [&](std::size_t other) {
        return are_alike(sets_[other][0], *layer) && can_share_a_scale(sets_[other][0], *layer);
      });
      if (set == open.end()) {
        if (open.size() == kMostOpenSets) open.erase(open.begin());
        set = open.insert(open.end(), sets_.size());
        sets_.emplace_back();
      }
      sets_[*set].push_back(*layer);
      set_of_[layer->result] = *set;
    }
  }

  std::optional<Value> replace(Rewriter& rw, int result) {
    const auto set = set_of_.find(result);
    if (set == set_of_.end() || sets_[set->second].size() == 1) return std::nullopt;
    const std::vector<Layer>& layers = sets_[set->second];
    if (!merged_.contains(set->second)) merged_[set->second] = merge(rw, layers);
    Dim start = 0;
    for (auto layer = layers.begin(); layer->result != result; ++layer) start = start + columns(*layer);
    const TensorType& type = graph_.type({result});
    const Value part = rw.add(ops::Slice{type.rank() - 1, start, type.shape.back()}, {merged_[set->second]});
    if (rw.type(part).dtype == type.dtype) return part;
    Program widen;
    widen.add_output(widen.cast(widen.input(0, rw.type(part).dtype), type.dtype));
    return rw.add(ops::Map{widen}, {part});
  }

 private:
  static constexpr int kOutput = -1;
  static constexpr std::size_t kMostOpenSets = 8;

  const Node& node(int number) const { return graph_.nodes()[number]; }
  const Dim& columns(const Layer& layer) const { return graph_.type({layer.product}).shape.back(); }

  // The constant row that `value` repeats.
  std::optional<Value> as_row(Value value) const {
    const ViewChain chain = ViewChain{value}.unwrapped(graph_, is_view);
    const auto view = chain.view(graph_);
    if (!view || !is_constant_[chain.base.node]) return std::nullopt;
    const Axis rows = merge_axes(std::span(view->axes).first(view->rank() - 1));
    const bool is_row = single_stride(rows) == 0 && view->offset == 0 &&
                        view->axes.back() == merge_axes(View::dense(graph_.type(chain.base).shape).axes);
    return is_row ? std::optional(chain.base) : std::nullopt;
  }

  // Whether it reads rows that a reshape has split, as a norm between a block's projections does.
  bool reads_heads(int number) const {
    return std::ranges::any_of(node(number).inputs, [&](Value input) {
      const ViewChain chain = ViewChain{input}.unwrapped(graph_, is_invertible);
      return !is_constant_[chain.base.node] && !chain.keeps_rows(graph_);
    });
  }

  // Whether only maps read the node, and each through an expansion.
  bool is_only_repeated(int number) const {
    for (std::vector<std::pair<int, bool>> pending{{number, false}}; !pending.empty();) {
      const auto [value, is_expanded] = pending.back();
      pending.pop_back();
      for (const int user : users_[value]) {
        if (user != kOutput && is_view(node(user).op)) {
          pending.emplace_back(user, is_expanded || node(user).op.as<ops::Expand>() != nullptr);
        } else if (user == kOutput || !is_expanded || program_of(node(user).op) == nullptr) {
          return false;
        }
      }
    }
    return true;
  }

  // Whether all that reads the node, through any layouts, takes it from wherever it lies.
  bool is_read_in_place(int number) const {
    for (std::vector<int> pending = users_[number]; !pending.empty();) {
      const int user = pending.back();
      pending.pop_back();
      if (user == kOutput || node(user).op.as<ops::Concat>() != nullptr ||
          node(user).op.as<ops::Recurrence>() != nullptr)
        return false;
      if (is_view(node(user).op)) pending.insert(pending.end(), users_[user].begin(), users_[user].end());
    }
    return true;
  }

  bool is_linear(int product) const {
    const Node& matmul = node(product);
    return matmul.op.as<ops::MatMul>() != nullptr && !is_constant_[product] && is_constant_[matmul.inputs[1].node] &&
           graph_.type(matmul.inputs[1]).rank() == 2;
  }

  // An epilogue can do that or pair two halves, but not both.
  bool is_quantized_in_blocks(int number) const {
    while (users_[number].size() == 1 && users_[number][0] != kOutput) {
      const Op& op = node(number = users_[number][0]).op;
      if (is_view(op)) continue;
      return reduces_rows(op) && std::ranges::any_of(program_of(op)->instructions(), is_code, &Instruction::dtype);
    }
    return false;
  }

  // Two products of one input that meet only in this map, as in a gated activation.
  std::optional<std::vector<Layer>> as_halves(int user) const {
    const auto* map = node(user).op.as<ops::Map>();
    if (map == nullptr || map->program.reduces_rows() || is_quantized_in_blocks(user)) return std::nullopt;
    std::set<int> products;
    for (const Value input : node(user).inputs) {
      if (is_linear(input.node) && users_[input.node].size() == 1) products.insert(input.node);
    }
    if (products.size() != 2) return std::nullopt;
    const int first = *products.begin();
    const int second = *products.rbegin();
    // A kernel loads the halves in groups of 8 columns.
    const bool suit = node(first).inputs[0] == node(second).inputs[0] && columns({first}).known_divisor() % 8 == 0;
    return suit ? std::optional(std::vector<Layer>{{first, first}, {second, second}}) : std::nullopt;
  }

  std::optional<Layer> as_layer(int product) const {
    if (!is_linear(product)) return std::nullopt;
    Layer layer{product, product};
    if (const int user = users_[product].empty() ? kOutput : users_[product][0];
        users_[product].size() == 1 && user != kOutput) {
      const auto* map = node(user).op.as<ops::Map>();
      const auto suits = [&](Value input) { return input.node == product || as_row(input); };
      if (map != nullptr && node(user).types.size() == 1 && !map->program.reduces_rows() &&
          std::ranges::all_of(node(user).inputs, suits)) {
        layer.result = user;
      }
    }
    const bool is_stored = !groups_[layer.result].empty();
    return is_stored && is_read_in_place(layer.result) ? std::optional(layer) : std::nullopt;
  }

  // A merged float32 result may be stored as fp16 under one scale, which would lose a far smaller layer's values.
  bool can_share_a_scale(const Layer& a, const Layer& b) {
    constexpr double kLargestRatio = 1024;
    if (graph_.type(node(a.product).inputs[1]).dtype != DType::kF32) return true;
    const double first = ranges_.of(node(a.product).inputs[1]).magnitude();
    const double second = ranges_.of(node(b.product).inputs[1]).magnitude();
    return std::max(first, second) <= kLargestRatio * std::min(first, second);
  }

  bool are_alike(const Layer& a, const Layer& b) const {
    if (node(a.product).inputs[0] != node(b.product).inputs[0] ||
        graph_.type({a.product}).dtype != graph_.type({b.product}).dtype)
      return false;
    const Program* first = program_of(node(a.result).op);
    const Program* second = program_of(node(b.result).op);
    if (first == nullptr || second == nullptr) return first == second;
    return *first == *second && std::ranges::equal(node(a.result).inputs, node(b.result).inputs, [&](Value x, Value y) {
      return (x.node == a.product) == (y.node == b.product);
    });
  }

  Value merge(Rewriter& rw, const std::vector<Layer>& layers) const {
    const auto like = [&](int Layer::* part, std::vector<Value> inputs) {
      // One of two halves was its map's anchor, and has the float32 sums for that alone.
      const Layer& narrowest =
          *std::ranges::min_element(layers, {}, [&](const Layer& layer) { return graph_.type({layer.*part}).dtype; });
      Node merged{node(narrowest.*part).op, std::move(inputs)};
      for (const Layer& layer : layers)
        std::ranges::copy(node(layer.*part).sources, std::back_inserter(merged.sources));
      return rw.add(std::move(merged));
    };
    // Each column's weights stay contiguous, as kernels read them.
    const ops::Transpose turn{{1, 0}};
    std::vector<Value> parts;
    for (const Layer& layer : layers) parts.push_back(rw.add(turn, {rw.moved(node(layer.product).inputs[1])}));
    const Value weights = rw.add(turn, {rw.add(ops::Concat{0}, parts)});
    const Value product = like(&Layer::product, {rw.moved(node(layers[0].product).inputs[0]), weights});
    if (layers[0].result == layers[0].product) return product;

    const Dims shape = rw.type(product).shape;
    std::vector<Value> inputs = node(layers[0].result).inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].node == layers[0].product) {
        inputs[i] = product;
        continue;
      }
      parts.clear();
      for (const Layer& layer : layers) {
        Dims row(shape.size(), 1);
        row.back() = columns(layer);
        const Value base = ViewChain{node(layer.result).inputs[i]}.unwrapped(graph_, is_view).base;
        parts.push_back(rw.add(ops::Reshape{row}, {rw.moved(base)}));
      }
      inputs[i] = rw.add(ops::Expand{shape}, {rw.add(ops::Concat{std::ssize(shape) - 1}, parts)});
    }
    return like(&Layer::result, inputs);
  }

  const Graph& graph_;
  Ranges ranges_{graph_};
  const std::vector<bool> is_constant_;
  const std::vector<std::vector<int>> groups_;
  std::vector<std::vector<int>> users_;
  std::vector<std::vector<Layer>> sets_;
  // By a layer's result, and by a set's number.
  std::map<int, std::size_t> set_of_;
  std::map<std::size_t, Value> merged_;
};

}  // namespace

Graph merge_products(const Graph& graph, RemovalLog& log) {
  ProductMerger merger(graph);
  return Rewriter::run(graph, layout_rules(), log, /*keeps_roundings=*/true,
                       [&](Rewriter& rw, int node) { return merger.replace(rw, node); });
}

}  // namespace fusible
