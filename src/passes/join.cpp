#include "passes/join.h"

#include <algorithm>

namespace fusible {
namespace {

Access with_batch(Access access) {
  access.view.axes.insert(access.view.axes.begin(), Axis{});
  return access;
}

}  // namespace

std::optional<Region> join_products(const Region& first, const Region& second) {
  const auto* inner = first.as<anchor::Product>();
  const auto* outer = second.as<anchor::Product>();
  if (inner == nullptr || outer == nullptr || inner->operand != outer->operand || first.stores.size() != 1)
    return std::nullopt;
  const Access& between = first.stores[0];
  if (first.domain[0] != 1 || between.buffer != second.operands[0].buffer || between.view != second.operands[0].view) {
    return std::nullopt;
  }
  Region joined = second;
  joined.anchor = anchor::Chain{first.program, between.scale, inner->operand};
  joined.operands = {first.operands[0], second.operands[1], first.operands[1]};
  joined.operands.insert(joined.operands.end(), first.loads.begin(), first.loads.end());
  joined.sources = first.sources;
  joined.add_sources(second.sources);
  return joined;
}

std::optional<Region> join_rows(const Region& product, const Region& rows, bool is_read_elsewhere) {
  if (product.as<anchor::Product>() == nullptr || product.stores.size() != 1 || product.runs_at_load())
    return std::nullopt;
  if (rows.as<anchor::None>() == nullptr || !rows.program.reduces_rows()) return std::nullopt;
  const Access& between = product.stores[0];
  const auto is_between = [&](const Access& load) { return load.buffer == between.buffer; };
  const auto is_out_of_step = [&](const Access& load) {
    return is_between(load) && with_batch(load).view != between.view;
  };
  const auto is_per_row = [](const Access& store) { return single_stride(store.view.axes[1]) == 0; };
  if (std::ranges::none_of(rows.loads, is_between) || std::ranges::any_of(rows.loads, is_out_of_step) ||
      std::ranges::any_of(rows.stores, is_per_row)) {
    return std::nullopt;
  }

  Region joined = product;
  Program& program = joined.program = {};
  std::vector<int> arguments;
  for (const Instruction& instruction : product.program.instructions()) {
    if (instruction.opcode != Opcode::kInput) continue;
    arguments.resize(std::max<std::size_t>(arguments.size(), instruction.input_index() + 1));
    arguments[instruction.input_index()] = program.input(instruction.input_index(), instruction.dtype);
  }
  const int result = program.inline_call(product.program, arguments)[0];
  arguments.clear();
  for (const Access& load : rows.loads) {
    if (!is_between(load)) joined.loads.push_back(with_batch(load));
    arguments.push_back(is_between(load) ? result : program.input(static_cast<int>(joined.loads.size()), load.dtype));
  }
  if (is_read_elsewhere) {
    program.add_output(result);
  } else {
    joined.stores.clear();
  }
  for (const int output : program.inline_call(rows.program, arguments)) program.add_output(output);
  for (const Access& store : rows.stores) joined.stores.push_back(with_batch(store));
  joined.add_sources(rows.sources);
  return joined;
}

}  // namespace fusible
