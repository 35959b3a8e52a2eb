#include "passes/native_fp4.h"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/block_scaled.h"
#include "passes/idioms.h"
#include "passes/join.h"
#include "passes/packed_weights.h"
#include "passes/simplify.h"

namespace fusible {
namespace {

using enum Opcode;
using Activation = anchor::Fp4Product::Activation;

constexpr int64_t kBlock = 16;
// Of a tile of scales.
constexpr int64_t kTileRows = 128, kTileDepth = 4 * kBlock;

Fp4Operand allocate_operand(FusedModel& model, Buffer::Role role, const Dim& rows, int64_t depth) {
  const int64_t blocks = depth / kBlock;
  Fp4Operand both{model.allocate(role, DType::kE2M1, {rows, depth / 2}).through(View::dense({1, rows, depth})),
                  model.allocate(role, DType::kE4M3, {ceil_div(rows, kTileRows) * kTileRows, blocks})
                      .through(View::dense({1, rows, blocks}))};
  both[0].fp4_blocks = both[1].fp4_blocks = blocks;
  return both;
}

bool is_dense(const Access& access) {
  return access.view.offset == 0 && merge_axes(access.view.axes) == View::dense({product(access.view.shape())}).axes[0];
}

// What the library can do with a sum.
struct Epilogue {
  double factor = 1;
  /// The program of the bias over the product's loads, if there is one.
  std::optional<Program> bias{};
  Activation activation = Activation::kNone;
};

std::optional<double> match_scaled_sum(Term term) {
  const auto is_sum = [](Term x) { return x.is(kInput) && x.get().input_index() == 0; };
  if (is_sum(term)) return 1;
  return term.is(kMultiply) && is_sum(term[0]) ? term[1].constant() : std::nullopt;
}

struct Addend {
  Term term;
  bool is_negated = false;
};

void find_addends(Addend sum, std::vector<Addend>& addends) {
  if (!sum.term.is(kAdd) && !sum.term.is(kSubtract)) {
    addends.push_back(sum);
    return;
  }
  find_addends({sum.term[0], sum.is_negated}, addends);
  find_addends({sum.term[1], sum.is_negated != sum.term.is(kSubtract)}, addends);
}

// The sum of the addends in `dtype`, if it follows from loads that are the same in every row. Input 0 is the first
// load.
std::optional<Program> add_up_bias(const Region& product, std::span<const Addend> addends, DType dtype) {
  Program program = product.program;
  int sum = -1;
  for (const auto& [term, is_negated] : addends) {
    const int value = is_negated ? program.apply(kNegate, {term.number()}) : term.number();
    sum = sum < 0 ? value : program.apply(kAdd, {sum, value});
  }
  program.add_output(program.cast(sum, dtype));
  program = simplify(program.keep_outputs(std::array{1}), {});
  Program bias;
  std::vector<int> arguments(1 + product.loads.size(), -1);
  for (const Instruction& step : program.instructions()) {
    if (step.opcode != kInput) continue;
    const int load = step.input_index() - 1;
    if (load < 0 || single_stride(product.loads[load].view.axes[1]) != 0) return std::nullopt;
    arguments[load + 1] = bias.input(load, step.dtype);
  }
  bias.add_output(bias.inline_call(program, arguments)[0]);
  return bias;
}

std::optional<Epilogue> match_epilogue(const Region& product) {
  const Access& store = product.stores[0];
  Term term(product.program, product.program.outputs()[0]);
  if (product.stores.size() != 1 || !is_half(store.dtype) || !is_dense(store) || !term.is(kCast)) return std::nullopt;
  Epilogue epilogue;
  term = term[0];
  if (term.is(kMax) && term[1].constant() == 0) {
    epilogue.activation = Activation::kRelu;
    term = term[0];
  }
  std::vector<Addend> addends;
  find_addends({term}, addends);
  const auto sum =
      std::ranges::find_if(addends, [](const Addend& x) { return !x.is_negated && match_scaled_sum(x.term); });
  if (sum == addends.end()) return std::nullopt;
  epilogue.factor = match_scaled_sum(sum->term).value_or(0);
  addends.erase(sum);
  if (addends.empty()) return epilogue;
  epilogue.bias = add_up_bias(product, addends, store.dtype);
  return epilogue.bias ? std::optional(epilogue) : std::nullopt;
}

// The global scale, if the program only quantizes its input as `formulas::nvfp4` does.
std::optional<double> match_quantizer(const Program& program, const CodeAndScale& parts) {
  const Term code(program, parts.code);
  const Term scale(program, parts.scale);
  if (!code.is(kCast) || !code[0].is(kDivideByScale) || !scale.is(kCast) || !scale[0].is(kDivideByScale))
    return std::nullopt;
  const Term x = code[0][0];
  const Term peak = scale[0][0];
  if (!x.is(kCast) || !x[0].is(kInput) || !peak.is(kRowMax) || !peak[0].is(kAbs) || peak[0][0] != x ||
      !code[0][1].is(kSelect))
    return std::nullopt;
  const Term divisor = code[0][1][2];
  const Term widened = divisor.is(kMultiply) ? divisor[0] : divisor;
  const double global = divisor.is(kMultiply) ? divisor[1].constant().value_or(0) : 1;
  const bool agrees =
      widened.is(kCast) && widened[0] == scale && scale[0][1].constant() == static_cast<float>(6 * global);
  return agrees ? std::optional(global) : std::nullopt;
}

class Converter {
 public:
  Converter(FusedModel& model, NativeFp4 level) : model_(model), level_(level) {
    for (int i = 0; i < std::ssize(model.regions); ++i) {
      for (const Access* read : model.regions[i].reads()) readers_[read->buffer].push_back(i);
      for (const Access& store : model.regions[i].stores) writers_[store.buffer].push_back(i);
    }
  }

