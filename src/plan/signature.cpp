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
  const std::string from = access.first_column == 0 ? "" : fmt::format(" from {}", access.first_column);
  return access.buffer < 0 ? "_" : fmt::format("{}{}{}", short_name(dtype), view.to_string(), from);
}

// Each use of a constant has a line of its own, so that nothing shows whether two of them are equal.
std::string print(const Program& program) {
  std::vector<std::string> lines;
  std::vector<int> numbers;
  const auto add_line = [&](const Instruction& instruction, const std::vector<int>& operands) {
    lines.push_back(
        fmt::format("{}.{}({})", name_of(instruction.opcode), short_name(instruction.dtype), fmt::join(operands, ",")));
    return static_cast<int>(lines.size()) - 1;
  };
  const auto use = [&](std::vector<int> values) {
    for (int& value : values)
      value = numbers[value] >= 0 ? numbers[value] : add_line(program.instructions()[value], {});
    return values;
  };
  for (const Instruction& instruction : program.instructions()) {
    const bool is_input = instruction.opcode == Opcode::kInput;
    numbers.push_back(
        instruction.opcode == Opcode::kConstant
            ? -1
            : add_line(instruction, is_input ? std::vector{instruction.input_index()} : use(instruction.operands)));
  }
  const std::vector<int> outputs = use(program.outputs());
  return fmt::format("{{{} -> {}}}", fmt::join(lines, " "), fmt::join(outputs, ","));
}

}  // namespace

std::string_view kind_of(const Region& region) {
  if (region.as<anchor::Recurrence>() != nullptr) return "rnn";
  if (region.as<anchor::Product>() != nullptr) return region.convolves ? "conv" : "gemm";
  if (region.as<anchor::Chain>() != nullptr) return "gemm";
  if (region.as<anchor::Accumulate>() != nullptr) return "reduce";
  if (region.as<anchor::Sort>() != nullptr || region.as<anchor::Scatter>() != nullptr) return "other";
  if (region.as<anchor::PackedProduct>() != nullptr || region.as<anchor::Fp4Product>() != nullptr) return "gemm";
  if (region.as<anchor::Attention>() != nullptr) return "attention";
  if (region.program.reduces_rows()) return "reduce";
  if (region.as<anchor::Gather>() != nullptr) return "gather";
  if (region.as<anchor::PackRows>() != nullptr) return region.stores.size() > 1 ? "reduce" : "copy";
  const bool only_reads = region.as<anchor::None>() != nullptr || region.as<anchor::Pad>() != nullptr;
  return only_reads && region.program.is_identity() ? "copy" : "pointwise";
}

std::string signature_of(const Region& region, const Sizes& sizes) {
  // Which heads count as a batch is a matter of spelling.
  const auto* attention = region.as<anchor::Attention>();
  const auto folded = [&](View view) {
    if (attention == nullptr) return view;
    view.axes[1] = merge_axes(std::span(view.axes).first(2));
    view.axes.erase(view.axes.begin());
    return view;
  };
  const Dims domain = folded(View::dense(region.domain)).shape();
  std::string text = fmt::format("{} {}", kind_of(region), to_string(evaluate(domain, sizes)));
  const auto add = [&](std::string_view role, const std::vector<Access>& accesses) {
    for (const Access& access : accesses)
      text += fmt::format(" {} {}", role, print(access.through(folded(access.view)), sizes));
  };
  add("operand", region.operands);
  add("load", region.loads);
  add("store", region.stores);
  if (!region.program.outputs().empty()) text += " " + print(region.program);
  if (const auto& image = region.image) {
    const auto& [taps, strides, dilations] = image->windows;
    text += fmt::format(" image {} windows {} strides {} dilations {} pads {} {}",
                        to_string(evaluate(image->shape, sizes)), to_string(taps), to_string(strides),
                        to_string(dilations), to_string(image->before), to_string(image->after));
  }
  if (region.row_length != 0) text += fmt::format(" rows of {}", region.row_length);
  if (const Instruction* partner = region.program.find(Opcode::kPartner))
    text += fmt::format(" partner {}", std::get<int64_t>(partner->literal));
  if (const auto* recurrence = region.as<anchor::Recurrence>()) {
    const ops::Recurrence& op = recurrence->op;
    text += fmt::format(" gates {} reversed {}", fmt::join(op.product_gates, "+"), fmt::join(op.reversed, ","));
    for (const Program& cell : op.cells) text += " " + print(cell);
  }
  if (const auto* packed = region.as<anchor::PackedProduct>()) text += fmt::format(" of {}", short_name(packed->codes));
  if (const auto* fp4 = region.as<anchor::Fp4Product>();
      fp4 != nullptr && fp4->activation != anchor::Fp4Product::Activation::kNone)
    text += " relu";
  if (const auto* chain = region.as<anchor::Chain>()) text += " between " + print(chain->between);
  if (const auto* pad = region.as<anchor::Pad>()) {
    for (const auto& [inner, extent, before, size] : pad->axes)
      text += " padded " + to_string(evaluate(Dims{inner, extent, before, size}, sizes));
  }
  if (const auto* running = region.as<anchor::Accumulate>())
    text += fmt::format(" running {}", name_of(running->combine));
  if (const auto* scatter = region.as<anchor::Scatter>()) text += fmt::format(" scatter {}", name_of(scatter->combine));
  if (const auto* sort = region.as<anchor::Sort>()) text += sort->descending ? " descending" : " ascending";
  if (attention != nullptr) {
    text += " score " + print(attention->score);
    if (attention->causal) text += fmt::format(" causal {}", attention->causal->evaluate(sizes));
    if (attention->zeroes_masked_rows) text += " zeroes masked rows";
  }
  return text;
}

}  // namespace fusible
