// Finds attention by what it computes: a product whose first operand is the softmax of a function of another product.
#include <array>
#include <ranges>

#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/causal.h"
#include "passes/idioms.h"
#include "passes/node_kinds.h"
#include "passes/product_rules.h"
#include "passes/ranges.h"
#include "passes/region.h"
#include "passes/simplify.h"

namespace fusible {
namespace {

using enum Opcode;

// The maps that give a value, as one program. Its inputs are views with the value's shape.
class Collector {
 public:
  Collector(const Graph& graph, Value value) : graph_(graph), elements_(product(graph.type(value).shape)) {
    program.add_output(collect({value}));
  }

  Program program;
  std::vector<ViewChain> inputs;
  std::vector<Value> maps;

 private:
  // Far more than a softmax and its masks take.
  static constexpr std::size_t kMostMaps = 64;

  int collect(const ViewChain& outer) {
    const ViewChain chain = outer.unwrapped(graph_, is_view);
    const std::optional<View> view = chain.view(graph_);
    const std::pair key(chain.base, view ? view->to_string() + view->offset.to_string() : "");
    if (const auto found = known_.find(key); view && found != known_.end()) return found->second;
    const Node& node = graph_.producer(chain.base);
    if (!view || !belongs(chain, *view)) {
      inputs.push_back(chain);
      return known_[key] = program.input(static_cast<int>(inputs.size()) - 1, graph_.type(chain.base).dtype);
    }
    maps.push_back(chain.base);
    std::vector<int> arguments;
    for (const Value input : node.inputs) arguments.push_back(collect({input, chain.views}));
    return known_[key] = program.inline_call(node.op.as<ops::Map>()->program, arguments)[chain.base.index];
  }

  // What is the same for all queries or all keys is small, and is computed once before.
  bool belongs(const ViewChain& chain, const View& view) const {
    const auto* map = graph_.producer(chain.base).op.as<ops::Map>();
    if (map == nullptr || maps.size() >= kMostMaps) return false;
    if (map->program.reduces_rows()) return chain.keeps_rows(graph_);
    const Dims& shape = graph_.type(chain.base).shape;
    return product(shape) == elements_ ||
           (single_stride(view.axes.back()) != 0 && single_stride(view.axes.end()[-2]) != 0);
  }

