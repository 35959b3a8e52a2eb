#include "kernels/models.h"

#include <cmath>

#include "ops/attention.h"
#include "ops/convolution.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/map.h"

namespace fusible {

void ModelTest::build(const ModelSpec& spec) {
  graph_.symbols = {"first", "second"};
  std::visit([&](const auto& shape) { add(shape); }, spec.shape);
}

Sizes ModelTest::sizes() const {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : inputs_) shapes.push_back(tensor.shape);
  return solve_sizes(graph_, shapes);
}

void ModelTest::add(const LayerSpec& spec) {
  const Dim batch = Dim::symbol(0);
  const int64_t gates = spec.kind == CellKind::kLstm ? 4 : spec.kind == CellKind::kGru ? 3 : 1;
  const auto weights = [&](const Shape& shape) {
    return constant(random(spec.dtype, shape, 1 / std::sqrt(static_cast<double>(spec.hidden))));
  };
  const auto state = [&] {
    return input(random(spec.dtype, {spec.directions, spec.batch, spec.hidden}, 3),
                 {spec.directions, batch, spec.hidden});
  };
  const Activation gate = [](Expr x) { return sigmoid(x); };
  const Activation squash = spec.uses_relu ? Activation(formulas::relu) : [](Expr x) { return tanh(x); };

  RecurrentLayer layer{.kind = spec.kind, .hidden_size = spec.hidden, .resets_after_product = !spec.resets_before};
  for (int64_t i = 0; i < spec.directions; ++i) {
    layer.directions.push_back({i == 1, {gates == 1 ? squash : gate, squash, squash}});
  }
  const Value x =
      input(random(spec.dtype, {spec.batch, spec.steps, spec.features}), {batch, Dim::symbol(1), spec.features});
  layer.input = b_->transpose(x, {1, 0, 2});
  layer.input_weights = weights({spec.directions, gates * spec.hidden, spec.features});
  layer.recurrent_weights = weights({spec.directions, gates * spec.hidden, spec.hidden});
  layer.biases = weights({spec.directions, 2 * gates * spec.hidden});
  if (spec.has_peepholes) layer.peepholes = weights({spec.directions, 3 * spec.hidden});
  if (spec.has_states) layer.initial_state = state();
  if (spec.has_states && spec.kind == CellKind::kLstm) layer.initial_cell = state();
  if (spec.has_lengths) {
    std::vector<Scalar> lengths;
    for (int64_t i = 0; i < spec.batch; ++i) lengths.emplace_back((spec.steps + 7 * i) % (spec.steps + 1));
    layer.lengths = input(cpu::tensor_of(DType::kI32, {spec.batch}, lengths), {batch});
  }
  const std::vector<Value> results = add_recurrent_layer(*b_, layer);
  output(b_->transpose(results[0], {1, 0, 2, 3}));
  for (const Value final_state : std::span(results).subspan(1)) output(final_state);
}

void ModelTest::add(const ProductSpec& spec) {
  const Dim rows = Dim::symbol(0);
  Value a = input(random(spec.dtype, {spec.batch, spec.m, spec.k}), {spec.batch, rows, spec.k});
  if (spec.inner > 0) {
    a = b_->matmul(a, constant(random(spec.dtype, {spec.k, spec.inner}, 0.1)), spec.dtype);
    a = b_->map({a, constant(random(spec.dtype, {spec.inner}))}, [](auto in) { return tanh(in[0] + in[1]); });
  }
  const int64_t depth = spec.inner > 0 ? spec.inner : spec.k;
  const Value b = spec.batch > 1 ? input(random(spec.dtype, {spec.batch, depth, spec.n}))
                                 : constant(random(spec.dtype, {depth, spec.n}));
  const Value sums = b_->matmul(a, b, spec.dtype);
  if (!spec.has_epilogue) return output(sums);
  if (spec.is_floored) return output(b_->map({sums}, [](auto in) { return Expr::apply(Opcode::kFloor, {in[0]}); }));
  if (spec.is_gated) {
    const Value biased = b_->map({sums, constant(random(spec.dtype, {spec.n}))}, [](auto in) { return in[0] + in[1]; });
    return output(
        b_->map(b_->split(biased, 2, {spec.n / 2, spec.n / 2}), [](auto in) { return sigmoid(in[0]) * in[1]; }));
  }
  const Value residual = input(random(spec.dtype, {spec.batch, spec.m, spec.n}), {spec.batch, rows, spec.n});
  const Value result = b_->map({sums, constant(random(spec.dtype, {spec.n})), residual},
                               [](auto in) { return formulas::relu(in[0] + in[1]) + in[2]; });
  if (!spec.has_norm) return output(result);
  output(b_->map_rows({result, constant(random(spec.dtype, {spec.n}))}, {2}, [&](auto in) {
    const Expr centred = in[0].widen() - row_mean(in[0].widen());
    return (centred / sqrt(row_mean(centred * centred) + 1e-5) * in[1].widen()).cast(spec.dtype);
  }));
}

