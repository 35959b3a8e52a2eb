#include "passes/quantization.h"

#include <algorithm>
#include <ranges>

#include "ops/builder.h"
#include "ops/codes.h"
#include "ops/quantization.h"
#include "passes/node_kinds.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

bool is_quantization(const Node& node) {
  return node.op.as<ops::Quantize>() != nullptr || node.op.as<ops::Dequantize>() != nullptr ||
         node.op.as<ops::Unpack>() != nullptr;
}

bool is_plain_float(DType dtype) { return is_float(dtype) && !is_code(dtype); }

// An operand of a product as values that 16 bits hold exactly, times scales that are the same along its depth.
struct Factors {
  /// The layouts over a Dequantize.
  ViewChain chain;
  /// The values are the codes less any zero points, and times these if there are any.
  std::optional<Value> block_scales{};
  std::optional<Value> scales{};
  /// The narrowest type that holds the values. Either 16-bit type does where this is float16.
  DType dtype = DType::kF16;
};

class Lowerer {
 public:
  Lowerer(const Graph& old, RemovalLog& log, const QuantizationOptions& options)
      : old_(old), log_(log), options_(options), is_constant_(find_constant_nodes(old)) {}

  Graph run() && {
    graph_.symbols = old_.symbols;
    graph_.requirements = old_.requirements;
    for (const Node& node : old_.nodes()) {
      if (node.op.as<ops::MatMul>() != nullptr) ++layers_of_[before_quantization(node.inputs[0])];
    }
    for (const Node& node : old_.nodes()) {
      if (!node.sources.empty()) b_.set_source(node.sources[0]);
      results_.push_back(lower(node));
    }
    for (const auto& [name, value] : old_.inputs) graph_.inputs.push_back({name, moved(value)});
    for (const auto& [name, value] : old_.outputs) graph_.outputs.push_back({name, moved(value)});
    return std::move(graph_);
  }

 private:
  Value moved(Value old) const { return {results_[old.node].node, results_[old.node].index + old.index}; }
  template <class T>
  const T* op(Value old) const {
    return old_.producer(old).op.as<T>();
  }
  Value input(Value old, int index = 0) const { return old_.producer(old).inputs[index]; }

  Value lower(const Node& node) {
    if (const auto* quantize = node.op.as<ops::Quantize>()) return lower(*quantize, node);
    if (const auto* dequantize = node.op.as<ops::Dequantize>()) return lower(*dequantize, node);
    if (const auto* unpack = node.op.as<ops::Unpack>()) return lower(*unpack, moved(node.inputs[0]));
    if (const auto sums = node.op.as<ops::MatMul>() != nullptr ? multiply_codes(node) : std::nullopt) return *sums;
    Node copy = node;
    for (Value& value : copy.inputs) value = moved(value);
    return graph_.add(std::move(copy));
  }

  // Layouts and casts among floats, which a product's operand may go through after it is dequantized.
  ViewChain unwrap(Value value) const {
    ViewChain chain = ViewChain{value}.unwrapped(old_, is_view);
    while (is_unary(old_.producer(chain.base), Opcode::kCast) && is_plain_float(old_.type(input(chain.base)).dtype) &&
           is_plain_float(old_.type(chain.base).dtype)) {
      chain = ViewChain{input(chain.base), chain.views}.unwrapped(old_, is_view);
    }
    return chain;
  }

  Value before_quantization(Value value) const {
    value = unwrap(value).base;
    return op<ops::Dequantize>(value) != nullptr && op<ops::Quantize>(input(value)) != nullptr
               ? unwrap(input(input(value))).base
               : value;
  }

  bool is_zero(Value value) const {
    while (is_view(old_.producer(value).op) || is_unary(old_.producer(value), Opcode::kCast) ||
           op<ops::Unpack>(value) != nullptr) {
      value = input(value);
    }
    const auto* constant = op<ops::Constant>(value);
    return constant != nullptr &&
           std::ranges::all_of(std::views::iota(int64_t{0}, constant->value.count()),
                               [&](int64_t i) { return to_double(read_element(constant->value, i)) == 0; });
  }

  bool has_zero_points(const Node& node) const { return node.inputs.size() > 2 && !is_zero(node.inputs[2]); }

  // Runs `formula` on the node's data, its block's element of `scales` if there are any, and its zero point or 0.
  Value map_blocks(const Node& node, int64_t axis, int64_t block, std::optional<Value> scales, auto formula) {
    std::vector inputs{moved(node.inputs[0])};
    if (scales) inputs.push_back(moved(*scales));
    const bool has_zeros = has_zero_points(node);
    if (has_zeros) inputs.push_back(moved(node.inputs[2]));
    const Dims shape = b_.shape(inputs[0]);
    if (block > 1 && !divide_exactly(shape[axis], block)) {
      for (Value& small : std::span(inputs).subspan(1)) small = repeat(small, axis, block, shape[axis]);
    } else if (block > 1) {
      Dims split = shape;
      split[axis] = floor_div(shape[axis], block);
      split.insert(split.begin() + axis + 1, block);
      inputs[0] = b_.reshape(inputs[0], split);
      for (Value& small : std::span(inputs).subspan(1)) small = b_.unsqueeze(small, axis + 1);
    }
    const Value result = b_.map(inputs, [&](auto in) {
      const DType wide = b_.dtype(inputs[0]) == DType::kF64 ? DType::kF64 : DType::kF32;
      return formula(in[0].cast(wide), scales ? in[1].cast(wide) : Expr(1),
                     has_zeros ? std::optional(in.back().cast(wide)) : std::nullopt);
    });
    return b_.reshape(result, shape);
  }

