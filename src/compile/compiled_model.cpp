#include "compile/compiled_model.h"

#include <algorithm>
#include <bit>

#include "base/progress.h"
#include "compile/check_fp4.h"
#include "compile/constants.h"
#include "compile/tuner.h"

namespace fusible {
namespace {

bool in_one_class(const Sizes& a, const Sizes& b) {
  const auto power_of_two = [](int64_t size) { return std::bit_ceil(static_cast<std::uint64_t>(size)); };
  return std::ranges::equal(a, b, {}, power_of_two, power_of_two);
}

}  // namespace

CompiledModel::CompiledModel(Graph graph, Precision precision, SizeRange range, const Placing& placing,
                             Cache::Entries cached)
    : graph_(std::move(graph)),
      range_(std::move(range)),
      card_kind_(placing.card_kind),
      lowered_(lower(graph_, precision, placing.target, placing.rounds_as_gpu)),
      cache_(std::make_shared<Cache>(std::move(cached))),
      backend_(open_backend(placing, cache_)),
      constants_(load_constants(lowered_, *backend_, range_.usual)),
      addresses_(addresses_of(constants_)) {
  for (const NativeFp4 lesser : {NativeFp4::kApart, NativeFp4::kOff}) {
    const auto fault = find_fp4_fault(lowered_, *backend_, addresses_, range_.usual);
    if (!fault) break;
    constants_.clear();
    const char* what = lesser == NativeFp4::kOff ? "not native FP4" : "not fused into the library's product";
    lowered_ =
        lower(graph_, precision, placing.target, placing.rounds_as_gpu, lesser, fmt::format("{}: {}", what, *fault));
    constants_ = load_constants(lowered_, *backend_, range_.usual);
    addresses_ = addresses_of(constants_);
  }
  if (!range_.is_known) return;
  for (const Sizes& sizes : {range_.usual, range_.least, range_.most}) {
    if (std::ranges::find(variants_, sizes, &Variant::sizes) == variants_.end()) add_variant(sizes, true);
    // The CPU's steps are the same at all sizes, and each variant would pack the weights again.
    if (!lowered_.target.is_gpu()) break;
  }
}

const LoadedSteps& CompiledModel::add_variant(const Sizes& sizes, bool may_tune) {
  const Tuner tuner{lowered_, *cache_, card_kind_, may_tune ? backend_.get() : nullptr, addresses_};
  LoadedSteps loaded{tuner.choose_steps(sizes)};
  report_progress("loading the kernels");
  loaded.executables = backend_->load(loaded.steps);
  const std::scoped_lock lock(variants_mutex_);
  return variants_.emplace_back(Variant{sizes, std::move(loaded)}).loaded;
}

const LoadedSteps* CompiledModel::find_variant(const Sizes& sizes, bool may_tune) {
  const bool is_declared = range_.contains(sizes);
  std::vector<const Variant*> suitable;
  {
    const std::scoped_lock lock(variants_mutex_);
    for (const Variant& variant : variants_) {
      const bool suits = is_declared ? range_.contains(variant.sizes)
                                     : !may_tune || !lowered_.target.is_gpu() || in_one_class(variant.sizes, sizes);
      if (suits) suitable.push_back(&variant);
    }
  }
  return suitable.empty() ? nullptr : &choose_variant(suitable, lowered_.target, sizes).loaded;
}

const LoadedSteps& CompiledModel::variant_for(const Sizes& sizes, bool may_tune) {
  if (const LoadedSteps* found = find_variant(sizes, may_tune)) return *found;
  const std::scoped_lock lock(tuning_mutex_);
  const LoadedSteps* added_meanwhile = find_variant(sizes, may_tune);
  return added_meanwhile != nullptr ? *added_meanwhile : add_variant(sizes, may_tune);
}

}  // namespace fusible
