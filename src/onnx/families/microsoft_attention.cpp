// ONNX Runtime's attention ops. Each becomes ONNX's own Attention, with a mask.
#include <cmath>

#include "onnx/call.h"
#include "onnx/families/heads.h"
#include "ops/indexing.h"

namespace fusible::onnx {
namespace {

Value add(Builder& b, Value x, std::optional<Value> other) {
  return other ? b.map({x, *other}, [](auto in) { return in[0] + in[1].cast(in[0].dtype()); }) : x;
}

Attributes attributes_of(const Call& call, bool is_causal) {
  Attributes attributes{{"is_causal", Shape{is_causal ? 1 : 0}}, {"softcap", std::vector{call.real("softcap", 0)}}};
  if (call.real("scale", 0) != 0) attributes["scale"] = std::vector{call.real("scale", 0)};
  return attributes;
}

// Which keys are seen, [batch, 1, 1 or queries, keys]: from lengths, from ends and then starts, or from ones.
Value read_mask(Builder& b, Value mask, const Dim& batch, const Dim& keys) {
  const Dims shape = b.shape(mask);
  require(!shape.empty() && shape.size() <= 3, "a mask of the shape {} is not supported", to_string(shape));
  if (shape.size() > 1) {
    return b.reshape(b.map({mask}, [](auto in) { return in[0] > 0; }),
                     {shape[0], 1, shape.size() == 3 ? shape[1] : 1, shape.back()});
  }
  const Values limits =
      b.split(b.reshape(b.cast(mask, DType::kI64), {shape[0], 1, 1, 1}), 0, Dims(shape[0] == batch * 2 ? 2 : 1, batch));
  return b.map({b.positions_along({keys}, 0), limits[0], limits.size() > 1 ? limits[1] : b.size(0)},
               [](auto in) { return (in[0] < in[1]) & (in[0] >= in[2]); });
}

// Takes queries, keys and values by head. Returns the result, and all keys and values.
Values attend(const Call& call, const Values& qkv, const Values& past, std::optional<Value> mask,
              std::optional<Value> bias) {
  Builder& b = call.builder;
  const auto [dtype, shape] = b.type(qkv[0]);
  if (mask) {
    const Dim keys = b.shape(qkv[1])[2] + (past.empty() ? 0 : b.shape(past[0])[2]);
    const Value penalty =
        b.map({read_mask(b, *mask, shape[0], keys), b.scalar(call.real("mask_filter_value", -10000), DType::kF32)},
              [](auto in) { return select(in[0], 0, in[1]); });
    bias = add(b, penalty, bias);
  }
  std::vector<std::optional<Value>> inputs{qkv[0], qkv[1], qkv[2], bias};
  inputs.insert(inputs.end(), past.begin(), past.end());
  Values results = call.apply("Attention", inputs, attributes_of(call, call.flag("unidirectional")));
  return {join_heads(b, results[0]), results[1], results[2]};
}

// From the projections of all three, side by side.
Values attend_projected(const Call& call, Value projected, std::optional<Value> mask, std::optional<Value> cache,
                        std::optional<Value> bias) {
  Builder& b = call.builder;
  require(!call.flag("do_rotary") && !call.flag("past_present_share_buffer"),
          "do_rotary and past_present_share_buffer are not supported");
  const Dims sizes = call.has("qkv_hidden_sizes") ? to_dims(call.list<int64_t>("qkv_hidden_sizes"))
                                                  : Dims(3, floor_div(b.shape(projected).back(), 3));
  require(sizes.size() == 3 && b.rank(projected) == 3, "needs an input of 3 axes, and 3 hidden sizes");
  Values qkv = b.split(projected, 2, sizes);
  for (Value& x : qkv) x = split_heads(b, x, call.attribute<int64_t>("num_heads"));
  require(!cache || b.rank(*cache) == 5, "the past must have 5 axes");
  Values past = cache ? b.split(*cache, 0, {1, 1}) : Values{};
  for (Value& x : past) x = b.squeeze(x, 0);
  const Values results = attend(call, qkv, past, mask, bias);
  if (call.node.outputs.size() < 2) return {results[0]};
  return {results[0], b.concat({b.unsqueeze(results[1], 0), b.unsqueeze(results[2], 0)}, 0)};
}

Values packed_attention(const Call& call) {
  Builder& b = call.builder;
  const Value projected =
      add(b, b.matmul(call.input(0), call.input(1), b.dtype(call.input(0))), call.optional_input(2));
  return attend_projected(call, projected, call.optional_input(3), call.optional_input(4), call.optional_input(5));
}

Values quantized_attention(const Call& call) {
  const Value projected = call.apply("com.microsoft.MatMulIntegerToFloat",
                                     {call.input(0), call.input(1), call.input(3), call.input(4),
                                      call.optional_input(6), call.optional_input(7), call.input(2)})[0];
  return attend_projected(call, projected, call.optional_input(5), call.optional_input(8), std::nullopt);
}

Values multi_head_attention(const Call& call) {
  Builder& b = call.builder;
  require(!call.optional_input(8) && !call.optional_input(9), "a shared buffer for the past is not supported");
  const int64_t heads = call.attribute<int64_t>("num_heads");
  Values qkv;
  // Tensors of 5 axes hold two or three, and those of 4 are split into heads already.
  for (std::size_t i = 0; qkv.size() < 3; ++i) {
    const Value x = call.input(i);
    if (b.rank(x) != 5) {
      qkv.push_back(b.rank(x) == 4 ? x : split_heads(b, x, heads));
      continue;
    }
    for (const Value part : b.split(x, 3, Dims(3 - i, 1))) qkv.push_back(b.move_axis(b.squeeze(part, 3), 2, 1));
  }
  if (const auto bias = call.optional_input(3)) {
    const auto size = [&](int i) { return b.shape(qkv[i])[3] * heads; };
    const Values parts = b.split(*bias, 0, {size(0), size(1), size(2)});
    const bool has_projected_keys = call.optional_input(1) && b.rank(call.input(1)) == 4;
    for (int i = 0; i < (has_projected_keys ? 1 : 3); ++i)
      qkv[i] = add(b, qkv[i], b.reshape(parts[i], {heads, 1, b.shape(qkv[i])[3]}));
  }
  const Values past = call.optional_input(6) ? Values{call.input(6), call.input(7)} : Values{};
  return attend(call, qkv, past, call.optional_input(4), call.optional_input(5));
}

Value rotate(const Call& call, Value x, Value positions, std::size_t first_table, std::string_view interleaves) {
  Builder& b = call.builder;
  const Dim half = b.shape(call.input(first_table)).empty() ? 0 : b.shape(call.input(first_table)).back();
  require(half.is_constant() && half != 0, "the tables of cosines and sines must have a static width");
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  return call.apply("RotaryEmbedding", {x, call.input(first_table), call.input(first_table + 1), positions},
                    {{"interleaved", Shape{call.integer(interleaves, 0)}},
                     {"rotary_embedding_dim", Shape{given != 0 ? given : 2 * half.value()}}})[0];
}

// One position alone is that of the first token.
Value count_from(Builder& b, Value first, const Dim& tokens) {
  return add(b, b.unsqueeze(b.positions_along({tokens}, 0), 0), first);
}

Values rotary_embedding(const Call& call) {
  Builder& b = call.builder;
  require(!call.flag("is_packed_batching") && b.rank(call.input(2)) == 2,
          "needs tables of 2 axes, and a batch that is not packed");
  Value x = call.input(0);
  const bool is_split = b.rank(x) == 4;
  const bool is_partial = call.integer("rotary_embedding_dim", 0) != 0;
  if (!is_split)
    x = split_heads(b, x,
                    is_partial ? call.integer("num_heads", 0)
                               : floor_div(b.shape(x).empty() ? 0 : b.shape(x).back(), b.shape(call.input(2))[1] * 2));
  const Value positions = b.rank(call.input(1)) == 2 ? call.input(1) : count_from(b, call.input(1), b.shape(x)[2]);
  const Value y = rotate(call, x, positions, 2, "interleaved");
  return {is_split ? y : join_heads(b, y)};
}

// Each sequence's new tokens follow its own past ones, and zeros fill the rest.
Value extend_cache(Builder& b, std::optional<Value> past, Value tokens, Value starts, const Dim& total) {
  const Dims shape = b.shape(tokens);
  const Dim held = past ? b.shape(*past)[2] : 0;
  const Value all =
      past ? b.concat({b.conform(*past, {shape[0], shape[1], held, shape[3]}, "the past"), tokens}, 2) : tokens;
  const Dims places{shape[0], shape[1], max(total, held)};
  const Values terms{b.positions_along(places, 2), b.unsqueeze(starts, 1), b.size(held), b.size(shape[2])};
  const Value is_used = b.map(terms, [](auto in) { return in[0] < in[1] + in[3]; });
  const Value sources =
      b.map(terms, [](auto in) { return select(in[0] < in[1], in[0], in[2] + min(in[0] - in[1], in[3] - 1)); });
  const Value rows =
      add_gather_points(b, all, Values{b.positions_along(places, 0), b.positions_along(places, 1), sources});
  return b.map({b.unsqueeze(is_used, 3), rows}, [](auto in) { return select(in[0], in[1], 0); });
}

Values group_query_attention(const Call& call) {
  Builder& b = call.builder;
  for (std::size_t i = 11; i < call.node.inputs.size(); ++i)
    require(!call.optional_input(i), "input {} is not supported", i);
  require(call.integer("smooth_softmax", 0) <= 0, "smooth_softmax is not supported");
  const int64_t heads = call.attribute<int64_t>("num_heads");
  const int64_t shared = call.attribute<int64_t>("kv_num_heads");
  Values qkv = call.optional_input(1)
                   ? Values{split_heads(b, call.input(0), heads), split_heads(b, call.input(1), shared),
                            split_heads(b, call.input(2), shared)}
                   : b.split(split_heads(b, call.input(0), heads + 2 * shared), 1, {heads, shared, shared});
  const Dims shape = b.shape(qkv[0]);
  const Dim total = call.size_number(6, "total_sequence_length");
  // A first prompt starts at 0, and may be padded at its end.
  const Value lasts = b.reshape(b.cast(call.input(5), DType::kI64), {shape[0], 1});
  const Value starts = b.map({lasts, b.size(shape[2]), b.size(total)},
                             [](auto in) { return select(equal(in[1], in[2]), 0, in[0] + 1 - in[1]); });
  const Value positions = count_from(b, starts, shape[2]);
  for (int i = 0; call.flag("do_rotary") && i < 2; ++i)
    qkv[i] = rotate(call, qkv[i], call.optional_input(9).value_or(positions), 7, "rotary_interleaved");
  for (int i = 1; i < 3; ++i) qkv[i] = extend_cache(b, call.optional_input(2 + i), qkv[i], starts, total);

  const int64_t window = call.integer("local_window_size", -1);
  Value mask = b.map({b.reshape(positions, {shape[0], 1, shape[2], 1}), b.positions_along({total}, 0), b.size(window)},
                     [&](auto in) { return window > 0 ? (in[1] <= in[0]) & (in[1] > in[0] - in[2]) : in[1] <= in[0]; });
  if (const auto bias = call.optional_input(10)) {
    mask = b.map({mask, *bias}, [](auto in) { return select(in[0], in[1], -std::numeric_limits<double>::infinity()); });
  }
  const Value y = call.apply("Attention", {qkv[0], b.slice(qkv[1], 2, 0, total), b.slice(qkv[2], 2, 0, total), mask},
                             attributes_of(call, false))[0];
  return {join_heads(b, y), qkv[1], qkv[2]};
}

}  // namespace

OpTable microsoft_attention_ops() {
  return {
      {"com.microsoft.Attention", packed_attention},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace fusible::onnx
