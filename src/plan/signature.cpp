#include "plan/signature.h"

#include <fmt/format.h>

namespace fusible {
namespace {

// With known sizes, so that a static and a dynamic export of one model agree.
std::string print(const Access& access, const Sizes& sizes) {
  View view;
  for (const Axis& axis : access.view.axes) {
    Axis known;
    for (const auto& [size, stride] : axis) {
      if (size.evaluate(sizes) != 1) known.push_back({size.evaluate(sizes), stride.evaluate(sizes)});
    }
    view.axes.push_back(merge_axes({&known, 1}));
  }
  // A scaled buffer stands for the model's float32.
  const DType dtype = access.scale == 1 ? access.dtype : DType::kF32;
  return access.buffer < 0 ? "_" : fmt::format("{}{}", short_name(dtype), view.to_string());
}

std::string print(const Program& program) {
  std::vector<std::string> lines;
  for (const Instruction& instruction : program.instructions()) {
    const bool is_input = instruction.opcode == Opcode::kInput;
    lines.push_back(
        fmt::format("{}.{}({})", name_of(instruction.opcode), short_name(instruction.dtype),
                    fmt::join(is_input ? std::vector{instruction.input_index()} : instruction.operands, ",")));
  }
  return fmt::format("{{{} -> {}}}", fmt::join(lines, " "), fmt::join(program.outputs(), ","));
}

}  // namespace

std::string_view kind_of(const Region& region) {
  if (region.as<anchor::Recurrence>() != nullptr) return "rnn";
  if (region.as<anchor::Product>() != nullptr) return "gemm";
  if (region.as<anchor::Gather>() != nullptr) return "gather";
  if (region.as<anchor::PackRows>() != nullptr) return region.stores.size() > 1 ? "reduce" : "copy";
  return region.as<anchor::None>() != nullptr && region.program.is_identity() ? "copy" : "pointwise";
}

std::string signature_of(const Region& region, const Sizes& sizes) {
  std::string text = fmt::format("{} {}", kind_of(region), to_string(evaluate(region.domain, sizes)));
  const auto add = [&](std::string_view role, const std::vector<Access>& accesses) {
    for (const Access& access : accesses) text += fmt::format(" {} {}", role, print(access, sizes));
  };
  add("operand", region.operands);
  add("load", region.loads);
  add("store", region.stores);
  if (!region.program.outputs().empty()) text += " " + print(region.program);
  if (const auto* recurrence = region.as<anchor::Recurrence>()) {
    const ops::Recurrence& op = recurrence->op;
    text += fmt::format(" gates {} reversed {}", fmt::join(op.product_gates, "+"), fmt::join(op.reversed, ","));
    for (const Program& cell : op.cells) text += " " + print(cell);
  }
  return text;
}

}  // namespace fusible
