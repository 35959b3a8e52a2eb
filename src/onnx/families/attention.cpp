// Attention and rotary embedding, spelled out. The rules then treat them like any other spelling.
#include <cmath>
#include <limits>

#include "onnx/call.h"
#include "onnx/families/heads.h"
#include "ops/formulas.h"

namespace fusible::onnx {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// [batch, tokens, heads * size] -> [batch, heads, tokens, size]. An input of rank 4 is like that already.
Value split_heads(const Call& call, std::size_t input, std::string_view count_name) {
  Builder& b = call.builder;
  const Value x = call.input(input);
  if (b.rank(x) == 4) return x;
  const Dims shape = b.shape(x);
  require(shape.size() == 3, "input {} must have 3 or 4 axes, not {}", input, shape.size());
  const int64_t heads = call.integer(count_name, 0);
  require(heads > 0, "needs the attribute '{}' for an input with 3 axes", count_name);
  return onnx::split_heads(b, x, heads);
}

// Gives `x` the form of input 0.
Value join_heads(const Call& call, Value x) {
  Builder& b = call.builder;
  return b.rank(call.input(0)) == 4 ? x : onnx::join_heads(b, x);
}

// Each head of keys or values serves a group of neighbouring heads of queries.
Value repeat_heads(Builder& b, Value x, const Dim& heads) {
  const Dims shape = b.shape(x);
  if (shape[1] == heads) return x;
  const Dim group = floor_div(heads, shape[1]);
  b.require_size(heads, group * shape[1], "the number of query heads, a multiple of that of key heads,");
  const Value groups = b.broadcast_to(b.unsqueeze(x, 2), {shape[0], shape[1], group, shape[2], shape[3]});
  return b.reshape(groups, {shape[0], heads, shape[2], shape[3]});
}

Value add_mask(Builder& b, Value scores, Value mask) {
  const Dims shape = b.shape(scores);
  require(b.rank(mask) > 0, "the mask cannot be a scalar");
  const bool selects = b.dtype(mask) == DType::kBool;
  // The keys that a short mask leaves out are masked. With dynamic sizes, a mask must be as long as the keys.
  if (const Dim missing = shape[3] - b.shape(mask).back(); missing.is_constant() && missing.value() > 0) {
    Dims rest = b.shape(mask);
    rest.back() = missing;
    mask = b.concat({mask, b.splat(selects ? 0 : kMasked, b.dtype(mask), rest)}, b.rank(mask) - 1);
  }
  return b.map({scores, b.broadcast_to(mask, shape)},
               [&](auto in) { return selects ? select(in[1], in[0], kMasked) : in[0] + in[1].cast(DType::kF32); });
}

// Keeps the scores where key <= limit.
Value mask_beyond(Builder& b, Value scores, Value key, Value limit) {
  return b.map({scores, key, limit}, [](auto in) { return select(in[1] <= in[2], in[0], kMasked); });
}

Value mask_by_position(const Call& call, Value scores, const Dim& past) {
  Builder& b = call.builder;
  const Dims shape = b.shape(scores);
  const auto plus = [&](Value x, const Dim& amount) {
    return b.map({x, b.sizes({amount}, {DType::kI64})}, [](auto in) { return in[0] + in[1]; });
  };
  const Value key = b.positions_along(shape, 3);
  Value query = plus(b.positions_along(shape, 2), past);
  if (const auto given = call.optional_input(6)) {
    const Value lengths = b.reshape(b.conform(*given, {shape[0]}, "nonpad_kv_seqlen"), {shape[0], 1, 1, 1});
    scores = mask_beyond(b, scores, key, plus(lengths, -1));
    query = b.map({query, plus(lengths, 0 - shape[2])}, [](auto in) { return in[0] + in[1]; });
  }
  if (call.flag("is_causal")) scores = mask_beyond(b, scores, key, query);
  if (const int64_t reach = call.integer("right_window_size", -1); reach >= 0) {
    scores = mask_beyond(b, scores, key, plus(query, reach));
  }
  if (const int64_t reach = call.integer("left_window_size", -1); reach >= 0) {
    scores = mask_beyond(b, scores, query, plus(key, reach));
  }
  return scores;
}

Values attention(const Call& call) {
  Builder& b = call.builder;
  const Value q = split_heads(call, 0, "q_num_heads");
  const auto [dtype, shape] = b.type(q);
  Value k = split_heads(call, 1, "kv_num_heads");
  Value v = split_heads(call, 2, "kv_num_heads");
  k = b.conform(k, {shape[0], b.shape(k)[1], b.shape(k)[2], shape[3]}, "the keys");
  v = b.conform(v, {shape[0], b.shape(k)[1], b.shape(k)[2], b.shape(v)[3]}, "the values");
  Dim past = 0;
  if (call.optional_input(4) || call.optional_input(5)) {
    k = b.concat({call.input(4), k}, 2);
    v = b.concat({call.input(5), v}, 2);
    past = b.shape(call.input(4))[2];
  }
  require(call.has("scale") || shape[3].is_constant(), "needs the attribute 'scale' where the head size is dynamic");
  const double scale = call.has("scale") ? call.attribute<double>("scale") : 1 / std::sqrt(shape[3].value());
  const double cap = call.real("softcap", 0);

  Values stages{b.map({b.matmul(q, b.transpose(repeat_heads(b, k, shape[1]), {0, 1, 3, 2}), DType::kF32)},
                      [&](auto in) { return in[0] * scale; })};
  stages.push_back(cap > 0 ? b.map({stages[0]}, [&](auto in) { return tanh(in[0] / cap) * cap; }) : stages[0]);
  const auto mask = call.optional_input(3);
  stages.push_back(mask_by_position(call, mask ? add_mask(b, stages[1], *mask) : stages[1], past));
  stages.push_back(b.map_rows(
      {stages[2]}, {3}, [](auto in) { return select(equal(row_max(in[0]), kMasked), 0, formulas::softmax(in[0])); }));
  const Value y = b.matmul(b.cast(stages[3], b.dtype(v)), repeat_heads(b, v, shape[1]), dtype);
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  require(0 <= shown && shown < std::ssize(stages), "qk_matmul_output_mode is {}, but must be from 0 to 3", shown);
  return {join_heads(call, y), k, v, b.cast(stages[shown], dtype)};
}

// Attention with subgraphs that change the scores and the probabilities.
Values flex_attention(const Call& call) {
  Builder& b = call.builder;
  const Values in = call.inputs(3);
  const auto [dtype, shape] = b.type(in[0]);
  require(std::ranges::all_of(in, [&](Value x) { return b.rank(x) == 4; }) && shape[3].is_constant(),
          "needs inputs of 4 axes, and a static head size");
  const DType wide =
      call.has("softmax_precision") ? to_dtype(call.attribute<int64_t>("softmax_precision")) : computed_as(dtype);
  const auto change = [&](Value x, std::string_view name) {
    return call.has(name) ? as_tensors(call.inline_graph(call.attribute<ModelGraph>(name), {x}), "output").at(0) : x;
  };
  const Value products =
      b.matmul(in[0], b.transpose(repeat_heads(b, in[1], shape[1]), {0, 1, 3, 2}), computed_as(dtype));
  const Value scores = b.map(
      {products}, [&](auto x) { return (x[0] * call.real("scale", 1 / std::sqrt(shape[3].value()))).cast(wide); });
  const Value weights = b.map_rows({change(scores, "score_mod")}, {3}, [](auto x) { return formulas::softmax(x[0]); });
  const Value values = b.cast(repeat_heads(b, in[2], shape[1]), wide);
  return {b.cast(b.matmul(change(weights, "prob_mod"), values, wide), dtype)};
}

// A loop over the tokens, whose state is a matrix for each head of values.
Values linear_attention(const Call& call) {
  Builder& b = call.builder;
  const bool has_value_heads = call.integer("v_num_heads", 0) > 0;
  const Value v = split_heads(call, 2, has_value_heads ? "v_num_heads" : "kv_num_heads");
  const Dim heads = b.shape(v)[1];
  const Value k = repeat_heads(b, split_heads(call, 1, "kv_num_heads"), heads);
  const Value q = has_value_heads ? repeat_heads(b, split_heads(call, 0, "q_num_heads"), heads)
                                  : split_heads(call, 0, "q_num_heads");
  const Dims shape{b.shape(k)[0], heads, b.shape(k)[3], b.shape(v)[3]};
  require(shape[2].is_constant(), "needs a static head size");
  const std::string_view rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const double scale = call.real("scale", 0) != 0 ? call.real("scale", 0) : 1 / std::sqrt(shape[2].value());
  const DType kept = b.dtype(call.optional_input(3).value_or(q));
  const auto apply = [&](Value state, Value vector) {
    return b.reduce({state, b.unsqueeze(vector, 3)}, {2}, false, [](auto in) { return row_sum(in[0] * in[1]); });
  };
  const auto step = [&](Value number, std::span<const Value> carried) {
    const auto token = [&](Value x, int64_t axis) { return b.cast(b.gather(x, number, axis), DType::kF32); };
    Value state = carried[0];
    Value value = token(v, 2);
    if (rule.starts_with("gated")) {
      const Value decays = token(call.input(4), 1);
      const Value decay = b.reshape(decays, {shape[0], heads, floor_div(b.shape(decays).back(), heads), 1});
      state = b.map({state, decay}, [](auto in) { return in[0] * exp(in[1]); });
    }
    if (rule.ends_with("delta")) {
      value = b.map({value, apply(state, token(k, 2)), b.unsqueeze(token(call.input(5), 1), 2)},
                    [](auto in) { return in[2] * (in[0] - in[1]); });
    }
    state = b.map({state, b.unsqueeze(token(k, 2), 3), b.unsqueeze(value, 2)},
                  [](auto in) { return in[0] + in[1] * in[2]; });
    const Value read = b.map({apply(repeat_heads(b, state, b.shape(q)[1]), token(q, 2))},
                             [&](auto in) { return (in[0] * scale).cast(b.dtype(q)); });
    LoopStep written{.carried = {state}, .pieces = {b.unsqueeze(read, 0)}};
    if (call.node.outputs.size() > 2) written.pieces.push_back(b.unsqueeze(b.cast(state, kept), 0));
    return written;
  };
  const Value start = call.optional_input(3) ? b.cast(b.conform(call.input(3), shape, "the past state"), DType::kF32)
                                             : b.splat(0.0, DType::kF32, shape);
  const Values results = add_loop(b, {b.shape(k)[2], {}, {start}, step});
  return {join_heads(call, b.move_axis(results[1], 0, 2)), b.cast(results[0], kept), b.move_axis(results.back(), 0, 1)};
}

Values rotary_embedding(const Call& call) {
  Builder& b = call.builder;
  const Value x = split_heads(call, 0, "num_heads");
  const Dims shape = b.shape(x);
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim size = given != 0 ? given : shape[3];
  const Dim half = floor_div(size, 2);
  // One axis tells the two elements of a pair apart.
  const int64_t pair_axis = call.flag("interleaved") ? 4 : 3;
  const auto with_pair_axis = [&](Dims sizes, const Dim& count) {
    sizes.insert(sizes.begin() + pair_axis, count);
    return sizes;
  };
  const Dims pairs_shape = with_pair_axis({shape[0], shape[1], shape[2], half}, 2);
  const auto table = [&](std::size_t input) {
    const auto positions = call.optional_input(3);
    const Value rows = positions ? b.gather(call.input(input), *positions, 0) : call.input(input);
    require(b.rank(rows) == 3, "the cosines and sines must have 3 axes, or 2 with position_ids");
    const Dims sizes = b.shape(rows);
    return b.broadcast_to(b.reshape(b.slice(rows, 2, 0, half), with_pair_axis({sizes[0], 1, sizes[1], half}, 1)),
                          pairs_shape);
  };
  const Value pairs = b.reshape(b.slice(x, 3, 0, size), pairs_shape);
  const Value signs = b.cast(b.sizes({-1, 1}, {DType::kI32, with_pair_axis({1, 1, 1, 1}, 2)}), b.dtype(x));
  const Value turned = b.map({pairs, table(1), b.slice(pairs, pair_axis, 1, 2, -1), signs, table(2)},
                             [](auto in) { return in[0] * in[1] + in[2] * in[3] * in[4]; });
  Values parts{b.reshape(turned, {shape[0], shape[1], shape[2], size})};
  if (size != shape[3]) parts.push_back(b.slice(x, 3, size, shape[3] - size));
  return {join_heads(call, b.concat(parts, 3))};
}

Values triangle(const Call& call) {
  Builder& b = call.builder;
  const Value x = call.input(0);
  const Dims shape = b.shape(x);
  require(b.rank(x) >= 2, "needs at least 2 axes, not {}", b.rank(x));
  const Value shift = call.optional_input(1) ? b.reshape(call.input(1), {}) : b.scalar(0.0, DType::kI64);
  const Value diagonal = b.map({b.positions_along(shape, b.rank(x) - 2), shift}, [](auto in) { return in[0] + in[1]; });
  return {b.map({x, diagonal, b.positions_along(shape, b.rank(x) - 1)}, [&](auto in) {
    return select(call.integer("upper", 1) != 0 ? in[1] <= in[2] : in[2] <= in[1], in[0], 0);
  })};
}

}  // namespace

OpTable attention_ops() {
  return {{"Attention", attention},
          {"LinearAttention", linear_attention},
          {"ai.onnx.preview.FlexAttention", flex_attention},
          {"RotaryEmbedding", rotary_embedding},
          {"Trilu", triangle}};
}

}  // namespace fusible::onnx
