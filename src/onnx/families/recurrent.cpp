// LSTM, GRU and RNN. Where the specification is silent, they do as ONNX Runtime does.
#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "onnx/call.h"
#include "ops/formulas.h"
#include "ops/recurrent_layers.h"

namespace fusible::onnx {
namespace {

enum InputIndex : std::uint8_t { kX, kW, kR, kB, kLengths, kInitialH, kInitialC, kPeepholes };

struct NamedActivation {
  std::string_view name;
  Expr (*apply)(Expr x, double alpha, double beta);
  /// The default of each parameter that it takes.
  std::optional<double> alpha, beta;
};

constexpr auto kActivations = std::to_array<NamedActivation>({
    {"Affine", [](Expr x, double alpha, double beta) { return x * alpha + beta; }, 0, 0},
    {"Elu", [](Expr x, double alpha, double) { return formulas::elu(x, alpha); }, 1},
    {"HardSigmoid", formulas::hard_sigmoid, 0.2, 0.5},
    {"LeakyRelu", [](Expr x, double alpha, double) { return formulas::leaky_relu(x, alpha); }, 0.01},
    {"Relu", [](Expr x, double, double) { return formulas::relu(x); }},
    {"ScaledTanh", [](Expr x, double alpha, double beta) { return tanh(x * beta) * alpha; }, 0, 0},
    {"Sigmoid", [](Expr x, double, double) { return sigmoid(x); }},
    {"Softplus", [](Expr x, double, double) { return softplus(x); }},
    {"Softsign", [](Expr x, double, double) { return formulas::softsign(x); }},
    {"Tanh", [](Expr x, double, double) { return tanh(x); }},
    {"ThresholdedRelu", [](Expr x, double alpha, double) { return formulas::thresholded_relu(x, alpha); }, 0},
});

const NamedActivation& find_activation(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const NamedActivation& activation : kActivations) {
    if (std::ranges::equal(activation.name, name, {}, lower, lower)) return activation;
  }
  fail("the activation '{}' is unknown", name);
}

// Only an activation that has the parameter takes a value from the list.
double take_parameter(std::span<const double>& values, std::optional<double> fallback) {
  if (!fallback || values.empty()) return fallback.value_or(0);
  return std::exchange(values, values.subspan(1)).front();
}

std::vector<RecurrentLayer::Direction> read_directions(const Call& call, const Names& default_activations) {
  const std::string_view way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  std::vector<RecurrentLayer::Direction> directions;
  if (way != "reverse") directions.push_back({.reversed = false});
  if (way != "forward") directions.push_back({.reversed = true});

  const auto names = call.list<std::string_view>("activations");
  const std::size_t wanted = directions.size() * default_activations.size();
  // The specification's default for an RNN names two, even for one direction, and exporters write it out.
  require(names.empty() || names.size() == wanted || (wanted == 1 && names.size() == 2), "needs {} activations, got {}",
          wanted, names.size());
  auto alphas = call.list<double>("activation_alpha");
  auto betas = call.list<double>("activation_beta");
  for (std::size_t next = 0; RecurrentLayer::Direction& direction : directions) {
    for (const std::string_view fallback : default_activations) {
      const NamedActivation& named = find_activation(names.empty() ? fallback : names[next++]);
      const double alpha = take_parameter(alphas, named.alpha);
      const double beta = take_parameter(betas, named.beta);
      direction.activations.emplace_back([=](Expr x) { return named.apply(x, alpha, beta); });
    }
  }
  return directions;
}

int64_t read_hidden_size(const Call& call) {
  if (call.has("hidden_size")) return call.attribute<int64_t>("hidden_size");
  const Dims& shape = call.builder.shape(call.input(kR));
  require(!shape.empty() && shape.back().is_constant(), "needs hidden_size, or recurrent weights of a static shape");
  return shape.back().value();
}

// Fills in what all three ops have, and adds the layer.
Values lower(const Call& call, RecurrentLayer layer, const Names& default_activations) {
  Builder& b = call.builder;
  const bool batch_first = call.flag("layout");
  const auto swap_if_batch_first = [&](Value x) { return batch_first ? b.transpose(x, {1, 0, 2}) : x; };
  layer.directions = read_directions(call, default_activations);
  layer.hidden_size = read_hidden_size(call);
  if (call.has("clip")) layer.clip = call.attribute<double>("clip");
  layer.input = swap_if_batch_first(call.input(kX));
  layer.input_weights = call.input(kW);
  layer.recurrent_weights = call.input(kR);
  layer.biases = call.optional_input(kB);
  layer.lengths = call.optional_input(kLengths);
  if (const auto state = call.optional_input(kInitialH)) layer.initial_state = swap_if_batch_first(*state);
  if (const auto state = call.optional_input(kInitialC)) layer.initial_cell = swap_if_batch_first(*state);

  Values results = add_recurrent_layer(b, layer);
  results[0] = b.transpose(results[0], batch_first ? Shape{1, 0, 2, 3} : Shape{0, 2, 1, 3});
  for (Value& state : std::span(results).subspan(1)) state = swap_if_batch_first(state);
  return results;
}

Values lstm(const Call& call) {
  return lower(call,
               {.kind = CellKind::kLstm,
                .couples_gates = call.flag("input_forget"),
                .peepholes = call.optional_input(kPeepholes)},
               {"Sigmoid", "Tanh", "Tanh"});
}

Values gru(const Call& call) {
  const bool linear_before_reset = call.flag("linear_before_reset");
  if (!linear_before_reset && call.model.producer == "pytorch") {
    call.warn(
        "this GRU has linear_before_reset=0 and runs as written, but PyTorch's GRU needs 1; "
        "onnxscript 0.5.7 to 0.7.0 leave the flag out, so export again with a later version");
  }
  return lower(call, {.kind = CellKind::kGru, .resets_after_product = linear_before_reset}, {"Sigmoid", "Tanh"});
}

Values rnn(const Call& call) { return lower(call, {.kind = CellKind::kRnn}, {"Tanh"}); }

}  // namespace

OpTable recurrent_ops() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}}; }

}  // namespace fusible::onnx
