#include "passes/anchors.h"

#include <algorithm>

#include "ops/ops.h"
#include "passes/node_kinds.h"

namespace fusible {
namespace {

// [batch..., rows..., columns] -> [batch, rows, columns].
View as_matrices(const View& view, int batch_rank) {
  const std::span<const Axis> leading = std::span(view.axes).first(view.rank() - 1);
  return {{merge_axes(leading.first(batch_rank)), merge_axes(leading.subspan(batch_rank)), view.axes.back()},
          view.offset};
}

// Rows can be visited in any order. Finds one in which those of `a` are evenly spaced, as after a batch-first input's
// transpose, so that they need no repacking.
std::vector<int64_t> even_row_order(const View& a, int batch_rank) {
  constexpr int kMostOrders = 24;
  std::vector<int64_t> order = first_integers(a.rank());
  for (int tried = 0; tried < kMostOrders; ++tried) {
    if (single_stride(as_matrices(a.transpose(order), batch_rank).axes[1])) return order;
    if (!std::next_permutation(order.begin() + batch_rank, order.end() - 1)) break;
  }
  return first_integers(a.rank());
}

void set_product(Region& region) {
  View& a = region.operands[0].view;
  View& b = region.operands[1].view;
  const int batch_rank = b.rank() - 2;
  const std::vector<int64_t> order = even_row_order(a, batch_rank);
  a = as_matrices(a.transpose(order), batch_rank);
  b = as_matrices(b, batch_rank).transpose(std::array<int64_t, 3>{0, 2, 1});
  for (auto* accesses : {&region.loads, &region.stores}) {
    for (Access& access : *accesses) access.view = as_matrices(access.view.transpose(order), batch_rank);
  }
  region.domain = region.stores[0].view.shape();
  region.anchor = anchor::Product{};
}

// How many of the matrices that the leading axes hold are the heads of one batch entry. Exporters may have folded the
// two into one axis, and then the strides tell them apart.
std::vector<Dim> guess_head_counts(const Region& region) {
  const int leading = static_cast<int>(region.domain.size()) - 2;
  std::vector<Dim> counts;
  if (leading >= 2) counts.push_back(product(std::span(region.domain).subspan(1, leading - 1)));
  for (const Access* access : region.accesses()) {
    const Axis factors = merge_axes(std::span(access->view.axes).first(leading));
    if (factors.size() > 1) counts.push_back(size_of({factors.begin() + 1, factors.end()}));
  }
  return counts;
}

// Heads that share their keys and have one query each are that many queries of one head, which reads the keys once.
void turn_grouped_heads_into_queries(Region& region) {
  const Axis& key_heads = region.operands[1].view.axes[1];
  if (region.domain[2] != 1 || region.as<anchor::Attention>()->causal || key_heads.empty()) return;
  const Dim group = key_heads.back().size;
  const Dims heads{divide_exactly(region.domain[1], group).value_or(0), group};
  Region turned = region;
  int number = 0;
  for (auto* accesses : {&turned.operands, &turned.loads, &turned.stores}) {
    for (Access& access : *accesses) {
      const bool has_keys_as_rows = number == 1 || number == 2;
      const auto split = heads[0] != 0 ? View{{access.view.axes[1]}}.reshape(heads) : std::nullopt;
      if (!split || (has_keys_as_rows && single_stride(split->axes[1]) != 0)) return;
      access.view.axes[1] = split->axes[0];
      if (!has_keys_as_rows) access.view.axes[2] = split->axes[1];
      ++number;
    }
  }
  turned.domain[1] = heads[0];
  turned.domain[2] = group;
  region = std::move(turned);
}

void set_attention(Region& region, const ops::Attention& op) {
  const Dim matrices = product(std::span(region.domain).first(region.domain.size() - 2));
  const auto split = [](const View& view, const Dim& batch, const Dim& heads) -> std::optional<View> {
    const std::span<const Axis> axes = view.axes;
    const Axis all = merge_axes(axes.first(axes.size() - 2));
    auto result = batch == 1 ? View{{{}, all}} : View{{all}}.reshape({batch, heads});
    if (!result) return std::nullopt;
    result->axes.insert(result->axes.end(), axes.end() - 2, axes.end());
    result->offset = view.offset;
    return result;
  };
  const std::vector<Dim> counts = guess_head_counts(region);
  const auto found = std::ranges::find_if(counts, [&](const Dim& heads) {
    const auto batch = heads != 0 ? divide_exactly(matrices, heads) : std::nullopt;
    return batch && std::ranges::all_of(region.accesses(), [&](const Access* access) {
             return split(access->view, *batch, heads).has_value();
           });
  });
  const Dim heads = found != counts.end() ? *found : matrices;
  const Dim batch = found != counts.end() ? divide_exactly(matrices, heads).value() : 1;
  for (auto* accesses : {&region.operands, &region.loads, &region.stores}) {
    for (Access& access : *accesses) access.view = split(access.view, batch, heads).value();
  }
  region.domain = {batch, heads, region.domain.end()[-2], region.domain.back()};
  region.anchor = anchor::Attention{op.score, op.causal.empty() ? std::nullopt : std::optional(op.causal[0]),
                                    op.zeroes_masked_rows};
  turn_grouped_heads_into_queries(region);
}

void set_gather(Region& region, int64_t axis) {
  std::vector<Axis>& data = region.operands[0].view.axes;
  std::vector<Axis>& indices = region.operands[1].view.axes;
  const auto stride = single_stride(data[axis]);
  ensure(stride.has_value(), "the gathered axis has several strides");
  region.anchor = anchor::Gather{size_of(data[axis]), *stride};

  const std::vector<Axis> repeated = View::repeated(region.domain).axes;
  const auto first = repeated.begin() + axis;
  const auto last = first + std::ssize(indices);
  data.insert(data.erase(data.begin() + axis), first, last);
  indices.insert(indices.begin(), repeated.begin(), first);
  indices.insert(indices.end(), last, repeated.end());
}

void set_pad(Region& region, const ops::Pad& op) {
  View& data = region.operands[0].view;
  anchor::Pad pad;
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (op.before[axis] == 0 && op.after[axis] == 0) continue;
    pad.axes.push_back({product(std::span(region.domain).subspan(axis + 1)), region.domain[axis], op.before[axis],
                        size_of(data.axes[axis])});
    data = data.slice(axis, 0 - op.before[axis], region.domain[axis]).value();
  }
  region.operands[1].view.axes = View::repeated(region.domain).axes;
  region.anchor = std::move(pad);
}

void set_ordered(Region& region, const Op& op) {
  if (const auto* scatter = op.as<ops::Scatter>()) {
    region.anchor = *scatter;
    return;
  }
  region.anchor = op.as<ops::Sort>() != nullptr ? Anchor(*op.as<ops::Sort>()) : *op.as<ops::Accumulate>();
  set_rows(region);
}

}  // namespace

