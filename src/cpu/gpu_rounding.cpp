#include "cpu/gpu_rounding.h"

#include <bit>
#include <cmath>
#include <utility>

namespace fusible::cpu {
namespace {

// The power of two that brings the largest magnitude to between 2^14 and 2^15, as in kernels/common/operand.cuh.
float fp16_scale_for(std::span<const float> row) {
  int exponent = -112;
  for (const float value : row) exponent = std::max(exponent, std::isnormal(value) ? std::ilogb(value) : exponent);
  return std::ldexp(1.0F, 14 - exponent);
}

class PackRowsLaunch final : public HostLaunch {
 public:
  PackRowsLaunch(const std::shared_ptr<const Region>& region, const Sizes& sizes)
      : region_(region),
        domain_(evaluate(region->domain, sizes)),
        from_(region->operands[0].view.axes, sizes),
        to_(region->stores[0].view.axes, sizes) {}

  Outcome run(const Addresses& addresses) override {
    const Memory memory(*region_, addresses);
    const int64_t columns = domain_[1];
    std::vector<float> values(columns);
    for (int64_t row = 0; row < domain_[0]; ++row) {
      if (columns > 0) read(memory.operand(0), from_, row * columns, columns, {values.data()});
      if (region_->stores.size() > 1) {
        const float scale = fp16_scale_for(values);
        for (float& value : values) value *= scale;
        static_cast<float*>(memory.store(1).address)[row] = 1 / scale;
      }
      if (region_->as<anchor::PackRows>()->operand == Operand::kTf32) round_significands(values, Operand::kTf32);
      if (columns > 0) write(memory.store(0), to_, row * columns, columns, {values.data()});
    }
    return Outcome::kDone;
  }

 private:
  std::shared_ptr<const Region> region_;
  Shape domain_;
  Line from_, to_;
};

}  // namespace

std::shared_ptr<Executable> load_pack_rows(const Region& region) {
  return std::make_shared<HostExecutable<Region, PackRowsLaunch>>(region);
}

Region with_scales_in_program(Region region) {
  if (std::ranges::all_of(region.stores, [](const Access& store) { return store.scale == 1; })) return region;
  Program program = region.program;
  std::vector<int> scaled;
  for (std::size_t i = 0; i < region.stores.size(); ++i) {
    const double scale = std::exchange(region.stores[i].scale, 1);
    const int value = program.outputs()[i];
    scaled.push_back(static_cast<int>(program.outputs().size()));
    program.add_output(scale == 1 ? value
                                  : program.apply(Opcode::kMultiply, {value, program.constant(scale, DType::kF32)}));
  }
  region.program = program.keep_outputs(scaled);
  return region;
}

void round_significands(std::span<float> values, Operand operand) {
  if (operand == Operand::kFp32) return;
  const std::uint32_t last_bit = 1U << (operand == Operand::kBf16 ? 16U : 13U);
  for (float& value : values) {
    if (std::isfinite(value))
      value = std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + last_bit / 2) & ~(last_bit - 1));
  }
}

}  // namespace fusible::cpu