  void run(const std::string& note) && {
    // Regions that are added for weights come last. They run at load, so their place does not matter.
    const int count = static_cast<int>(model_.regions.size());
    std::map<int, Fp4Operand> weights;
    for (int i = 0; i < count; ++i) {
      if (!suits(model_.regions[i])) continue;
      const auto packed = pack_weights(Region(model_.regions[i]));
      if (packed && !note.empty()) model_.regions[i].notes.push_back(note);
      if (packed && level_ != NativeFp4::kOff) weights.emplace(i, *packed);
    }
    for (const auto& [i, packed] : weights) {
      Region& product = model_.regions[i];
      const Fp4Operand rows = store_packed(product.operands[0], i);
      product.operands = {rows[0], rows[1], packed[0], packed[1]};
    }
    std::map<int, Region> rests;
    for (const auto& [i, packed] : weights) {
      if (auto rest = convert(model_.regions[i])) rests.emplace(i, std::move(*rest));
    }
    for (int i = 0; Region& region : std::exchange(model_.regions, {})) {
      if (!region.stores.empty()) model_.regions.push_back(std::move(region));
      if (rests.contains(i)) model_.regions.push_back(std::move(rests[i]));
      ++i;
    }
    std::ranges::move(biases_, std::back_inserter(model_.regions));
  }

 private:
  bool suits(const Region& region) {
    if (region.as<anchor::Product>() == nullptr || region.runs_at_load() || region.domain[0] != 1 || region.image)
      return false;
    const Access& a = region.operands[0];
    const Dim depth = size_of(a.view.axes[2]);
    const bool is_few = region.domain[1].is_constant() && region.domain[1].value() <= kMostRowsForPackedAlone;
    if (is_few || !depth.is_constant() || depth.value() % kTileDepth != 0 ||
        region.domain[2].known_divisor() % kBlock != 0 || !is_dense(a) || writers_[a.buffer].size() != 1) {
      return false;
    }
    const Region& quantizer = model_.regions[writers_[a.buffer][0]];
    if (quantizer.as<anchor::None>() == nullptr || quantizer.stores.size() != 1) return false;
    const auto parts = match_block_scaled(quantizer.program, quantizer.program.outputs()[0]);
    return is_dense(quantizer.stores[0]) &&
           quantizer.domain == Dims{region.domain[1] * (depth.value() / kBlock), kBlock} && parts &&
           quantizer.program.dtype_of(parts->code) == DType::kE2M1 && quantizer.program.reduces_rows() &&
           quantizer.program.find_row_constants()[parts->scale];
  }

