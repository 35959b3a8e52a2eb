#include "passes/fuse.h"

#include <algorithm>
#include <set>

#include "ops/ops.h"
#include "passes/anchors.h"
#include "passes/canonicalize.h"
#include "passes/groups.h"
#include "passes/node_kinds.h"
#include "passes/placement.h"
#include "passes/ranges.h"
#include "passes/simplify.h"
#include "passes/view_chain.h"
#include "passes/window_reads.h"

namespace fusible {
namespace {

// Repeats a tensor that has one element for each row along the row.
Access over_domain(Access access, const Dims& domain) {
  if (!domain.empty() && access.view.axes.back().empty()) access.view.axes.back() = View::repeated(domain).axes.back();
  return access;
}

// Puts a program and its loads, the first of which is input `first_load`, into an order that no spelling decides.
std::vector<Access> order_loads(Program& program, std::span<const Access> loads, int first_load) {
  std::vector<InputKey> keys(first_load, {0, -1});
  for (const Access& load : loads) {
    const Axis all = merge_axes(load.view.axes);
    const bool repeats = std::ranges::any_of(all, [](const Factor& factor) { return factor.stride == 0; });
    const bool repeats_in_rows = !all.empty() && all.back().stride == 0;
    keys.push_back(
        {1U + (load.is_constant ? 1U : 0U) + (repeats ? 2U : 0U) + (repeats_in_rows ? 4U : 0U), load.buffer});
  }
  return in_order(loads, order_program(program, keys, first_load), first_load);
}

void order_loads(Region& region) {
  region.loads = order_loads(region.program, region.loads, region.first_load_input());
  if (auto* attention = std::get_if<anchor::Attention>(&region.anchor)) {
    const auto loads =
        order_loads(attention->score, std::span(region.operands).subspan(anchor::Attention::kFirstScoreLoad), 1);
    region.operands.resize(anchor::Attention::kFirstScoreLoad);
    region.operands.insert(region.operands.end(), loads.begin(), loads.end());
  }
}

class Fuser {
 public:
  Fuser(const Graph& graph, FuseOptions options)
      : graph_(graph),
        options_(options),
        is_constant_(find_constant_nodes(graph)),
        ranges_(graph),
        accesses_(graph.nodes().size()) {}

  FusedModel run() && {
    placement_ = place_values(graph_, is_constant_, model_);
    for (const NamedValue& output : graph_.outputs) used_.insert(output.value);
    for (const Node& node : graph_.nodes()) used_.insert(node.inputs.begin(), node.inputs.end());
    for (int index = 0; const NamedValue& input : graph_.inputs) {
      add_buffer(input.value, Buffer::Role::kInput).index = index++;
    }
    for (const std::vector<int>& group : group_nodes(graph_, is_constant_)) {
      if (!group.empty()) lower(group);
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Value value = graph_.outputs[i].value;
      copy(access_of(value), placement_.outputs[i], graph_.producer(value),
           fmt::format("the output '{}' is not all of one step's result", graph_.outputs[i].name));
    }
    if (options_.reads_images) drop_unread_pads(model_);
    return std::move(model_);
  }

 private:
  void lower(const std::vector<int>& group) {
    const Value root{group.back()};
    const Node& node = graph_.producer(root);
    if (node.op.as<ops::Input>() != nullptr) {
      require(!accesses_[root.node].empty(), "the graph has an input without a name");
    } else if (const auto* constant = node.op.as<ops::Constant>()) {
      add_buffer(root, Buffer::Role::kSource).source = constant->value;
    } else if (is_view(node.op)) {
      accesses_[root.node] = {lower_view(root)};
    } else if (node.op.as<ops::Concat>() != nullptr) {
      lower_concat(root);
    } else {
      lower_kernel(group);
    }
  }

  Buffer& add_buffer(Value value, Buffer::Role role) {
    accesses_[value.node] = {model_.allocate(role, graph_.type(value).dtype, graph_.type(value).shape)};
    return model_.buffers.back();
  }