  // Each element along the axis `times` over, up to `size`.
  Value repeat(Value x, int64_t axis, int64_t times, const Dim& size) {
    Dims shape = b_.shape(x);
    shape.insert(shape.begin() + axis + 1, times);
    const Value copies = b_.broadcast_to(b_.unsqueeze(x, axis + 1), shape);
    shape.erase(shape.begin() + axis + 1);
    shape[axis] = shape[axis] * times;
    return b_.slice(b_.reshape(copies, shape), axis, 0, size);
  }

  Value lower(const ops::Quantize& quantize, const Node& node) {
    return map_blocks(
        node, quantize.axis, quantize.block, node.inputs[1], [&](Expr x, Expr scale, std::optional<Expr> zero) {
          Expr quotient = formulas::divide_by_scale(x, scale);
          if (!is_float(quantize.codes)) quotient = round(quotient);
          return formulas::cast_to(zero ? quotient + *zero : quotient, quantize.codes, quantize.saturates);
        });
  }

  Value dequantize(const Node& node, std::optional<Value> scales, DType result) {
    const ops::Dequantize& attributes = *node.op.as<ops::Dequantize>();
    return map_blocks(node, attributes.axis, attributes.block, scales,
                      [&](Expr code, Expr scale, std::optional<Expr> zero) {
                        const Expr steps = zero ? code - *zero : code;
                        return (scales ? steps * scale : steps).cast(result);
                      });
  }

  Value lower(const ops::Dequantize& attributes, const Node& node) {
    const Value codes = node.inputs[0];
    if (options_.frees_probabilities && op<ops::Quantize>(codes) != nullptr && is_softmax(unwrap(input(codes)).base) &&
        attributes.block == 1) {
      return b_.map({moved(input(codes)), moved(input(codes, 1)), moved(node.inputs[1])}, [&](auto in) {
        return (in[0].cast(DType::kF32) * (in[2].cast(DType::kF32) / in[1].cast(DType::kF32))).cast(attributes.result);
      });
    }
    return dequantize(node, node.inputs[1], attributes.result);
  }

  bool is_softmax(Value value) const {
    const auto* map = op<ops::Map>(value);
    return map != nullptr && map->program.reduces_rows() &&
           std::ranges::count(map->program.instructions(), Opcode::kExp, &Instruction::opcode) > 0;
  }

  Value lower(const ops::Unpack& unpack, Value bytes) {
    const Value pairs = b_.map({b_.unsqueeze(bytes, 1), b_.sizes({1, 16}, {DType::kU8, {2}})},
                               [&](auto in) { return formulas::from_bits(in[0] / in[1] & 15, unpack.type.dtype); });
    const Value all = b_.reshape(pairs, {product(b_.shape(pairs))});
    return b_.reshape(b_.slice(all, 0, 0, product(unpack.type.shape)), unpack.type.shape);
  }

  // `depth` is the operand's axis that the product sums over.
  std::optional<Factors> factorise(Value operand, int depth) const {
    Factors factors{unwrap(operand)};
    const auto* attributes = op<ops::Dequantize>(factors.chain.base);
    if (attributes == nullptr) return std::nullopt;
    const Node& node = old_.producer(factors.chain.base);
    const DType codes = old_.type(node.inputs[0]).dtype;
    const Value scales = node.inputs[1];
    if (size_of(codes) > 1 || codes == DType::kE8M0 || (is_float(codes) && has_zero_points(node))) return std::nullopt;
    if (attributes->block == 1) {
      factors.scales = scales;
      if (!has_zero_points(node) && (codes == DType::kI8 || (codes == DType::kE4M3 && options_.has_fp8)))
        factors.dtype = codes;
    } else if (old_.type(scales).dtype == DType::kE8M0) {
      return Factors{.chain = factors.chain, .block_scales = scales, .dtype = DType::kBF16};
    } else if (codes == DType::kE2M1 && is_global_times_e4m3(scales)) {
      factors.block_scales = input(scales);
      factors.scales = input(scales, 1);
    } else {
      return std::nullopt;
    }
    const Dims& shape = old_.type(*factors.scales).shape;
    std::optional<View> view = View::dense(shape).expand(node.types[0].shape);
    for (const Op& layout : factors.chain.views | std::views::reverse) view = view ? apply_view(layout, *view) : view;
    const bool is_steady = product(shape) == 1 || (view && single_stride(view->axes[depth]) == 0);
    return is_steady ? std::optional(factors) : std::nullopt;
  }

