#include "passes/dynamic_fp8.h"

#include <limits>
#include <map>
#include <utility>

#include "ops/expression.h"
#include "ops/quantization.h"
#include "passes/placement.h"
#include "passes/precision.h"

namespace fusible {
namespace {

// A smaller product does not repay the pass over its input.
constexpr int64_t kLeastWidth = 512, kLeastRows = 128;

bool is_large(const Region& region) {
  if (region.as<anchor::Product>() == nullptr || region.runs_at_load() || region.domain[0] != 1 || region.image)
    return false;
  const Access& weights = region.operands[1];
  if (!weights.is_constant || !weights.view.is_static()) return false;
  const Dim& rows = region.domain[1];
  return std::min(region.domain[2].value(), size_of(weights.view.axes[2]).value()) >= kLeastWidth &&
         (!rows.is_constant() || rows.value() >= kLeastRows);
}

Program quantize_row(DType dtype) {
  Program program;
  const Expr x = Expr(program, program.input(0, dtype)).widen();
  // The least scale has an inverse, so a row of zeros stays one.
  const Expr scale = max(row_max(abs(x)) / ops::largest_code(DType::kE4M3), double{std::numeric_limits<float>::min()});
  return Expr::finish(std::array{(x * (1 / scale)).cast(DType::kE4M3), scale});
}

class Quantizer {
 public:
  explicit Quantizer(FusedModel& model) : model_(model) {}

  void run() && {
    for (Region& region : std::exchange(model_.regions, {})) {
      if (is_large(region)) {
        for (int side = 0; side < 2; ++side) quantize(region, side);
        unscale_sums(region, 1, 2);
        region.notes.emplace_back("quantized to FP8 with a scale for each row and each column, as the precision asks");
      }
      model_.regions.push_back(std::move(region));
    }
  }

 private:
  void quantize(Region& product, int side) {
    Access& operand = product.operands[side];
    const Access rows = operand.through({{operand.view.axes[1], operand.view.axes[2]}, operand.view.offset});
    auto& stores = stores_[{rows.buffer, rows.view.to_string() + rows.view.offset.to_string()}];
    if (stores.empty()) {
      const Dims shape = rows.view.shape();
      const Buffer::Role role = role_of_result(rows.is_constant && rows.view.is_static());
      stores = {model_.allocate(role, DType::kE4M3, shape, aligned_pitch(shape[1], DType::kE4M3)),
                model_.allocate(role, DType::kF32, {shape[0]})};
      stores[1].view.axes.push_back(View::repeated(shape).axes[1]);
      model_.regions.push_back({.domain = shape,
                                .program = quantize_row(rows.dtype),
                                .loads = {rows},
                                .stores = stores,
                                .sources = product.sources,
                                .notes = {"a row's FP8 scale follows from all of it"}});
    }
    operand = stores[0];
    operand.view.axes.insert(operand.view.axes.begin(), Axis{});
    View scales = View::repeated(product.domain);
    scales.axes[1 + side] = stores[1].view.axes[0];
    product.loads.push_back(stores[1].through(scales));
  }

  FusedModel& model_;
  // The codes and the scales, by the buffer and the view that they are of.
  std::map<std::pair<int, std::string>, std::vector<Access>> stores_;
};

}  // namespace

void quantize_large_products(FusedModel& model) { Quantizer(model).run(); }

}  // namespace fusible