  const Access& access_of(Value value) const { return accesses_[value.node].at(value.index); }

  Access allocate_like(Value value) {
    return model_.allocate(role_of_result(is_constant_[value.node]), graph_.type(value).dtype,
                           graph_.type(value).shape);
  }

  void copy(const Access& from, const Access& to, const Node& cause, std::string why) {
    if ((from.buffer == to.buffer && from.view == to.view) || product(to.view.shape()) == 0) return;
    Region region{.domain = to.view.shape(), .program = Program::identity(to.dtype), .loads = {from}, .stores = {to}};
    region.notes = {std::move(why)};
    region.add_sources(cause.sources);
    model_.regions.push_back(std::move(region));
  }

  Access dense_copy(Value value, const Node& user) {
    Access dense = allocate_like(value);
    copy(access_of(value), dense, user, fmt::format("strides cannot express the {} of this layout", user.op.name()));
    return dense;
  }

  Access lower_view(Value value) {
    if (const auto placed = placement_.places.find(value); placed != placement_.places.end()) return placed->second;
    const Node& node = graph_.producer(value);
    const Access& input = access_of(node.inputs[0]);
    if (auto view = apply_view(node.op, input.view)) return input.through(std::move(*view));
    const Access dense = dense_copy(node.inputs[0], node);
    // A reshape of dense elements is dense, even where the sizes are too tangled to prove it.
    const bool reshapes = node.op.as<ops::Reshape>() != nullptr;
    return dense.through(reshapes ? View::dense(graph_.type(value).shape) : apply_view(node.op, dense.view).value());
  }

  void lower_concat(Value value) {
    const Node& node = graph_.producer(value);
    accesses_[value.node] = {placement_.places.at(value)};
    const std::vector<Access> parts = split_concat(graph_, node, access_of(value));
    for (std::size_t i = 0; i < parts.size(); ++i) {
      copy(access_of(node.inputs[i]), parts[i], node,
           "this part of the concatenation is not one step's own result, or is also stored elsewhere");
    }
  }

  void find_windows(Region& product, Value rows) const {
    const Value value = ViewChain{rows}.unwrapped(graph_, is_invertible).base;
    const auto* windows = graph_.producer(value).op.as<ops::Windows>();
    if (windows == nullptr) return;
    // Windows that tile their input are only a layout.
    product.convolves = windows->sizes != windows->strides;
    if (!options_.reads_images || is_constant_[value.node] ||
        !has_windows_as_rows(product.operands[0], access_of(value)))
      return;
    const Value image = graph_.producer(value).inputs[0];
    const Node& source = graph_.producer(image);
    if (const auto* pad = source.op.as<ops::Pad>();
        pad != nullptr && to_double(find_uniform(graph_, source.inputs[1]).value_or(1.0)) == 0 &&
        read_windows_in_place(product, *windows, access_of(source.inputs[0]), *pad)) {
      return product.add_sources(source.sources);
    }
    const Dims none(graph_.type(image).shape.size());
    read_windows_in_place(product, *windows, access_of(image), {none, none});
  }

  void add_operands(Region& region, const Node& node) {
    for (const Value input : node.inputs) region.operands.push_back(access_of(input));
    if (node.inputs.empty()) return;
    if (!can_read(node.op, region.operands[0].view)) region.operands[0] = dense_copy(node.inputs[0], node);
    if (!is_product(node.op) && node.op.as<ops::Recurrence>() == nullptr) return;
    // Only the tensors that go into tensor cores unscaled need a bound.
    const bool recurs = node.op.as<ops::Recurrence>() != nullptr;
    const std::size_t first = recurs ? ops::Recurrence::kFirstState : 0;
    const std::size_t count = node.op.as<ops::Attention>() != nullptr ? ops::Attention::kFirstScoreInput : 1;
    for (std::size_t i = first; i < std::min(first + count, node.inputs.size()); ++i) {
      if (region.operands[i].dtype == DType::kF32) region.operands[i].bound = ranges_.of(node.inputs[i]).magnitude();
    }
  }