  std::optional<Fp4Operand> pack_weights(const Region& product) {
    const auto parts = split_weights(model_, product.operands[1]);
    if (!parts || parts->codes.dtype != DType::kE2M1) return std::nullopt;
    const Dims shape = parts->codes.view.shape();
    Fp4Operand packed = allocate_operand(model_, Buffer::Role::kDerived, shape[0], shape[1].value());
    const Access scales = parts->scales.through(parts->scales.view.slice(1, 0, packed[1].fp4_blocks, kBlock).value());
    for (int i = 0; const Access& source : {parts->codes, scales}) {
      model_.regions.push_back({.domain = source.view.shape(),
                                .program = Program::identity(source.dtype),
                                .loads = {source},
                                .stores = {packed[i++].through(View::dense(source.view.shape()))},
                                .sources = product.sources});
    }
    return packed;
  }

  // Has the quantizer of `a` store its codes and scales, and no longer their product if nothing else reads that.
  Fp4Operand store_packed(const Access& a, int reader) {
    Region& quantizer = model_.regions[writers_[a.buffer][0]];
    const Dims shape = a.view.shape();
    const auto [found, is_new] = activations_.try_emplace({a.buffer, shape[2].value()});
    if (is_new) {
      found->second = allocate_operand(model_, Buffer::Role::kTemporary, shape[1], shape[2].value());
      const CodeAndScale parts = match_block_scaled(quantizer.program, quantizer.program.outputs()[0]).value();
      quantizer.program.add_output(parts.code);
      quantizer.program.add_output(parts.scale);
      std::ranges::copy(as_blocks(found->second), std::back_inserter(quantizer.stores));
    }
    std::erase(readers_[a.buffer], reader);
    if (readers_[a.buffer].empty() && model_.buffers[a.buffer].role == Buffer::Role::kTemporary)
      drop_store(quantizer, 0);
    return found->second;
  }

  // The library takes one dense vector. Any other bias of constants is made one at load.
  std::optional<Access> store_bias(const Region& product, const Program& bias) {
    if (const Term result(bias, bias.outputs()[0]); result.is(kInput)) {
      const Access& load = product.loads[result.get().input_index()];
      if (single_stride(load.view.axes[2]) == 1 && load.view.offset == 0) return load;
    }
    const Dims shape{product.domain[2]};
    std::vector<Access> loads;
    for (const Access& load : product.loads) {
      if (!load.is_constant || !load.view.offset.is_constant()) return std::nullopt;
      loads.push_back(load.through({{load.view.axes[2]}, load.view.offset}));
    }
    const Access vector = model_.allocate(Buffer::Role::kDerived, product.stores[0].dtype, shape);
    biases_.push_back(
        {.domain = shape, .program = bias, .loads = loads, .stores = {vector}, .sources = product.sources});
    View view = View::repeated(product.domain);
    view.axes[2] = vector.view.axes[0];
    return vector.through(view);
  }

