#include <algorithm>
#include <numeric>

#include "kernels/families.h"
#include "kernels/work.h"

namespace fusible {
namespace {

// Nothing unless the view is [batch, rows, contiguous columns], with rows that do not overlap and an aligned start.
std::optional<LibraryProduct::Matrix> as_matrix(const Access& access) {
  const View& view = access.view;
  const Dim columns = size_of(view.axes[2]);
  const auto batch_stride = single_stride(view.axes[0]);
  const auto row_stride = view.axes[1].empty() ? aligned_pitch(columns) : single_stride(view.axes[1]);
  const bool is_contiguous = view.axes[2].empty() || single_stride(view.axes[2]) == 1;
  if (!batch_stride || !row_stride || !is_contiguous || !batch_stride->never_negative()) return std::nullopt;
  if (*row_stride != aligned_pitch(columns) && !(*row_stride - columns).never_negative()) return std::nullopt;
  if (view.offset.known_divisor() * size_of(access.dtype) % 16 != 0) return std::nullopt;
  return LibraryProduct::Matrix{access.dtype, *row_stride, *batch_stride};
}

double predict_library_us(const Problem& problem) {
  const Work work = count_work(problem);
  return 4 + 1.17 * std::max(work.compute_us, work.memory_us);
}

class Library final : public Family {
 public:
  std::string_view name() const override { return "cublaslt"; }
  bool serves(const Region& region) const override { return region.as<anchor::Product>() != nullptr; }
  bool is_library() const override { return true; }

  std::optional<std::string> refusal(const Region& region, const Target& /*target*/) const override {
    if (region.image) return "it cannot read an image's windows";
    if (region.as<anchor::Product>()->operand == Operand::kTf32) return "it does not say how it rounds to TF32";
    const auto& code = region.program.instructions();
    const Access& result = region.stores[0];
    const bool only_rounds =
        code.size() <= 2 && code.back().opcode != Opcode::kConstant && code.back().opcode <= Opcode::kCast;
    if (!only_rounds || !region.loads.empty() || region.stores.size() > 1 || result.scale != 1 ||
        (result.dtype != DType::kF32 && result.dtype != region.operands[0].dtype)) {
      return "it cannot run this epilogue, which would be a step of its own";
    }
    if (!std::ranges::all_of(region.accesses(), [](const Access* access) { return as_matrix(*access).has_value(); })) {
      return "it needs evenly spaced rows";
    }
    const DType operands = region.operands[0].dtype;
    const int64_t divisor =
        std::gcd(region.domain[2].known_divisor(), size_of(region.operands[0].view.axes[2]).known_divisor());
    if (operands == DType::kI8) return "it has no float32 sums of int8";
    if (operands == DType::kE4M3 && (divisor % 16 != 0 || result.dtype != DType::kF32))
      return "in FP8 it needs widths that are multiples of 16, and gives float32";
    return std::nullopt;
  }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    // It takes 0.4 s and 150 MB to load, which a short product does not repay.
    constexpr double kLeastUs = 20;
    const bool has_no_rival = problem.region.as<anchor::Product>()->operand == Operand::kFp32;
    if (count_work(problem).compute_us < (has_no_rival ? kLeastUs / 10 : kLeastUs)) return {};
    return {{}};
  }

  double predict_us(const Problem& problem, const Tactic& /*tactic*/) const override {
    return predict_library_us(problem);
  }

  Kernel build(const Region& region, const Target& /*target*/, const Tactic& /*tactic*/) const override {
    return LibraryProduct{.batch = region.domain[0],
                          .m = region.domain[1],
                          .n = region.domain[2],
                          .k = size_of(region.operands[0].view.axes[2]),
                          .a = as_matrix(region.operands[0]).value(),
                          .b = as_matrix(region.operands[1]).value(),
                          .out = as_matrix(region.stores[0]).value()};
  }
};

class LibraryFp4 final : public Family {
 public:
  std::string_view name() const override { return "cublaslt_fp4"; }
  bool serves(const Region& region) const override { return region.as<anchor::Fp4Product>() != nullptr; }
  bool is_library() const override { return true; }

  double predict_us(const Problem& problem, const Tactic& /*tactic*/) const override {
    return predict_library_us(problem);
  }

  Kernel build(const Region& region, const Target& /*target*/, const Tactic& /*tactic*/) const override {
    const auto& product = *region.as<anchor::Fp4Product>();
    const Dim depth = size_of(region.operands[0].view.axes[2]);
    return LibraryProduct{
        .batch = 1,
        .m = region.domain[1],
        .n = region.domain[2],
        .k = depth,
        .a = {DType::kE2M1, depth, 0},
        .b = {DType::kE2M1, depth, 0},
        .out = {region.stores[0].dtype, region.domain[2], 0},
        .fp4 = LibraryProduct::Fp4{static_cast<float>(product.factor),
                                   product.has_bias ? std::optional(region.operands[4].dtype) : std::nullopt,
                                   product.activation == anchor::Fp4Product::Activation::kRelu}};
  }
};

}  // namespace

const Family& families::library_fp4_product() {
  static const LibraryFp4 family;
  return family;
}

const Family& families::library_product() {
  static const Library family;
  return family;
}

}  // namespace fusible
