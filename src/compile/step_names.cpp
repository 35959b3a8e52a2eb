#include "compile/step_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "passes/idioms.h"

namespace fusible {
namespace {

// A node's name without its op: "/block/fc" for "/block/fc/MatMul".
std::string_view scope_of(const std::string& name, const Origins& origins) {
  if (const auto known = origins.layers.find(name); known != origins.layers.end()) return known->second;
  return name.find('/') == std::string::npos ? "" : std::string_view(name).substr(0, name.rfind('/'));
}

// What holds a layer: "/block" for "/block/fc.0", as ONNX files have it, and "block" for "block.fc", as modules do.
std::string_view block_of(std::string_view layer) {
  const std::size_t end = layer.rfind(layer.find('/') == std::string_view::npos ? '.' : '/');
  return end == std::string_view::npos ? "" : layer.substr(0, end);
}

// A softmax or a norm is named as a whole. Returns its name and its input.
std::optional<std::pair<std::string_view, Term>> match_idiom(Term term) {
  if (const auto input = match_softmax(term)) return std::pair("softmax", *input);
  for (int side = 0; term.is(Opcode::kMultiply) && side < 2; ++side) {
    const Term x = term[side];
    if (!match_norm_factor(x, term[1 - side])) continue;
    const bool is_centred = x.is(Opcode::kSubtract) && x[1].get().operands.size() == 2 &&
                            (x[1][0].is(Opcode::kRowSum) || x[1][1].is(Opcode::kRowSum));
    return is_centred ? std::pair("layer norm", x[0]) : std::pair("RMS norm", x);
  }
  return std::nullopt;
}

constexpr std::string_view kQuantize = "quantize";

bool quantizes(const Instruction& instruction) {
  return instruction.opcode == Opcode::kDivideByScale ||
         (instruction.opcode == Opcode::kCast && is_code(instruction.dtype));
}

// In a program that quantizes, these find the scale of a block and round to a code.
bool serves_quantizer(Opcode opcode) {
  constexpr std::array kParts{Opcode::kAbs, Opcode::kRowMax, Opcode::kEqual, Opcode::kSelect, Opcode::kRound};
  return std::ranges::find(kParts, opcode) != kParts.end();
}

void add_names(const Program& program, std::vector<std::string>& names) {
  std::vector<bool> is_needed(program.instructions().size());
  for (const int output : program.outputs()) is_needed[output] = true;
  const bool has_quantizer = std::ranges::any_of(program.instructions(), quantizes);
  std::vector<std::string> backwards;
  for (int i = static_cast<int>(is_needed.size()) - 1; i >= 0; --i) {
    const Instruction& instruction = program.instructions()[i];
    if (!is_needed[i] || instruction.operands.empty()) continue;
    if (const auto idiom = match_idiom({program, i})) {
      backwards.emplace_back(idiom->first);
      is_needed[idiom->second.number()] = true;
      continue;
    }
    const bool is_quantizer = quantizes(instruction) || (has_quantizer && serves_quantizer(instruction.opcode));
    backwards.emplace_back(is_quantizer ? kQuantize : name_of(instruction.opcode));
    for (const int operand : instruction.operands) is_needed[operand] = true;
  }
  for (const std::string& name : std::views::reverse(backwards)) {
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
}

}  // namespace

std::string name_layers(std::span<const std::string> sources, const Origins& origins) {
  constexpr std::size_t kMostLayers = 3;
  std::set<std::string_view> blocks;
  for (const std::string& source : sources) {
    const std::string_view scope = scope_of(source, origins);
    for (auto block = block_of(scope); !block.empty(); block = block_of(block)) blocks.insert(block);
    if (!scope.empty()) blocks.insert("");
  }
  // A block's own nodes, such as the sum of a residual, go unnamed beside the layers within it.
  std::vector<std::string_view> layers;
  for (std::set<std::string_view> seen; const std::string& source : sources) {
    const std::string_view scope = scope_of(source, origins);
    const std::string_view layer = scope.empty() ? source : scope;
    if (!blocks.contains(scope) && seen.insert(layer).second) layers.push_back(layer);
  }
  const bool has_more = layers.size() > kMostLayers;
  layers.resize(std::min(layers.size(), kMostLayers));
  // Neighbours in one block name it once.
  for (std::size_t i = 1; i < layers.size(); ++i) {
    const std::string_view block = block_of(layers[0]);
    if (!block.empty() && block == block_of(layers[i])) layers[i].remove_prefix(block.size() + 1);
  }
  return fmt::format("{}{}", fmt::join(layers, ", "), has_more ? ", ..." : "");
}

std::vector<std::string> name_fused(const Region& region) {
  std::vector<std::string> names;
  if (region.as<anchor::PackRows>() != nullptr) names.emplace_back(name_of(Opcode::kCast));
  if (const auto* attention = region.as<anchor::Attention>()) add_names(attention->score, names);
  if (const auto* chain = region.as<anchor::Chain>()) add_names(chain->between, names);
  if (const auto* recurrence = region.as<anchor::Recurrence>()) add_names(recurrence->op.cells[0], names);
  add_names(region.program, names);
  const auto scales = [](std::string_view name) { return name == kQuantize || name == "cast" || name == "multiply"; };
  const bool only_quantizes = region.as<anchor::None>() != nullptr && std::ranges::count(names, kQuantize) > 0 &&
                              std::ranges::all_of(names, scales);
  if (only_quantizes) names = {std::string(kQuantize)};
  return names;
}

}  // namespace fusible
