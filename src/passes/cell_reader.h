// Reads one step of a loop as a recurrent cell: a program that gives each unit its new states.
#pragma once

#include <functional>
#include <map>

#include "ir/graph.h"

namespace fusible {

/// As many columns as the cell has units, from `column` on: of `value`, or of its product with some rows of `weights`.
struct Columns {
  Value value;
  int64_t column = 0;
  std::optional<Value> weights{};
  int64_t first_row = 0;

  bool operator==(const Columns&) const = default;
};

/// An input of a cell's program.
struct CellInput {
  /// The sum of these, where no state has a part in it. Else one state, or one product of a value of the cell.
  std::vector<Columns> terms;
  /// For a product of what the cell computes, the instruction that gives its operand.
  std::optional<int> operand{};
};

/// The value without the reshapes that keep its rows, and the broadcasts that exporters add for dynamic sizes.
Value without_regrouping(const Graph& graph, Value value);

/// Every use of an input gets a number of its own, so that the steps of an unrolled loop have one program even where
/// two inputs happen to be one tensor, as initial states of zeros are.
class CellReader {
 public:
  enum class Role : std::uint8_t { kGiven, kState, kComputed };

  CellReader(const Graph& graph, int64_t units, std::function<Role(Value)> role_of)
      : graph_(graph), units_(units), role_of_(std::move(role_of)) {}

  /// The instruction that gives a value with a column for each unit. Nothing if it is not made of maps, slices of
  /// whole gates, and products.
  std::optional<int> read(Value value);
  /// The first value that was read as this instruction.
  std::optional<Value> value_of(int instruction) const;

  /// In float32, whatever the model's type.
  Program program;
  std::vector<CellInput> inputs;

 private:
  /// A computed part and terms that are given, so that all that a gate is given becomes one input.
  struct Sum {
    std::optional<int> computed;
    std::vector<Columns> given;
  };

  std::optional<Sum> read(Value value, int64_t column);
  std::optional<Sum> read_node(Value value, int64_t column);
  std::optional<Sum> read_map(const Node& node, int64_t column);
  std::optional<Sum> read_product(const Node& node, int64_t column);
  Sum add(const Sum& a, const Sum& b);
  int add_input(CellInput input);
  int finish(const Sum& sum);

  const Graph& graph_;
  int64_t units_;
  std::function<Role(Value)> role_of_;
  std::map<std::pair<Value, int64_t>, Sum> known_;
  int visits_ = 0;
};

}  // namespace fusible