bool can_read(const Op& op, const View& first_operand) {
  const auto* gather = op.as<ops::Gather>();
  const auto* pad = op.as<ops::Pad>();
  for (int axis = 0; axis < first_operand.rank(); ++axis) {
    const bool is_indexed =
        gather != nullptr ? gather->axis == axis : pad != nullptr && pad->before[axis] + pad->after[axis] != 0;
    if (is_indexed && !single_stride(first_operand.axes[axis])) return false;
  }
  return true;
}

void set_rows(Region& region) {
  for (auto* accesses : {&region.operands, &region.loads, &region.stores}) {
    for (Access& access : *accesses) {
      std::vector<Axis>& axes = access.view.axes;
      axes = {merge_axes(std::span(axes).first(axes.size() - 1)), axes.back()};
    }
  }
  region.domain = {product(std::span(region.domain).first(region.domain.size() - 1)), region.domain.back()};
}

void set_anchor(Region& region, const Node& node) {
  if (node.op.as<ops::MatMul>() != nullptr) {
    set_product(region);
  } else if (const auto* attention = node.op.as<ops::Attention>()) {
    set_attention(region, *attention);
  } else if (const auto* gather = node.op.as<ops::Gather>()) {
    set_gather(region, gather->axis);
  } else if (const auto* pad = node.op.as<ops::Pad>()) {
    set_pad(region, *pad);
  } else if (is_ordered(node.op)) {
    set_ordered(region, node.op);
  } else if (const auto* sizes = node.op.as<ops::SizeList>()) {
    region.anchor = anchor::Integers{sizes->values};
  } else if (node.op.as<ops::Iota>() != nullptr) {
    region.anchor = anchor::Integers{};
  } else if (const auto* recurrence = node.op.as<ops::Recurrence>()) {
    region.anchor = anchor::Recurrence{*recurrence, std::ssize(node.inputs) > recurrence->lengths_index()};
  } else {
    fail("no back end runs the op '{}'", node.op.name());
  }
}

}  // namespace fusible
