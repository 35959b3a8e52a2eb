#include "kernels/recurrence/layer.h"

#include <fmt/format.h>

#include <algorithm>

namespace fusible {
namespace {

using ops::Recurrence;

int static_size(const Access& access, int axis) {
  const Dim size = size_of(access.view.axes[axis]);
  require(size.is_constant(), "a recurrent layer needs a fixed hidden size");
  return static_cast<int>(size.value());
}

std::string write_cells(const Layer& layer, int parameters) {
  const auto input = [&](int i) {
    for (const auto& [name, count] :
         {std::pair{"inputs", layer.inputs}, {"parameters", parameters}, {"states", layer.states}}) {
      if (i < count) return fmt::format("{}[{}]", name, i);
      i -= count;
    }
    return fmt::format("sums[{}]", i);
  };
  std::vector<std::string> bodies;
  for (const Program& cell : layer.recurrence.op.cells) {
    bodies.push_back(Source::print(cell, input, [](int i) { return fmt::format("results[{}]", i); }));
  }
  std::string text = "{\n" + bodies.back() + "  }";
  for (std::size_t i = 0; i < bodies.size(); ++i) {
    if (bodies[i] != bodies.back()) text = fmt::format("if (direction == {}) {{\n{}  }} else {}", i, bodies[i], text);
  }
  return fmt::format(R"(__forceinline__ void run_cell(int direction, const float* inputs, const float* parameters,
    const float* states, const float* sums, float* results) {{
  {}
}})",
                     text);
}

// An element of an optional operand, or `otherwise`.
std::string write_lookup(std::string_view head, bool exists, int64_t operand, std::string_view indices,
                         std::string_view otherwise) {
  const std::string value = fmt::format("load_at<Input<{0}>>(a, Input<{0}>::offset(a, {1}))", operand, indices);
  return fmt::format("__forceinline__ {} {{ return {}; }}", head, exists ? value : otherwise);
}

}  // namespace

Layer::Layer(const Region& layer_region)
    : region(layer_region),
      recurrence(*region.as<anchor::Recurrence>()),
      steps(region.domain[0]),
      batch(region.domain[1]),
      directions(static_cast<int>(recurrence.op.reversed.size())),
      hidden(static_size(region.operands[Recurrence::kStepInputs], 3)),
      inputs(static_size(region.operands[Recurrence::kStepInputs], 4)),
      states(static_cast<int>(recurrence.op.states)),
      gates(static_cast<int>(recurrence.op.gates())),
      products(static_cast<int>(recurrence.op.product_gates.size())),
      widest_gates(static_cast<int>(std::ranges::max(recurrence.op.product_gates))),
      operand_bytes(static_cast<int>(size_of(storage_of(recurrence.operand)))) {}

int Layer::gate_tiles() const {
  int64_t tiles = 0;
  for (const int64_t count : recurrence.op.product_gates) tiles += ceil_div(count, 2);
  return static_cast<int>(tiles);
}

int Layer::cell_registers() const {
  return 5 + states + inputs + (recurrence.has_lengths ? 2 : 0) + (recurrence.scales_initial_state ? 2 : 0) +
         (products > 1 ? gates : 0);
}

int Layer::shared_registers() const {
  return gates + static_size(region.operands[Recurrence::kParameters], 1) + (region.exact ? 24 : 6);
}

double Layer::fragment_clocks(const Target& target) const {
  // Float32 waits for its 64 shuffles, which all four schedulers share.
  if (recurrence.operand == Operand::kFp32) return 300;
  return 1.2 * 2 * 4096 / (target.tensor_flops / 4);
}

double Layer::cell_clocks() const { return (region.exact ? 40.0 : 12.0) * (gates + states) + 20; }

void Layer::define(Source& source) const {
  const Recurrence& op = recurrence.op;
  const int parameters = static_size(region.operands[Recurrence::kParameters], 1);
  const bool has_row_scales = std::ssize(region.operands) > op.lengths_index() + (recurrence.has_lengths ? 1 : 0);
  const bool has_constant_weights = region.operands[Recurrence::kWeights].is_constant &&
                                    (parameters == 0 || region.operands[Recurrence::kParameters].is_constant);
  source.define_operand(recurrence.operand);
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
           {"kDirections", directions},
           {"kHidden", hidden},
           {"kInputs", inputs},
           {"kParameters", parameters},
           {"kStates", states},
           {"kGates", gates},
           {"kFirstGates", op.product_gates[0]},
           {"kHasLengths", recurrence.has_lengths},
           {"kConstantWeights", has_constant_weights},
           {"kStartsAtZero", region.operands[Recurrence::kFirstState].bound == 0},
           {"kScalesInitialState", recurrence.scales_initial_state},
           {"kInitialStateLingers", recurrence.initial_state_lingers}}) {
    source.define(name, value);
  }
  source.add(fmt::format("constexpr float kStateScale = {:a};", recurrence.state_scale));
  source.define_size("step_count", steps);
  source.define_size("batch_size", batch);
  std::string reversed = "false";
  for (int i = 0; i < directions; ++i) {
    if (op.reversed[i] != 0) reversed += fmt::format(" || direction == {}", i);
  }
  source.add(fmt::format("__forceinline__ bool is_reversed(int direction) {{ return {}; }}", reversed));
  source.add(write_lookup("Index sequence_length(const Arguments& a, Index sequence)", recurrence.has_lengths,
                          op.lengths_index(), "sequence", "step_count(a)"));
  source.add(write_lookup("float row_scale(const Arguments& a, int direction, int gate, int unit)", has_row_scales,
                          std::ssize(region.operands) - 1, "direction, gate, unit", "1"));
  source.add(write_cells(*this, parameters));
  source.include("recurrence/cell.cuh");
}

}  // namespace fusible
