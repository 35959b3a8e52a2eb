#include "passes/alignment.h"

#include <algorithm>
#include <ranges>

namespace fusible {
namespace {

// The column at which `read` starts, if that is in the first row.
std::optional<int64_t> first_column(const View& stored, const View& read) {
  const Dim columns = size_of(stored.axes[2]);
  const Dim first = read.offset - stored.offset;
  const bool is_known =
      columns.is_constant() && first.is_constant() && (first == 0 || single_stride(stored.axes[2]) == 1);
  return is_known && first.value() >= 0 && first.value() < columns.value() ? std::optional(first.value())
                                                                           : std::nullopt;
}

// A factor of the reader's, and its place in the stored order, counted from the innermost.
struct Placed {
  Factor factor;
  int place = -1;
};

// Splits the factor that has a step of `stride` inside it, if there is one.
void split_at(std::vector<Placed>& factors, const Dim& stride) {
  for (auto placed = factors.begin(); placed != factors.end(); ++placed) {
    const Factor whole = placed->factor;
    const auto inner = placed->place < 0 && whole.stride != 0 ? divide_exactly(stride, whole.stride) : std::nullopt;
    const auto outer = inner && *inner != 1 && *inner != 0 ? divide_exactly(whole.size, *inner) : std::nullopt;
    if (!outer || *outer == 1) continue;
    placed->factor = {*outer, stride};
    factors.insert(placed + 1, Placed{Factor{*inner, whole.stride}});
    return;
  }
}

// Gives the next places to the factors that make up `wanted`.
bool place_factor(std::vector<Placed>& factors, Factor wanted, int& places) {
  split_at(factors, wanted.stride);
  split_at(factors, wanted.stride * wanted.size);
  while (wanted.size != 1) {
    const auto found = std::ranges::find_if(
        factors, [&](const Placed& other) { return other.place < 0 && other.factor.stride == wanted.stride; });
    const auto rest = found != factors.end() ? divide_exactly(wanted.size, found->factor.size) : std::nullopt;
    if (!rest) return false;
    found->place = places++;
    wanted = {*rest, wanted.stride * found->factor.size};
  }
  return true;
}

}  // namespace

std::optional<Alignment> Alignment::find(const View& stored, const View& read) {
  const Dims shape = stored.shape();
  const Dim elements = product(read.shape());
  if (elements == 0 || product(shape) == 0) return std::nullopt;
  const auto first = first_column(stored, read);
  const auto count = divide_exactly(elements, shape[0] * shape[1]);
  if (!first || !count || !count->is_constant() || *first + count->value() > shape[2].value()) return std::nullopt;

  std::vector<Placed> factors;
  for (const Factor& factor : merge_axes(read.axes)) factors.push_back({factor});
  int places = 0;
  const auto slice = stored.slice(2, *first, *count);
  if (!slice) return std::nullopt;
  const Axis wanted = merge_axes(slice->axes);
  for (const Factor& factor : wanted | std::views::reverse) {
    if (!place_factor(factors, factor, places)) return std::nullopt;
  }
  if (places != std::ssize(factors)) return std::nullopt;

  Alignment alignment;
  alignment.columns_ = {*first, *first + count->value()};
  alignment.shape_ = {shape[0], shape[1], *count};
  alignment.order_.resize(factors.size());
  for (const Placed& placed : factors) {
    alignment.order_[places - 1 - placed.place] = std::ssize(alignment.factors_);
    alignment.factors_.push_back(placed.factor.size);
  }
  return alignment;
}

std::optional<View> Alignment::apply(const View& view) const {
  const auto split = view.reshape(factors_);
  if (!split) return std::nullopt;
  return View{{merge_axes(split->transpose(order_).axes)}, view.offset}.reshape(shape_);
}

ColumnRange bound_columns(const View& stored, const View& read) {
  const ColumnRange all{0, size_of(stored.axes[2]).value()};
  const Axis rows = merge_axes(std::span(stored.axes).first(2));
  const auto first = first_column(stored, read);
  const auto is_a_row_step = [&](const Factor& factor) {
    return !rows.empty() && divide_exactly(factor.stride, rows.back().stride).has_value();
  };
  if (!first || single_stride(stored.axes[2]) != 1 || !std::ranges::all_of(rows, is_a_row_step)) return all;
  ColumnRange range{*first, *first + 1};
  for (const Factor& factor : merge_axes(read.axes)) {
    if (is_a_row_step(factor)) continue;
    const Dim reach = (factor.size - 1) * factor.stride;
    if (!reach.is_constant()) return all;
    (reach.value() < 0 ? range.first : range.end) += reach.value();
  }
  return all.contains(range) ? range : all;
}

std::optional<View> swap_runs(const View& view, int64_t distance) {
  const Dims shape = view.shape();
  if (distance <= 0 || shape[2].value() % (2 * distance) != 0) return std::nullopt;
  const auto runs = view.reshape({shape[0], shape[1], shape[2].value() / (2 * distance), 2, distance});
  const auto swapped = runs ? runs->slice(3, 1, 2, -1) : std::nullopt;
  return swapped ? swapped->reshape(shape) : std::nullopt;
}

}  // namespace fusible
