#include "onnx/branches.h"

#include <algorithm>
#include <array>
#include <utility>

namespace fusible::onnx {
namespace {

// Each may double the model.
constexpr int kMostForks = 256;

}  // namespace

// Holds for one more attempt, whose conditions are numbered from `start` again.
class Branches::Assumption {
 public:
  Assumption(Branches& branches, const Fork& fork, bool holds, int start)
      : branches_(branches), number_(fork.number), met_(std::exchange(branches.met_, start)) {
    branches.assumed_[number_] = {fork.condition, holds};
  }
  Assumption(const Assumption&) = delete;
  Assumption& operator=(const Assumption&) = delete;
  ~Assumption() {
    branches_.assumed_.erase(number_);
    branches_.met_ = std::max(branches_.met_, met_);
  }

 private:
  Branches& branches_;
  int number_, met_;
};

Branches::Values Branches::import(Extent extent, const Import& graph) {
  const int start = met_;
  const auto restore = [outer = loops_](int* loops) { *loops = outer; };
  const std::unique_ptr<int, decltype(restore)> depth(&loops_, restore);
  if (extent == Extent::kLoopBody) ++loops_;
  try {
    return adopt(b_, write_body(b_, [&](Body& body) { body.outputs = graph(); }));
  } catch (const Fork& fork) {
    if (++forks_ > kMostForks)
      throw Fatal{fmt::format("the branches of more than the limit of {} If nodes differ in rank", kMostForks)};
    try {
      return join(fork, extent == Extent::kModel, [&](bool holds) {
        const Assumption assumption(*this, fork, holds, start);
        return import(extent, graph);
      });
    } catch (const Unjoinable&) {
      if (extent == Extent::kBranch) throw;
      fail("the rank of a result of the body depends on the condition of node '{}'", fork.node);
    }
  }
}

Branches::Values Branches::choose(const Dim& condition, const std::function<Values(bool, bool)>& branch) {
  if (condition.is_constant()) return branch(condition != 0, true);
  const Fork fork{met_++, condition, b_.sources().empty() ? "" : b_.sources()[0]};
  for (const auto& [number, assumption] : assumed_) {
    if (number == fork.number || assumption.first == condition) return branch(assumption.second, true);
  }
  try {
    return join(fork, false, [&](bool holds) { return import(Extent::kBranch, [&] { return branch(holds, false); }); });
  } catch (const Unjoinable&) {
    throw Fork{fork.number, condition, fork.node};
  }
}

Branches::Values Branches::join(const Fork& fork, bool ranks_may_differ, const ImportSide& side) {
  std::array<std::optional<Body>, 2> bodies;
  std::string failure;
  for (const bool holds : {true, false}) {
    try {
      bodies[holds ? 0 : 1] = write_body(b_, [&](Body& body) { body.outputs = side(holds); });
    } catch (const LongFormula&) {
      throw;  // The branch is valid, and another attempt may shorten its sizes.
    } catch (const Error& error) {
      if (!holds && !bodies[0]) throw Error(failure);
      failure = error.what();
    }
  }
  b_.set_source(fork.node);
  const auto& [first, second] = bodies;
  if (!first || !second) {
    b_.require_size(fork.condition, first ? 1 : 0,
                    fmt::format("the other branch is invalid ({}), and the condition", failure));
    return adopt(b_, first ? *first : second.value());
  }
  const auto rank = [&](Value value) { return b_.rank(value); };
  if (!ranks_may_differ && first->outputs.size() == second->outputs.size() &&
      !std::ranges::equal(first->outputs, second->outputs, {}, rank, rank)) {
    throw Unjoinable();
  }
  return add_branch(b_, fork.condition, *first, *second);
}

}  // namespace fusible::onnx