void ModelTest::add(const HeadsSpec& spec) {
  constexpr int64_t kDepth = 300;
  const Dim rows = Dim::symbol(0);
  const int64_t width = spec.heads * spec.size;
  const Value x = input(random(spec.dtype, {spec.rows, kDepth}), {rows, kDepth});
  const Value angles = input(random(spec.dtype, {spec.rows, 1, spec.size}), {rows, 1, spec.size});
  const Value sums = b_->matmul(x, constant(random(spec.dtype, {kDepth, 3 * width}, 0.1)), spec.dtype);
  const Value biased =
      b_->map({sums, constant(random(spec.dtype, {3 * width}))}, [](auto in) { return in[0] + in[1]; });
  const std::vector<Value> parts = b_->split(biased, 1, {width, width, width});
  for (const Value part : std::span(parts).first(2)) {
    Value heads = b_->reshape(part, {rows, spec.heads, spec.size});
    if (spec.has_peaks)
      output(b_->reduce({heads}, {2}, false, [&](auto in) { return row_max(in[0].widen()).cast(spec.dtype); }));
    if (spec.has_norm) {
      heads = b_->map_rows({heads, constant(random(spec.dtype, {spec.size}))}, {2}, [&](auto in) {
        const Expr wide = in[0].widen();
        return (wide / sqrt(row_mean(wide * wide) + 1e-5) * in[1].widen()).cast(spec.dtype);
      });
    }
    if (spec.distance > 0) {
      const Value runs = b_->reshape(heads, {rows, spec.heads, spec.size / 2 / spec.distance, 2, spec.distance});
      const Value partners = b_->reshape(b_->slice(runs, 3, 1, 2, -1), b_->shape(heads));
      heads = b_->map({heads, partners, angles}, [](auto in) { return in[0] + in[1] * in[2]; });
    }
    output(b_->transpose(heads, {1, 0, 2}));
  }
  output(b_->matmul(parts[2], constant(random(spec.dtype, {width, 24})), spec.dtype));
}

void ModelTest::add(const GatherSpec& spec) {
  std::vector<Scalar> indices;
  for (int64_t i = 0; i < 37; ++i) indices.emplace_back(i * i % (2 * spec.rows) - spec.rows);
  const Value rows = b_->gather(constant(random(DType::kF32, {spec.rows, spec.width})),
                                input(cpu::tensor_of(DType::kI64, {37}, indices), {Dim::symbol(0)}), 0);
  output(b_->map({rows}, [](auto in) { return formulas::gelu(in[0]); }));
}

void ModelTest::add(const RowsSpec& spec) {
  const Shape shape = spec.across ? Shape{spec.columns, spec.rows} : Shape{spec.rows, spec.columns};
  const Shape axes{spec.across ? 0 : 1};
  const auto tensor = [&] { return input(random(spec.dtype, shape), {Dim::symbol(0), shape[1]}); };
  const Value x = tensor();
  output(b_->map_rows({x, tensor()}, axes, [&](auto in) {
    const Expr sum = in[0].widen() + in[1].widen();
    const Expr centred = sum - row_mean(sum);
    const Expr normed = centred / sqrt(row_mean(centred * centred) + 1e-5);
    const Expr weight = exp(normed - row_max(normed));
    return (weight / row_sum(weight) * 100).cast(spec.dtype);
  }));
  output(b_->reduce({x}, axes, false, [&](auto in) { return row_max(in[0].widen()).cast(spec.dtype); }));
}

void ModelTest::add(const AttentionSpec& spec) {
  constexpr int64_t kBatch = 3, kHeads = 4;
  const Dim queries = Dim::symbol(0);
  const Dim keys = Dim::symbol(1);
  const auto heads = [&](int64_t tokens, const Dim& dynamic, int64_t count, int64_t size) {
    const Value packed = input(random(spec.dtype, {kBatch, tokens, count, 1, size}), {kBatch, dynamic, count, 1, size});
    const Value repeated = b_->broadcast_to(packed, {kBatch, dynamic, count, kHeads / count, size});
    return b_->transpose(b_->reshape(repeated, {kBatch, dynamic, kHeads, size}), {0, 2, 1, 3});
  };
  std::vector inputs{heads(spec.queries, queries, kHeads, spec.depth), heads(spec.keys, keys, kHeads / 2, spec.depth),
                     heads(spec.keys, keys, kHeads / 2, spec.values)};
  Program program;
  Expr score = Expr(program, program.input(0, DType::kF32)) * (spec.gain / std::sqrt(static_cast<double>(spec.depth)));
  if (spec.has_mask) {
    std::vector<Scalar> seen;
    for (int64_t i = 0; i < kBatch * spec.keys; ++i) seen.emplace_back(int64_t{i >= spec.keys && i % 7 != 0 ? 1 : 0});
    const Value mask = input(cpu::tensor_of(DType::kBool, {kBatch, 1, 1, spec.keys}, seen), {kBatch, 1, 1, keys});
    inputs.push_back(b_->broadcast_to(mask, {kBatch, kHeads, queries, keys}));
    score = select(Expr(program, program.input(1, DType::kBool)), score, -std::numeric_limits<double>::infinity());
  }
  const ops::Attention attention{Expr::finish({&score, 1}), spec.is_causal ? Dims{keys - queries} : Dims{}, true,
                                 spec.dtype};
  output(b_->transpose(b_->add(attention, inputs), {0, 2, 1, 3}));
}