  // Joins the maps of a group into one program, whose input 0 is the anchor's element if there is an anchor.
  void add_program(Region& region, const std::vector<int>& group, std::optional<int> anchor) {
    Program program;
    std::map<Value, int> computed;
    if (anchor) {
      const DType dtype = graph_.type({*anchor}).dtype;
      const bool sums = is_product(graph_.nodes()[*anchor].op);
      computed[{*anchor}] = program.cast(program.input(0, sums ? DType::kF32 : dtype), dtype);
    }
    for (const int member : group) {
      if (member == anchor) continue;
      std::vector<int> arguments;
      for (const Value input : graph_.nodes()[member].inputs) {
        if (!computed.contains(input)) {
          const int index = static_cast<int>(region.loads.size()) + (anchor ? 1 : 0);
          computed[input] = program.input(index, graph_.type(input).dtype);
          region.loads.push_back(over_domain(access_of(input), region.domain));
        }
        arguments.push_back(computed[input]);
      }
      const Program& code = *program_of(graph_.nodes()[member].op);
      for (int i = 0; const int result : program.inline_call(code, arguments)) computed[{member, i++}] = result;
    }
    for (int i = 0; i < std::ssize(region.stores); ++i) program.add_output(computed.at({group.back(), i}));
    region.program = simplify(program, {.keeps_roundings = options_.keeps_roundings});
  }

  void explain(Region& region, std::optional<int> anchor) {
    if (region.as<anchor::Product>() != nullptr && anchor) {
      if (auto note = explain_missed_attention(graph_, graph_.nodes()[*anchor]))
        region.notes.push_back(std::move(*note));
    }
  }

  void lower_kernel(const std::vector<int>& group) {
    const Node& root = graph_.nodes()[group.back()];
    const bool has_program = root.op.as<ops::Recurrence>() == nullptr && !is_ordered(root.op);
    const bool collapses = root.op.as<ops::Reduce>() != nullptr;
    Region region{.domain = collapses ? graph_.type(root.inputs[0]).shape : root.types[0].shape};
    for (int i = 0; i < std::ssize(root.types); ++i) {
      const Value result{group.back(), i};
      const auto placed = placement_.places.find(result);
      const Access unwanted{.view = View::dense(root.types[i].shape), .dtype = root.types[i].dtype};
      region.stores.push_back(placed != placement_.places.end()       ? placed->second
                              : has_program || used_.contains(result) ? allocate_like(result)
                                                                      : unwanted);
    }
    accesses_[group.back()] = region.stores;
    for (Value result{group.back()}; const Access& store : region.stores) {
      if (store.buffer >= 0) model_.buffers[store.buffer].contents.emplace_back(result, store.view);
      ++result.index;
    }
    if (collapses) region.stores[0] = over_domain(region.stores[0], region.domain);

    std::optional<int> anchor;
    for (const int member : group) {
      region.add_sources(graph_.nodes()[member].sources);
      if (program_of(graph_.nodes()[member].op) == nullptr) anchor = member;
    }
    if (has_program) add_program(region, group, anchor);
    if (anchor) {
      add_operands(region, graph_.nodes()[*anchor]);
      set_anchor(region, graph_.nodes()[*anchor]);
      if (region.as<anchor::Product>() != nullptr) find_windows(region, graph_.nodes()[*anchor].inputs[0]);
    }
    if (region.program.reduces_rows()) set_rows(region);
    if (has_program) order_loads(region);
    explain(region, anchor);
    model_.regions.push_back(std::move(region));
  }

  const Graph& graph_;
  const FuseOptions options_;
  const std::vector<bool> is_constant_;
  Ranges ranges_;
  FusedModel model_;
  Placement placement_;
  std::set<Value> used_;
  std::vector<std::vector<Access>> accesses_;  // Of each node's results.
};

}  // namespace

FusedModel fuse(const Graph& graph, FuseOptions options) { return Fuser(graph, options).run(); }

}  // namespace fusible
