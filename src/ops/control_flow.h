// Branches and loops, for front ends. Their bodies are written into the builder's own graph, and then cut out of it.
// That leaves unused nodes behind, control ops among them, so a front end ends with `without_unused`.
#pragma once

#include "ops/builder.h"

namespace fusible {

/// Nodes that were added apart from the rest of the graph.
struct Body {
  int first_node = 0;
  std::vector<Value> inputs{}, outputs{};
  /// They hold only where the body runs.
  Requirements requirements{};
};

/// `write` adds nodes, and sets the body's inputs and outputs.
Body write_body(Builder& b, const std::function<void(Body&)>& write);

/// Makes the body part of the graph itself, and returns its outputs.
std::vector<Value> adopt(Builder& b, const Body& body);

/// The outputs of the first body where the condition is 1, and those of the second where it is 0.
std::vector<Value> add_branch(Builder& b, const Dim& condition, const Body& first, const Body& second);

struct LoopStep {
  /// For a loop with a condition: a bool with one element, which is false after the last step.
  std::optional<Value> goes_on;
  std::vector<Value> carried;
  /// The loop joins each with those of the other steps, along its first axis.
  std::vector<Value> pieces{};
};

struct LoopSpec {
  /// The most steps, if there is a limit.
  std::optional<Dim> count;
  /// Whether the first step runs, if the loop has a condition.
  std::optional<Value> condition;
  std::vector<Value> initial;
  /// Takes the step's int64 number. It may be called several times, and the shapes of carried values may change.
  std::function<LoopStep(Value step, std::span<const Value> carried)> body;
};

/// Returns the last carried values, and then the joined pieces.
std::vector<Value> add_loop(Builder& b, LoopSpec loop);

}  // namespace fusible
