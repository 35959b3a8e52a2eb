// Runs of layout ops, which rules look through and put back.
#pragma once

#include "ir/view.h"
#include "passes/rewriter.h"

namespace fusible {

/// Nothing where only a copy can give the result.
std::optional<View> apply_view(const Op& op, const View& view);

/// A value as layout ops over one that is not a view.
struct ViewChain {
  Value base;
  /// The last to be applied comes first.
  std::vector<Op> views{};

  /// Moves the views that give `base` into the chain, as long as `takes` accepts them.
  ViewChain unwrapped(const Graph& graph, bool (*takes)(const Op&)) const;
  /// Where its elements lie in a dense `base`.
  std::optional<View> view(const Graph& graph) const;
  /// Whether each of its rows is a row of `base`.
  bool keeps_rows(const Graph& graph) const;
  /// Adds the views over `value`, which has the shape of `base`.
  Value apply(Rewriter& rw, Value value) const;
};

/// The value of all elements, where a constant has only one.
std::optional<Scalar> find_uniform(const Graph& graph, Value value);

/// Whether each row of the view's result is a row of its input, which has this type.
bool keeps_rows(const Op& view, const TensorType& input);

/// A value of the same rank that expands to `value`, and has the size 1 on the axes along which that only repeats.
/// Maps of expanded values are rebuilt on the small ones, also where the result keeps its shape.
Value without_repeats(Rewriter& rw, Value value);

}  // namespace fusible
