// If nodes whose condition only a call can tell.
#pragma once

#include <map>

#include "ops/control_flow.h"

namespace fusible::onnx {

/// Branches whose results are tensors that agree in rank become the regions of one node. For others, all that follows
/// is imported again for each branch, as far as the end of the enclosing subgraph, or further out if the ranks still
/// differ there. A branch that cannot be imported becomes a requirement that the other is taken.
class Branches {
 public:
  using Values = std::vector<Value>;
  /// Each adds the nodes of a graph and returns its outputs. They may be called several times.
  using Import = std::function<Values()>;
  using ImportSide = std::function<Values(bool condition)>;

  enum class Extent : std::uint8_t { kModel, kBranch, kLoopBody };

  /// An error that refuses the model even if it is met in one branch only.
  struct Fatal {
    std::string message;
  };

  /// Thrown for a branch whose results no node can join with the other's.
  struct Unjoinable {};

  explicit Branches(Builder& builder) : b_(builder) {}

  Values import(Extent extent, const Import& graph);
  /// For an If inside `import`. The condition is 0 or 1. `is_decided` tells the branch that no other is imported with
  /// it.
  Values choose(const Dim& condition, const std::function<Values(bool condition, bool is_decided)>& branch);
  bool is_in_loop() const { return loops_ > 0; }

 private:
  /// Asks the nearest `import` to start again, once for each value of a condition.
  struct Fork {
    int number;
    Dim condition;
    std::string node;
  };
  class Assumption;

  Values join(const Fork& fork, bool ranks_may_differ, const ImportSide& side);

  Builder& b_;
  /// Conditions are numbered as they are met, which is the same in each attempt up to the first that is assumed anew.
  int met_ = 0, forks_ = 0, loops_ = 0;
  std::map<int, std::pair<Dim, bool>> assumed_;
};

}  // namespace fusible::onnx
