// Shape arithmetic: the elements of small tensors that follow from sizes and constants alone.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <variant>

#include "ir/graph.h"

namespace fusible {

/// 1 where a < b, else 0.
inline Dim is_less(const Dim& a, const Dim& b) { return min(max(b - a, 0), 1); }

/// An exact value. An integer or a bool has the denominator 1. Exporters divide sizes as floats, then round them.
struct Fraction {
  Dim numerator;
  /// Positive.
  int64_t denominator = 1;
};

/// A float that does not depend on sizes is a double.
using KnownElement = std::variant<double, Fraction>;
using KnownElements = std::vector<KnownElement>;

class KnownValues {
 public:
  explicit KnownValues(const Graph& graph) : graph_(graph) {}

  /// The elements of an integer or bool tensor, in row-major order.
  std::optional<Dims> integers(Value value) const;
  /// Those of a small float tensor, if none depends on a dynamic size.
  std::optional<std::vector<double>> reals(Value value) const;
  /// What a node would give, if that is small and follows from what is known. The node has its types.
  std::optional<KnownElements> fold(const Node& node) const;
  void remember(Value value, KnownElements elements) { folded_.emplace(value, std::move(elements)); }
  void hide(Value constant) { hidden_.insert(constant); }

 private:
  std::optional<KnownElements> find(Value value) const;

  const Graph& graph_;
  std::map<Value, KnownElements> folded_;
  std::set<Value> hidden_;
};

KnownElements to_elements(const Dims& dims);
/// Needs elements of an integer or bool tensor.
Dims to_dims(const KnownElements& elements);

}  // namespace fusible