  const Graph& graph_;
  Dim elements_;
  std::map<std::pair<Value, std::string>, int> known_;
};

struct Softmax {
  Program score;
  bool zeroes_masked_rows = false;
};

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// The score of any(score != -infinity), as PyTorch's decomposition of attention asks it.
std::optional<Term> match_any_visible(Term term) {
  if (!term.is(kLess) || term[0].constant() != 0 || !term[1].is(kRowMax) || !term[1][0].is(kCast)) return std::nullopt;
  const Term visible = term[1][0][0];
  const bool negates = visible.is(kXor) && visible.dtype() == DType::kBool && visible[1].constant() == 1;
  if (!negates || !visible[0].is(kEqual) || visible[0][1].constant() != kMasked) return std::nullopt;
  return visible[0][0];
}

std::optional<Softmax> match_probabilities(const Program& collected, bool keeps_roundings) {
  const Program program = simplify(collected, {.keeps_roundings = keeps_roundings, .merges_scales = true});
  Term result(program, program.outputs()[0]);
  if (result.is(kCast) && is_half(result.dtype())) result = result[0];
  std::optional<Term> score = match_softmax(result);
  const bool is_guarded = result.is(kSelect);
  if (is_guarded && result[2].constant() == 0 && match_any_visible(result[0]) == match_softmax(result[1]))
    score = match_softmax(result[1]);
  if (is_guarded && result[0].is(kEqual)) {
    const Term left = result[0][0];
    const Term right = result[0][1];
    // select(p == p, p, 0), or select(row_max(score) == -infinity, 0, p).
    if (left == result[1] && right == result[1] && result[2].constant() == 0) score = match_softmax(result[1]);
    if (left.is(kRowMax) && right.constant() == kMasked && result[1].constant() == 0 &&
        match_softmax(result[2]) == left[0]) {
      score = left[0];
    }
  }
  if (!score || score->dtype() != DType::kF32) return std::nullopt;
  Program with_score = program;
  with_score.add_output(score->number());
  Softmax softmax{with_score.keep_outputs(std::array{1}), is_guarded};
  return softmax.score.reduces_rows() ? std::nullopt : std::optional(std::move(softmax));
}

Dims with_matrix(Dims shape, const Dim& rows, const Dim& columns) {
  shape.end()[-2] = rows;
  shape.back() = columns;
  return shape;
}

Value swap_last_axes(Rewriter& rw, Value x) {
  std::vector<int64_t> order = first_integers(rw.type(x).rank());
  std::swap(order.end()[-2], order.back());
  return rw.add(ops::Transpose{order}, {x});
}

// A product's second operand, with a matrix for each one of the first.
Value second_operand(Rewriter& rw, Value product) {
  const Value b = rw.input(product, 1);
  const Dims matrix = rw.type(b).shape;
  const Dims shape = rw.type(product).shape;
  if (matrix.size() != 2) return b;
  const Value one = rw.add(ops::Reshape{with_matrix(Dims(shape.size(), 1), matrix[0], matrix[1])}, {b});
  return rw.add(ops::Expand{with_matrix(shape, matrix[0], matrix[1])}, {one});
}

// The q[..., Q, D] and k[..., K, D] whose product this is.
std::optional<std::array<Value, 2>> find_operands(Rewriter& rw, const ViewChain& scores) {
  if (rw.op<ops::MatMul>(scores.base) == nullptr || rw.type(scores.base).rank() < 2) return std::nullopt;
  std::array operands{rw.input(scores.base), swap_last_axes(rw, second_operand(rw, scores.base))};
  for (const Op& view : scores.views | std::views::reverse) {
    const auto count = [&](int side) { return rw.type(operands[side]).shape.end()[-2]; };
    const Dim depth = rw.type(operands[0]).shape.back();
    if (const auto* reshape = view.as<ops::Reshape>()) {
      const Dims& shape = reshape->shape;
      if (shape.size() < 2 || shape != with_matrix(shape, count(0), count(1))) return std::nullopt;
      for (int side = 0; side < 2; ++side)
        operands[side] = rw.add(ops::Reshape{with_matrix(shape, count(side), depth)}, {operands[side]});
    } else if (const auto* transpose = view.as<ops::Transpose>()) {
      std::vector<int64_t> order = transpose->perm;
      if (order.end()[-2] > order.back()) std::swap(operands[0], operands[1]);
      std::sort(order.end() - 2, order.end());
      if (order.end()[-2] != std::ssize(order) - 2) return std::nullopt;
      for (Value& operand : operands) operand = rw.add(ops::Transpose{order}, {operand});
    } else if (const auto* expand = view.as<ops::Expand>()) {
      for (int side = 0; side < 2; ++side) {
        operands[side] =
            rw.add(ops::Expand{with_matrix(expand->shape, expand->shape.end()[side - 2], depth)}, {operands[side]});
      }
    } else {
      return std::nullopt;
    }
  }
  return operands;
}

bool is_head_size(const Dim& size) {
  return size.is_constant() && size.value() > 0 && size.value() <= anchor::Attention::kLargestHead;
}

// Gives them one type: their 16-bit one if they all came from it, or else float32.
void unify_types(Rewriter& rw, std::vector<Value>& operands) {
  std::vector<Value> narrow;
  for (const Value operand : operands) narrow.push_back(without_widening(rw, operand));
  const auto agree = [&](const std::vector<Value>& values) {
    return std::ranges::all_of(values, [&](Value x) { return rw.type(x).dtype == rw.type(values[0]).dtype; });
  };
  if (agree(narrow)) operands = narrow;
  if (agree(operands)) return;
  for (Value& operand : operands) {
    Program widen;
    widen.add_output(widen.cast(widen.input(0, rw.type(operand).dtype), DType::kF32));
    operand = rw.add(ops::Map{widen}, {operand});
  }
}

// Whether a score can be -infinity, as it also is when finite fills overflow.
bool can_mask(const Program& score) {
  constexpr double kLargestSum = 1e20;
  const auto rounds = [](const Instruction& step) { return step.opcode == kCast && is_half(step.dtype); };
  return std::ranges::any_of(score.instructions(), rounds) ||
         bound_program(score, std::array{Interval{-kLargestSum, kLargestSum}})[0].low <
             std::numeric_limits<float>::lowest();
}

// `sum` is the score's input that is the product of `operands`.
Value add_attention(Rewriter& rw, Value root, const Collector& found, Softmax softmax, int sum,
                    std::array<Value, 2> operands) {
  ops::Attention op{.result = rw.type(root).dtype};
  if (const auto offset =
          remove_causal_mask(rw.graph(), softmax.score, found.inputs, sum, rw.type(rw.input(root)).shape))
    op.causal = {*offset};
  double scale = 1;
  std::vector inputs{without_scale(rw, operands[0], scale), without_scale(rw, operands[1], scale),
                     second_operand(rw, root)};
  unify_types(rw, inputs);

  std::vector<int> arguments(found.inputs.size());
  for (const Instruction& instruction : softmax.score.instructions()) {
    if (instruction.opcode != kInput) continue;
    int& argument = arguments[instruction.input_index()];
    if (instruction.input_index() == sum) {
      const int scaled =
          op.score.apply(kMultiply, {op.score.input(0, DType::kF32), op.score.constant(scale, DType::kF32)});
      argument = op.score.cast(scaled, instruction.dtype);
    } else {
      const ViewChain& input = found.inputs[instruction.input_index()];
      argument = op.score.input(static_cast<int>(inputs.size()) - 2, instruction.dtype);
      inputs.push_back(input.apply(rw, input.base));
    }
  }
  op.score.add_output(op.score.inline_call(softmax.score, arguments)[0]);
  op.score =
      simplify(op.score, {.keeps_roundings = rw.keeps_roundings() && !is_half(op.result), .merges_scales = true});
  // A guard means nothing where no row can be masked.
  op.zeroes_masked_rows =
      softmax.zeroes_masked_rows && (can_mask(op.score) || (!op.causal.empty() && !op.causal[0].never_negative()));

  rw.absorb(found.inputs[sum].base);
  for (const Value map : found.maps | std::views::reverse) rw.absorb(map);
  return rw.add(std::move(op), inputs);
}

// The probabilities are rounded to the operands' type, or not at all, and the score's constant factors are merged.
std::optional<Value> find_attention(Rewriter& rw, Value root) {
  if (rw.op<ops::MatMul>(root) == nullptr || rw.type(root).rank() < 2 || !is_head_size(rw.type(root).shape.back()))
    return std::nullopt;
  const Value probabilities = rw.input(root);
  const bool keeps_roundings = rw.keeps_roundings() && !is_half(rw.type(probabilities).dtype);
  if (!match_probabilities(Collector(rw.graph(), probabilities).program, keeps_roundings)) return std::nullopt;
  // Exporters expand a padding mask to queries x keys before they compute with it.
  const Value lean = rw.add(ops::Expand{rw.type(probabilities).shape}, {without_repeats(rw, probabilities)});
  const Collector found(rw.graph(), lean);
  const auto softmax = match_probabilities(found.program, keeps_roundings);
  for (int sum = 0; softmax && sum < std::ssize(found.inputs); ++sum) {
    const auto operands = find_operands(rw, found.inputs[sum]);
    if (operands && is_head_size(rw.type(operands->front()).shape.back()))
      return add_attention(rw, root, found, *softmax, sum, *operands);
  }
  return std::nullopt;
}

// matmul(select(c, 0, softmax), v) -> select(c, 0, matmul(softmax, v)), where c is the same along each row. ONNX's own
// spelling of Attention guards a row by its mask this way. A guarded row stays 0 even if a value is not finite.
std::optional<Value> guard_after_product(Rewriter& rw, Value root) {
  if (rw.op<ops::MatMul>(root) == nullptr || rw.type(rw.input(root)).dtype != rw.type(root).dtype) return std::nullopt;
  Node guard = rw.graph().producer(rw.input(root));
  const auto* map = guard.op.as<ops::Map>();
  if (map == nullptr || guard.inputs.size() != 2 || guard.types.size() != 1) return std::nullopt;
  const auto uncast = [](Term term) { return term.is(kCast) && is_float(term[0].dtype()) ? term[0] : term; };
  const Term choice = uncast({map->program, map->program.outputs()[0]});
  if (!choice.is(kSelect) || !choice[0].is(kInput) || choice[1].constant() != 0 || !uncast(choice[2]).is(kInput))
    return std::nullopt;
  Value& condition = guard.inputs[choice[0].get().input_index()];
  Value& probabilities = guard.inputs[uncast(choice[2]).get().input_index()];
  if (rw.type(probabilities).dtype != rw.type(root).dtype ||
      !match_probabilities(Collector(rw.graph(), probabilities).program, /*keeps_roundings=*/false)) {
    return std::nullopt;
  }
  const Value column = without_repeats(rw, condition);
  if (rw.type(column).shape.back() != 1) return std::nullopt;
  condition = rw.add(ops::Expand{rw.type(root).shape}, {column});
  probabilities = rw.add(*rw.op<ops::MatMul>(root), {probabilities, rw.input(root, 1)});
  return rw.add(guard.op, guard.inputs);
}

constexpr std::array kRules{Rule{"is part of an attention", find_attention},
                            Rule{"its guard for masked rows runs after it", guard_after_product}};

}  // namespace

std::span<const Rule> attention_rules() { return kRules; }

std::optional<std::string> explain_missed_attention(const Graph& graph, const Node& product) {
  const auto* map = graph.producer(ViewChain{product.inputs[0]}.unwrapped(graph, is_view).base).op.as<ops::Map>();
  bool follows_softmax = false;
  for (int i = 0; map != nullptr && i < std::ssize(map->program.instructions()); ++i) {
    follows_softmax = follows_softmax || match_softmax({map->program, i});
  }
  if (!follows_softmax) return std::nullopt;
  if (std::ranges::any_of(map->program.instructions(), is_code, &Instruction::dtype)) {
    return "not fused into attention: the model quantizes the probabilities, which only the precision fast leaves out";
  }
  return fmt::format(
      "not fused into attention, which needs static head sizes of at most {}, a softmax along the keys of a "
      "product, and nothing but a guard for masked rows after it",
      anchor::Attention::kLargestHead);
}

}  // namespace fusible
