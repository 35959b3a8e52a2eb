#include "ops/recurrent_layers.h"

#include "ops/ops.h"

namespace fusible {
namespace {

enum LstmGate : std::uint8_t { kInputGate, kOutputGate, kForgetGate, kCellCandidate, kLstmGates };
enum GruGate : std::uint8_t { kUpdateGate, kResetGate, kCandidate, kGruGates };
constexpr int64_t kPeepholes = 3;

int64_t gates_of(CellKind kind) {
  if (kind == CellKind::kLstm) return kLstmGates;
  return kind == CellKind::kGru ? kGruGates : 1;
}

// Writes the program of one direction's cell.
class Cell {
 public:
  Cell(const RecurrentLayer& layer, const RecurrentLayer::Direction& direction, int64_t parameters, int64_t states)
      : layer_(layer),
        activations_(direction.activations),
        inputs_(read(gates_of(layer.kind))),
        parameters_(read(parameters)),
        states_(read(states)),
        sums_(read(gates_of(layer.kind))) {}

  Program write() const {
    if (layer_.kind == CellKind::kLstm) return Expr::finish(lstm());
    return Expr::finish(layer_.kind == CellKind::kGru ? gru() : std::vector{activate(0, total(0))});
  }

 private:
  std::vector<Expr> read(int64_t count) {
    std::vector<Expr> values;
    while (std::ssize(values) < count) values.emplace_back(program_, program_.input(next_input_++, DType::kF32));
    return values;
  }

  Expr total(int gate) const { return inputs_[gate] + sums_[gate]; }

  Expr activate(int activation, Expr x) const {
    return activations_[activation](layer_.clip ? clamp(x, -*layer_.clip, *layer_.clip) : x);
  }

  std::vector<Expr> lstm() const {
    const auto gate = [&](LstmGate which, Expr cell) {
      return activate(0, parameters_.empty() ? total(which) : total(which) + parameters_[which] * cell);
    };
    const Expr old_cell = states_[1];
    const Expr admit = gate(kInputGate, old_cell);
    const Expr keep = layer_.couples_gates ? 1 - admit : gate(kForgetGate, old_cell);
    const Expr cell = keep * old_cell + admit * activate(1, total(kCellCandidate));
    return {gate(kOutputGate, cell) * activations_[2](cell), cell};
  }

  std::vector<Expr> gru() const {
    const Expr state = states_[0];
    const Expr update = activate(0, total(kUpdateGate));
    const Expr reset = activate(0, total(kResetGate));
    if (!layer_.resets_after_product) return {lerp(activate(1, total(kCandidate)), state, update), reset * state};
    const Expr product = parameters_.empty() ? sums_[kCandidate] : sums_[kCandidate] + parameters_[0];
    return {lerp(activate(1, inputs_[kCandidate] + reset * product), state, update)};
  }

  const RecurrentLayer& layer_;
  const std::vector<Activation>& activations_;
  Program program_;
  int next_input_ = 0;
  // In the order of a cell's inputs.
  std::vector<Expr> inputs_, parameters_, states_, sums_;
};

class LayerBuilder {
 public:
  LayerBuilder(Builder& builder, const RecurrentLayer& layer) : b_(builder), layer_(layer) {}

  std::vector<Value> build() {
    const std::optional<Value> biases = split_biases();
    std::vector<Value> inputs{step_inputs(biases), recurrent_weights(), parameters(biases),
                              state(layer_.initial_state, "the initial state")};
    ops::Recurrence op{.product_gates = {gates_}, .states = layer_.kind == CellKind::kLstm ? 2 : 1};
    if (op.states == 2) inputs.push_back(state(layer_.initial_cell, "the initial cell state"));
    if (layer_.lengths) inputs.push_back(b_.conform(*layer_.lengths, {batch()}, "the sequence lengths"));
    if (layer_.kind == CellKind::kGru && !layer_.resets_after_product) op.product_gates = {kCandidate, 1};
    const int64_t parameter_count = b_.shape(inputs[ops::Recurrence::kParameters])[1].value();
    for (const RecurrentLayer::Direction& direction : layer_.directions) {
      op.reversed.push_back(direction.reversed ? 1 : 0);
      op.cells.push_back(write_cell(layer_, direction, parameter_count, op.states));
    }
    std::vector<Value> results{b_.add(op, std::move(inputs))};
    for (int s = 1; s <= op.states; ++s) results.push_back({results[0].node, s});
    return results;
  }

