#include "passes/join.h"

#include <algorithm>
#include <utility>

#include "passes/simplify.h"

namespace fusible {
namespace {

// Of the follower's loads from the product's results, the first that reads them in place decides.
std::optional<std::pair<Alignment, ColumnRange>> align(const Region& product, const Region& follower) {
  std::optional<std::pair<Alignment, ColumnRange>> best;
  for (const Access& load : follower.loads) {
    for (const Access& store : product.stores) {
      const auto found = load.buffer == store.buffer ? Alignment::find(store.view, load.view) : std::nullopt;
      if (!found) continue;
      const ColumnRange columns{store.first_column + found->columns().first, store.first_column + found->columns().end};
      if (!best || columns.first < best->second.first) best = {*found, columns};
    }
  }
  return best;
}

// The instruction that gives what `read` would load from one of the product's stores, over these columns.
std::optional<int> forward(Program& program, const Region& product, const Access& read, const ColumnRange& columns) {
  for (std::size_t i = 0; i < product.stores.size(); ++i) {
    const Access& store = product.stores[i];
    if (store.buffer != read.buffer || !columns_of(store).contains(columns)) continue;
    const auto own = store.view.slice(2, columns.first - store.first_column, columns.size());
    if (!own) continue;
    const int value = product.program.outputs()[i];
    if (is_same(*own, read.view)) return value;

    // A partner is in the next run of the same columns, or in the product's other half.
    const Dim distance = read.view.offset - own->offset;
    if (!distance.is_constant() || computed_as(program.dtype_of(value)) != DType::kF32) continue;
    const bool is_half = columns.first == 0 && product.domain[2] == 2 * columns.end &&
                         columns_of(store).size() == 2 * columns.end && distance == columns.end;
    const auto partners = is_half ? store.view.slice(2, distance, distance) : swap_runs(*own, distance.value());
    if (partners && is_same(*partners, read.view))
      return program.add({Opcode::kPartner, program.dtype_of(value), {value}, distance.value()});
  }
  return std::nullopt;
}

}  // namespace

ColumnRange columns_of(const Access& access) {
  return {access.first_column, access.first_column + size_of(access.view.axes[2]).value()};
}

std::optional<Region> join_follower(const Region& product, const Region& follower) {
  if (product.as<anchor::Product>() == nullptr || follower.as<anchor::None>() == nullptr) return std::nullopt;
  if (follower.row_length != 0) return std::nullopt;
  const auto aligned = align(product, follower);
  if (!aligned) return std::nullopt;
  const auto& [alignment, columns] = *aligned;
  const auto moved = [&, &alignment = alignment, first = columns.first](Access access) -> std::optional<Access> {
    const auto view = alignment.apply(access.view);
    access.first_column = first;
    return view ? std::optional(access.through(*view)) : std::nullopt;
  };

  Region joined = product;
  if (follower.program.reduces_rows()) {
    // A row must still be adjacent columns: in a dense tensor over the follower's domain, they are neighbours.
    const Dim& length = follower.domain.back();
    const auto dense = alignment.apply(View::dense(follower.domain));
    const bool is_adjacent = length.is_constant() && dense && !dense->axes[2].empty() &&
                             dense->axes[2].back().stride == 1 &&
                             dense->axes[2].back().size.known_divisor() % length.value() == 0;
    if (!is_adjacent || columns.first % length.value() != 0) return std::nullopt;
    if (product.row_length != 0 && length != product.row_length) return std::nullopt;
    joined.row_length = length.value();
  }
  std::vector<int> arguments;
  for (const Access& load : follower.loads) {
    const auto read = moved(load);
    if (!read) return std::nullopt;
    if (std::ranges::count(product.stores, load.buffer, &Access::buffer) == 0) {
      joined.loads.push_back(*read);
      arguments.push_back(joined.program.input(static_cast<int>(joined.loads.size()), load.dtype));
    } else if (const auto value = forward(joined.program, product, *read, columns)) {
      arguments.push_back(*value);
    } else {
      return std::nullopt;
    }
  }
  for (const int output : joined.program.inline_call(follower.program, arguments)) joined.program.add_output(output);
  for (const Access& store : follower.stores) {
    const auto written = moved(store);
    if (!written) return std::nullopt;
    joined.stores.push_back(*written);
  }
  joined.program = simplify(joined.program, {.keeps_roundings = product.exact});
  joined.add_sources(follower.sources);
  return joined;
}

bool is_same(const View& a, const View& b) { return a.offset == b.offset && merge_axes(a.axes) == merge_axes(b.axes); }

void drop_store(Region& region, std::size_t store) {
  std::vector<int> kept;
  for (int i = 0; i < std::ssize(region.stores); ++i) {
    if (std::cmp_not_equal(i, store)) kept.push_back(i);
  }
  region.program = region.program.keep_outputs(kept);
  region.stores.erase(region.stores.begin() + static_cast<std::ptrdiff_t>(store));
}

void trim_store(Region& product, std::size_t store, std::span<const View> reads) {
  if (reads.empty()) {
    drop_store(product, store);
    return;
  }
  Access& access = product.stores[store];
  ColumnRange wanted = bound_columns(access.view, reads[0]);
  for (const View& read : reads) {
    const ColumnRange range = bound_columns(access.view, read);
    wanted = {std::min(wanted.first, range.first), std::max(wanted.end, range.end)};
  }
  if (wanted.size() == columns_of(access).size()) return;
  access.view = access.view.slice(2, wanted.first, wanted.size()).value();
  access.first_column += wanted.first;
}

std::optional<Region> join_products(const Region& first, const Region& second) {
  const auto* inner = first.as<anchor::Product>();
  const auto* outer = second.as<anchor::Product>();
  if (inner == nullptr || outer == nullptr || inner->operand != outer->operand || first.stores.size() != 1)
    return std::nullopt;
  if (first.image || second.image) return std::nullopt;
  const Access& between = first.stores[0];
  if (between.view.shape() != first.domain || first.program.find(Opcode::kPartner) != nullptr) return std::nullopt;
  if (first.domain[0] != 1 || between.buffer != second.operands[0].buffer || between.view != second.operands[0].view) {
    return std::nullopt;
  }
  Region joined = second;
  joined.anchor = anchor::Chain{first.program, between.scale, inner->operand};
  joined.operands = {first.operands[0], second.operands[1], first.operands[1]};
  joined.operands.insert(joined.operands.end(), first.loads.begin(), first.loads.end());
  joined.sources = first.sources;
  joined.add_sources(second.sources);
  return joined;
}

}  // namespace fusible