  bool is_global_times_e4m3(Value scales) const {
    const auto* inner = op<ops::Dequantize>(scales);
    return inner != nullptr && inner->block == 1 && old_.type(input(scales)).dtype == DType::kE4M3 &&
           product(old_.type(input(scales, 1)).shape) == 1 && !has_zero_points(old_.producer(scales));
  }

  Value through(const ViewChain& chain, Value value) {
    for (const Op& layout : chain.views | std::views::reverse) value = b_.add(layout, {value});
    return value;
  }

  Value values_of(const Factors& factors, DType dtype) {
    const Node& node = old_.producer(factors.chain.base);
    if (!node.sources.empty()) b_.set_source(node.sources[0]);
    const bool are_codes = size_of(dtype) == 1;
    return through(factors.chain, are_codes ? moved(node.inputs[0]) : dequantize(node, factors.block_scales, dtype));
  }

  void explain(Value operand, const Factors& factors) {
    const auto note = [&](Value value, const char* reason) {
      for (const std::string& source : old_.producer(value).sources) log_.emplace(source, reason);
    };
    for (; operand != factors.chain.base; operand = input(operand)) {
      if (op<ops::Map>(operand) != nullptr) note(operand, "the product takes the quantized values unrounded");
    }
    for (const Value value : {operand, input(operand, 1)}) {
      if (op<ops::Dequantize>(value) != nullptr) note(value, "its scale is applied to the product's sums");
    }
  }

  // They broadcast to the product's result.
  Value scales_of(const std::optional<Factors>& factors, int depth) {
    if (!factors || !factors->scales) return b_.scalar(1.0, DType::kF32);
    const Value scales = b_.cast(moved(*factors->scales), DType::kF32);
    if (product(b_.shape(scales)) == 1) return b_.reshape(scales, {});
    return b_.slice(through(factors->chain, b_.broadcast_to(scales, old_.type(factors->chain.base).shape)), depth, 0,
                    1);
  }

  std::optional<Value> multiply_codes(const Node& node) {
    const TensorType& rows = old_.type(node.inputs[0]);
    const TensorType& weights = old_.type(node.inputs[1]);
    if (options_.keeps_roundings || !is_constant_[node.inputs[1].node] || weights.rank() != 2 || weights.shape[0] == 0)
      return std::nullopt;
    const auto a = factorise(node.inputs[0], rows.rank() - 1);
    const auto b = factorise(node.inputs[1], 0);
    // Activations that are not quantized can still meet NVFP4 weights, which may then stay packed.
    if (!b || (!a && !(is_half(rows.dtype) && b->block_scales && b->scales))) return std::nullopt;

    DType dtype = is_half(rows.dtype) ? rows.dtype : DType::kBF16;
    if (a && (a->dtype == DType::kBF16 || b->dtype == DType::kBF16)) dtype = DType::kBF16;
    if (a && a->dtype == b->dtype && size_of(a->dtype) == 1) dtype = a->dtype;
    explain(node.inputs[1], *b);
    if (a) explain(node.inputs[0], *a);
    const std::vector operands{a ? values_of(*a, dtype) : moved(node.inputs[0]), values_of(*b, dtype)};
    if (!node.sources.empty()) b_.set_source(node.sources[0]);
    std::vector terms{b_.add(ops::MatMul{DType::kF32}, operands), scales_of(a, rows.rank() - 1), scales_of(b, 0)};
    if (rows.rank() == 1) terms[2] = b_.reshape(terms[2], {product(b_.shape(terms[2]))});
    const auto multiply = [](auto in) { return in[0] * in[1]; };
    if (b_.rank(terms[1]) == 0) {
      terms[2] = b_.map({terms[1], terms[2]}, multiply);
    } else {
      terms[0] = b_.map({terms[0], terms[1]}, multiply);
    }
    // Layers that share an input merge if they differ only in their columns' constants, which a splat is not.
    const bool merges = layers_of_[before_quantization(node.inputs[0])] > 1 && !(options_.has_fp4 && b->block_scales);
    if (const Dim& columns = weights.shape[1]; merges && b_.rank(terms[2]) == 0 && columns != 0) {
      terms[2] = b_.concat({b_.broadcast_to(terms[2], {1}), b_.broadcast_to(terms[2], {columns - 1})}, 0);
    }
    return b_.cast(b_.map({terms[0], terms[2]}, multiply), node.types[0].dtype);
  }

  const Graph& old_;
  RemovalLog& log_;
  const QuantizationOptions& options_;
  const std::vector<bool> is_constant_;
  // How many products read a value, through quantizers of their own or not.
  std::map<Value, int> layers_of_;
  Graph graph_;
  Builder b_{graph_};
  std::vector<Value> results_;  // The first of each old node.
};

}  // namespace

bool is_quantized(const Graph& graph) { return std::ranges::any_of(graph.nodes(), is_quantization); }

Graph lower_quantization(const Graph& graph, RemovalLog& log, const QuantizationOptions& options) {
  return Lowerer(graph, log, options).run();
}

}  // namespace fusible