 private:
  Dim batch() const { return b_.shape(layer_.input)[1]; }
  bool has_candidate_bias() const { return layer_.kind == CellKind::kGru && layer_.resets_after_product; }

  Value checked(Value value, const Dims& shape, std::string_view what) {
    require(b_.dtype(value) == dtype_, "the type of {} is {}, but that of the input is {}", what,
            name_of(b_.dtype(value)), name_of(dtype_));
    return b_.conform(value, shape, what);
  }

  // f32[D, 2 * G, H].
  std::optional<Value> split_biases() {
    if (!layer_.biases) return std::nullopt;
    const Value biases = checked(*layer_.biases, {directions_, 2 * gates_ * units_}, "the biases");
    return b_.reshape(b_.cast(biases, DType::kF32), {directions_, 2 * gates_, units_});
  }

  // f32[D * H * G]: the sum of both biases, but for one that the reset gate scales.
  Value step_bias(Value biases) {
    const int64_t summed = has_candidate_bias() ? int64_t{kCandidate} : gates_;
    std::vector parts{sum(b_.slice(biases, 1, 0, summed), b_.slice(biases, 1, gates_, summed))};
    if (has_candidate_bias()) parts.push_back(b_.slice(biases, 1, kCandidate, 1));
    return b_.reshape(b_.transpose(b_.concat(parts, 1), {0, 2, 1}), {columns()});
  }

  Value sum(Value a, Value b) {
    return b_.map({a, b}, [](auto in) { return in[0] + in[1]; });
  }

  Dim columns() const { return directions_ * units_ * gates_; }

  // The gate is innermost, so that a unit's inputs lie together.
  Value step_inputs(std::optional<Value> biases) {
    const Dims shape = b_.shape(layer_.input);
    const Dims declared = b_.shape(layer_.input_weights);
    const Dim features = declared.size() == 3 && declared[2].is_constant() ? declared[2] : shape[2];
    const Value input = b_.conform(layer_.input, {shape[0], shape[1], features}, "the input");
    Value weights = checked(layer_.input_weights, {directions_, gates_ * units_, features}, "the input weights");
    weights = b_.transpose(b_.reshape(weights, {directions_, gates_, units_, features}), {3, 0, 2, 1});
    Value sums = b_.matmul(input, b_.reshape(weights, {features, columns()}), DType::kF32);
    if (biases) sums = sum(sums, step_bias(*biases));
    return b_.reshape(sums, {shape[0], shape[1], directions_, units_, gates_});
  }

  Value recurrent_weights() {
    const Value weights =
        checked(layer_.recurrent_weights, {directions_, gates_ * units_, units_}, "the recurrent weights");
    return b_.reshape(weights, {directions_, gates_, units_, units_});
  }

  Value parameters(std::optional<Value> biases) {
    if (biases && has_candidate_bias()) return b_.slice(*biases, 1, gates_ + kCandidate, 1);
    if (!layer_.peepholes) {
      return b_.add(ops::Constant{"", Tensor::allocate(DType::kF32, {directions_, 0, layer_.hidden_size})});
    }
    const Value peepholes = checked(*layer_.peepholes, {directions_, kPeepholes * units_}, "the peepholes");
    return b_.reshape(b_.cast(peepholes, DType::kF32), {directions_, kPeepholes, units_});
  }

  Value state(std::optional<Value> given, std::string_view what) {
    const Dims shape{directions_, batch(), units_};
    return given ? checked(*given, shape, what) : b_.splat(0.0, dtype_, shape);
  }

  Builder& b_;
  const RecurrentLayer& layer_;
  DType dtype_ = b_.dtype(layer_.input);
  int64_t directions_ = std::ssize(layer_.directions), gates_ = gates_of(layer_.kind);
  Dim units_ = layer_.hidden_size;
};

}  // namespace

Program write_cell(const RecurrentLayer& layer, const RecurrentLayer::Direction& direction, int64_t parameters,
                   int64_t states) {
  return Cell(layer, direction, parameters, states).write();
}

std::vector<Value> add_recurrent_layer(Builder& builder, const RecurrentLayer& layer) {
  ops::check_product_dtype(builder.dtype(layer.input));
  require(builder.rank(layer.input) == 3, "the input must have 3 axes, not {}", builder.rank(layer.input));
  require(layer.hidden_size > 0, "the hidden size must be positive, not {}", layer.hidden_size);
  require(!layer.clip || *layer.clip > 0, "clip must be positive, not {}", layer.clip.value_or(0));
  return LayerBuilder(builder, layer).build();
}

}  // namespace fusible