  // Returns the program that the library leaves to another step, if any.
  std::optional<Region> convert(Region& product) {
    Region rest = product;
    const auto epilogue = level_ == NativeFp4::kFused ? match_epilogue(product) : std::nullopt;
    const auto bias = epilogue && epilogue->bias ? store_bias(product, *epilogue->bias) : std::nullopt;
    product.program = {};
    product.loads = {};
    if (epilogue && bias.has_value() == epilogue->bias.has_value()) {
      product.anchor = anchor::Fp4Product{epilogue->factor, bias.has_value(), epilogue->activation};
      if (bias) product.operands.push_back(*bias);
      absorb_quantizer(product);
      return std::nullopt;
    }
    rest.anchor = anchor::None{};
    rest.operands = {};
    rest.notes = {"not fused into the product: the library's FP4 product cannot do this"};
    // With its factor, a sum fits the type of the model's result.
    const double factor = is_half(rest.stores[0].dtype) ? take_factor(rest.program, rest.stores[0].dtype) : 0;
    product.anchor = anchor::Fp4Product{factor != 0 ? factor : 1};
    product.stores = {
        model_.allocate(Buffer::Role::kTemporary, factor != 0 ? rest.stores[0].dtype : DType::kF32, product.domain)};
    rest.loads.insert(rest.loads.begin(), product.stores[0]);
    return rest;
  }

  // If the program reads its sums only times a constant, it takes that product in `dtype` instead. Otherwise 0.
  static double take_factor(Program& program, DType dtype) {
    Program changed;
    std::vector<int> moved;
    double factor = 0;
    for (int i = 0; Instruction instruction : program.instructions()) {
      const auto found = instruction.opcode == kMultiply && factor == 0 ? match_scaled_sum({program, i}) : std::nullopt;
      for (int& operand : instruction.operands) operand = moved[operand];
      moved.push_back(found ? changed.cast(changed.input(0, dtype), DType::kF32) : changed.add(std::move(instruction)));
      factor = found.value_or(factor);
      ++i;
    }
    for (const int output : program.outputs()) changed.add_output(moved[output]);
    changed = changed.pruned();
    const auto is_sum = [](const Instruction& step) {
      return step.opcode == kInput && step.input_index() == 0 && step.dtype == DType::kF32;
    };
    if (factor == 0 || std::ranges::any_of(changed.instructions(), is_sum)) return 0;
    program = std::move(changed);
    return factor;
  }

  // The library can quantize its result for the next native product.
  void absorb_quantizer(Region& product) {
    const int between = product.stores[0].buffer;
    if (readers_[between].size() != 1 || model_.buffers[between].role != Buffer::Role::kTemporary) return;
    Region& quantizer = model_.regions[readers_[between][0]];
    if (quantizer.stores.size() != 2 || quantizer.stores[0].fp4_blocks * kBlock != product.domain[2] ||
        quantizer.loads.size() != 1 || !is_dense(quantizer.loads[0]) ||
        fusible::product(quantizer.domain) != fusible::product(product.domain)) {
      return;
    }
    const auto global =
        match_quantizer(quantizer.program, {quantizer.program.outputs()[0], quantizer.program.outputs()[1]});
    if (!global) return;
    product.operands.push_back(model_.allocate(Buffer::Role::kSource, DType::kF32, {}));
    write_element(model_.buffers.back().source = Tensor::allocate(DType::kF32, {}), 0, 1 / *global);
    const Dims scales{1, product.domain[1], quantizer.stores[0].fp4_blocks};
    product.stores = {quantizer.stores[0].through(View::dense(product.domain)),
                      quantizer.stores[1].through(View::dense(scales))};
    product.add_sources(quantizer.sources);
    quantizer.stores = {};
  }

  FusedModel& model_;
  NativeFp4 level_;
  std::map<int, std::vector<int>> readers_, writers_;  // The regions of each buffer.
  std::map<std::pair<int, int64_t>, Fp4Operand> activations_;
  std::vector<Region> biases_;
};

}  // namespace

Fp4Operand as_blocks(const Fp4Operand& both) {
  const Dim blocks = product(both[1].view.shape());
  return {both[0].through(View::dense({blocks, kBlock})),
          both[1].through(View::dense({blocks, 1}).expand({blocks, kBlock}).value())};
}

void use_fp4_cores(FusedModel& model, NativeFp4 level, const std::string& note) { Converter(model, level).run(note); }

}  // namespace fusible
