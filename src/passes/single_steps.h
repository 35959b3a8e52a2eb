// A recurrent layer that is called for one step at a time, as exporters write a cell in a scripted loop.
#pragma once

#include "ops/builder.h"

namespace fusible {

/// Whether it is a Recurrence of one step in one direction, without lengths.
bool is_single_step(const Node& node);

/// Adds such a node as the products and maps that a `CellReader` reads, and returns its results.
std::vector<Value> spell_single_step(Builder& b, const Node& node);

}  // namespace fusible
