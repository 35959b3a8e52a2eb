// Layout ops cost nothing once they are views, but one that is left between two ops keeps them from fusing.
// All of these rules are exact.
#include <algorithm>
#include <array>

#include "ops/layout.h"
#include "passes/canonicalize.h"

namespace fusible {
namespace {

// reshape(x, shape of x) -> x, and so for the other layout ops.
std::optional<Value> drop_identity(Rewriter& rw, Value root) {
  const auto* transpose = rw.op<ops::Transpose>(root);
  const auto* slice = rw.op<ops::Slice>(root);
  const bool keeps_order = rw.op<ops::Reshape>(root) != nullptr || rw.op<ops::Expand>(root) != nullptr ||
                           (rw.op<ops::Concat>(root) != nullptr && rw.graph().producer(root).inputs.size() == 1) ||
                           (transpose != nullptr && std::ranges::is_sorted(transpose->perm)) ||
                           (slice != nullptr && slice->step == 1);
  if (!keeps_order || rw.type(rw.input(root)) != rw.type(root)) return std::nullopt;
  return rw.input(root);
}

// reshape(reshape(x, a), b) -> reshape(x, b), and so for expand.
template <class T>
std::optional<Value> keep_outer(Rewriter& rw, Value root) {
  const T* outer = rw.op<T>(root);
  if (outer == nullptr || rw.op<T>(rw.input(root)) == nullptr) return std::nullopt;
  return rw.add(*outer, {rw.input(rw.input(root))});
}

// transpose(transpose(x, p), q) -> transpose(x, r), where r[i] = p[q[i]].
std::optional<Value> merge_transposes(Rewriter& rw, Value root) {
  const auto* outer = rw.op<ops::Transpose>(root);
  const auto* inner = outer != nullptr ? rw.op<ops::Transpose>(rw.input(root)) : nullptr;
  if (inner == nullptr) return std::nullopt;
  ops::Transpose merged = *outer;
  for (int64_t& axis : merged.perm) axis = inner->perm[axis];
  return rw.add(merged, {rw.input(rw.input(root))});
}

// slice(concat(a, b)) -> a or b, where the slice is just that part.
std::optional<Value> take_part(Rewriter& rw, Value root) {
  const auto* slice = rw.op<ops::Slice>(root);
  const auto* concat = slice != nullptr ? rw.op<ops::Concat>(rw.input(root)) : nullptr;
  if (concat == nullptr || concat->axis != slice->axis || slice->step != 1) return std::nullopt;
  for (Dim start; const Value part : rw.graph().producer(rw.input(root)).inputs) {
    if (start == slice->start && rw.type(part) == rw.type(root)) return part;
    start = start + rw.type(part).shape[slice->axis];
  }
  return std::nullopt;
}

// concat(the slices of x, in their order) -> x.
std::optional<Value> rejoin_slices(Rewriter& rw, Value root) {
  const auto* concat = rw.op<ops::Concat>(root);
  if (concat == nullptr || rw.op<ops::Slice>(rw.input(root)) == nullptr) return std::nullopt;
  const Value whole = rw.input(rw.input(root));
  for (Dim start; const Value part : rw.graph().producer(root).inputs) {
    const auto* slice = rw.op<ops::Slice>(part);
    if (slice == nullptr || rw.input(part) != whole || slice->axis != concat->axis || slice->step != 1 ||
        slice->start != start) {
      return std::nullopt;
    }
    start = start + slice->size;
  }
  return rw.type(whole) == rw.type(root) ? std::optional(whole) : std::nullopt;
}

constexpr std::array kRules{
    Rule{"changes no element's place", drop_identity},
    Rule{"merged with the reshape before it", keep_outer<ops::Reshape>},
    Rule{"merged with the expand before it", keep_outer<ops::Expand>},
    Rule{"merged with the transpose before it", merge_transposes},
    Rule{"undoes the concatenation before it", take_part},
    Rule{"undoes the slices before it", rejoin_slices},
};

}  // namespace

std::span<const Rule> layout_rules() { return kRules; }

}  // namespace fusible
