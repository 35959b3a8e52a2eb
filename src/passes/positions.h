// Integers that are linear in an element's indices, as masks and position embeddings are made of.
#pragma once

#include "passes/view_chain.h"

namespace fusible {

/// constant + steps[0] * index 0 + steps[1] * index 1 + ... A bool is a constant 0 or 1.
struct Position {
  Dim constant;
  Dims steps;

  bool is_uniform() const;
  friend Position operator-(const Position& a, const Position& b);
};

std::optional<Position> find_position(const Graph& graph, const ViewChain& value);

/// For each instruction of a program over `shape`.
std::vector<std::optional<Position>> find_positions(const Graph& graph, const Program& program,
                                                    std::span<const ViewChain> inputs, const Dims& shape);

}  // namespace fusible
