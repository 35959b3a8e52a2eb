#include <algorithm>

#include "compile/constants.h"
#include "compile/devices.h"
#include "kernels/models.h"
#include "passes/block_scaled.h"
#include "plan/targets.h"

namespace fusible {
namespace {

using Fp4BiasTest = ModelTest;

TEST_F(Fp4BiasTest, AddendsOfAnySpellingBecomeOneVector) {
  constexpr int64_t kColumns = 48;
  build({"", QuantizedSpec{.m = 40, .n = kColumns, .k = 64, .dtype = DType::kF16}});
  const auto bias_of = [&] {
    LoweredModel model = lower(graph_, Precision::kAuto, find_target("b200"), false, NativeFp4::kFused);
    const Access bias = model.call_regions.back()[0][0].operands.at(4);
    std::vector<bool> used(model.buffers.size());
    used[bias.buffer] = true;
    drop_unused_constants(model.load_regions, used);  // The CPU cannot pack the weights.
    const Placing placing = place("cpu", "");
    model.target = placing.target;
    const auto memory = load_constants(model, *open_backend(placing, std::make_shared<Cache>()), sizes());
    const Tensor copy = Tensor::allocate(bias.dtype, {kColumns});
    std::copy_n(static_cast<const char*>(memory[bias.buffer].get()), copy.bytes(), copy.as<char>());
    return cpu::values_of(copy);
  };
  std::vector<double> expected = bias_of();
  const Tensor more = Tensor::allocate(DType::kF32, {kColumns});
  for (int64_t i = 0; i < kColumns; ++i) {
    write_element(more, i, static_cast<double>(i));
    expected[i] += 1 - 0.5 * static_cast<double>(i);
  }
  Value& y = graph_.outputs[0].value;
  y = b_->map({y, constant(more)}, [](auto in) { return (in[0].widen() - (in[1] * 0.5 - 1)).cast(DType::kF16); });
  EXPECT_EQ(bias_of(), expected);
}

}  // namespace
}  // namespace fusible
