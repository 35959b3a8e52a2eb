// Computes what a loop's steps compute apart from each other for all steps at once, along a new first axis.
#pragma once

#include "ops/builder.h"

namespace fusible {

/// Whether they are the results of one op with the same attributes, whatever its inputs are.
bool are_made_alike(const Graph& graph, Value a, Value b);

/// `value` for each of `steps`.
Value repeat_over_steps(Builder& b, Value value, const Dim& steps);

/// The node's result for all steps. Inputs for which `varies` says so have the axis of steps already.
/// Nothing for an op that would mix the steps.
std::optional<Value> stack_node(Builder& b, const Node& node, std::vector<Value> inputs,
                                const std::vector<bool>& varies, const Dim& steps);

/// One value for each step, all of one type. Where they are made alike from slices of one tensor, the result is made
/// from that tensor, and the rest is concatenated.
Value stack_values(Builder& b, std::span<const Value> values);
/// The same, or nothing unless it saves nodes.
std::optional<Value> stack_alike(Builder& b, std::span<const Value> values);

}  // namespace fusible