void ModelTest::add(const ImageSpec& spec) {
  const Value x = input(random(spec.dtype, {2, spec.channels, spec.side, spec.side}),
                        {Dim::symbol(0), spec.channels, Dim::symbol(1), spec.side});
  const Value weights = constant(random(spec.dtype, {spec.filters, spec.channels / spec.groups, 3, 3}));
  const Sliding sliding{{2, 1}, {1, 1}, {1, 1}, {1, 0}};
  const Value y =
      add_convolution(*b_, x, {weights, constant(random(spec.dtype, {spec.filters})), sliding, spec.groups});
  output(add_max_pool(*b_, y, {{2, 2}, sliding}));
}

void ModelTest::add(const WindowsSpec& spec) {
  const std::size_t axes = spec.places.size();
  Shape shape = spec.places;
  shape.insert(shape.begin(), spec.batch);
  shape.push_back(spec.channels);
  Dims declared = to_dims(shape);
  declared[0] = Dim::symbol(0);
  declared[1] = Dim::symbol(1);
  const Value x = b_->move_axis(input(random(spec.dtype, shape), declared), std::ssize(shape) - 1, 1);
  Shape filters(axes + 2, spec.taps);
  filters[0] = spec.filters;
  filters[1] = spec.channels;
  const Sliding sliding{Shape(axes, spec.stride), Shape(axes, spec.dilation), Dims(axes, spec.pad),
                        Dims(axes, spec.pad - spec.lopsided)};
  const Value y = add_convolution(
      *b_, x, {constant(random(spec.dtype, filters, 0.1)), constant(random(spec.dtype, {spec.filters})), sliding, 1});
  output(b_->move_axis(y, 1, std::ssize(shape) - 1));
}

void ModelTest::add(const OrderedSpec& spec) {
  std::vector<Scalar> values;
  std::vector<Scalar> positions;
  for (int64_t i = 0; i < spec.rows * spec.columns; ++i) values.emplace_back(i * i % 23 - 11);
  for (int64_t i = 0; i < spec.rows; ++i) positions.emplace_back(i * i % spec.rows);
  const Value x =
      input(cpu::tensor_of(spec.dtype, {spec.rows, spec.columns}, values), {Dim::symbol(0), Dim::symbol(1)});
  const Value rows = input(cpu::tensor_of(DType::kI64, {spec.rows}, positions), {Dim::symbol(0)});
  output(add_accumulation(*b_, x, 1, ops::Combine::kAdd));
  output(b_->add(ops::Sort{floor_div(Dim::symbol(1), 3), true}, {x}));
  output(b_->add(ops::Scatter{ops::Combine::kAdd}, {x, rows, x}));
}

void ModelTest::add(const OpcodesSpec& spec) {
  // Floats stay where every function is finite. Integers include 0 and -1, which are special as divisors.
  const auto operand = [&](int64_t factor) {
    std::vector<Scalar> values;
    for (int64_t i = 0; i < 45; ++i) {
      const int64_t integer = i * factor % 23 - 11;
      values.push_back(is_float(spec.dtype) ? Scalar(3 + 0.25 * static_cast<double>(integer)) : integer);
    }
    return input(cpu::tensor_of(spec.dtype, {45}, values), {Dim::symbol(0)});
  };
  Program program;
  const int a = program.input(0, spec.dtype);
  const int b = program.input(1, spec.dtype);
  program.add_output(program.apply(
      Opcode::kSelect, {program.apply(Opcode::kEqual, {a, b}), program.constant(int64_t{1}, spec.dtype), b}));
  for (int code = static_cast<int>(Opcode::kAdd); code < static_cast<int>(Opcode::kSelect); ++code) {
    std::vector<int> operands{a, b, a};
    operands.resize(arity_of(static_cast<Opcode>(code)));
    try {
      program.add_output(program.apply(static_cast<Opcode>(code), operands));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the type does not have it.
    }
  }
  for (int code = 0; code <= static_cast<int>(DType::kF64); ++code)
    program.add_output(program.cast(a, static_cast<DType>(code)));
  const Value first = b_->add(ops::Map{program}, {operand(5), operand(7)});
  for (int i = 0; i < std::ssize(program.outputs()); ++i) output({first.node, i});
}

std::vector<ModelSpec> with_opcodes(std::vector<ModelSpec> models) {
  for (const DType dtype : {DType::kBool, DType::kU8, DType::kI16, DType::kI32, DType::kU64, DType::kI64, DType::kF16,
                            DType::kF32, DType::kF64}) {
    models.push_back({"opcodes_" + std::string(short_name(dtype)), OpcodesSpec{dtype}});
  }
  return models;
}

}  // namespace fusible
