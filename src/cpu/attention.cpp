// A task takes a block of one head's queries through both products, so only that block's scores exist at a time.
#include <cstring>
#include <limits>

#include "cpu/epilogue.h"
#include "cpu/gpu_rounding.h"
#include "cpu/threads.h"
#include "cpu/weights.h"

namespace fusible::cpu {
namespace {

// With a few thousand keys, a block's scores stay in the second-level cache.
constexpr int64_t kBlockQueries = 48;
constexpr float kMasked = -std::numeric_limits<float>::infinity();

// The score program as the epilogue of the first product. Its loads have the addresses of the anchor's last operands.
Region scores_of(const Region& region) {
  const auto first_load = region.operands.begin() + anchor::Attention::kFirstScoreLoad;
  return {.anchor = anchor::Product{},
          .operands = {region.operands.begin(), first_load},
          .program = region.as<anchor::Attention>()->score,
          .loads = {first_load, region.operands.end()}};
}

struct Prepared {
  explicit Prepared(Region source)
      : region(std::move(source)),
        scores(scores_of(region)),
        code(lower(region.program)),
        score_code(lower(scores.program)) {}
  Region region, scores;
  TileCode code, score_code;
};

WeightsView view_of(const Access& operand, int column_axis, int depth_axis, const Sizes& sizes) {
  const std::span<const Axis> axes = operand.view.axes;
  return {{axes.first(2), sizes}, {axes[column_axis], sizes}, {axes[depth_axis], sizes}};
}

class AttentionLaunch final : public HostLaunch {
 public:
  AttentionLaunch(const std::shared_ptr<const Prepared>& prepared, const Sizes& sizes)
      : prepared_(prepared),
        anchor_(*prepared->region.as<anchor::Attention>()),
        domain_(evaluate(prepared->region.domain, sizes)),
        queries_(prepared->region.operands[0].view.axes, sizes),
        keys_(view_of(prepared->region.operands[1], 2, 3, sizes), nullptr),
        values_(view_of(prepared->region.operands[2], 3, 2, sizes), nullptr),
        causal_offset_(anchor_.causal ? anchor_.causal->evaluate(sizes) : key_count()),
        scorer_(prepared->scores, prepared->score_code, sizes),
        epilogue_(prepared->region, prepared->code, sizes) {}

  std::size_t scratch_bytes() const override { return keys_.scratch_bytes() + values_.scratch_bytes(); }

  Outcome run(const Addresses& addresses) override {
    if (element_count(domain_) == 0) return Outcome::kDone;
    const Memory memory(prepared_->region, addresses);
    const Memory score_memory(prepared_->scores, addresses);
    keys_.prepare(memory.operand(1), memory.scratch());
    values_.prepare(memory.operand(2), static_cast<std::byte*>(memory.scratch()) + keys_.scratch_bytes());
    // The other operand types are rounded when they are stored.
    if (anchor_.operand == Operand::kTf32)
      round_significands({static_cast<float*>(memory.scratch()), scratch_bytes() / sizeof(float)}, anchor_.operand);
    scorer_.prepare(score_memory);
    epilogue_.prepare(memory);
    const int64_t heads = domain_[0] * domain_[1];
    const int threads = threads_for(product_cycles(domain_[2], heads * key_count(), keys_.depth() + domain_[3]));
    share_tasks(heads * ceil_div(domain_[2], kBlockQueries), threads,
                [&](Tasks& tasks) { work(memory, score_memory, tasks); });
    return Outcome::kDone;
  }

 private:
  int64_t key_count() const { return values_.depth(); }
  int64_t visible_keys(int64_t query) const { return std::clamp<int64_t>(query + causal_offset_ + 1, 0, key_count()); }

  void work(const Memory& memory, const Memory& score_memory, Tasks& tasks) const {
    const int64_t depth = keys_.depth();
    const int64_t keys = key_count();
    const int64_t width = domain_[3];
    const int64_t blocks = ceil_div(domain_[2], kBlockQueries);
    const Tensor room = Tensor::allocate(DType::kF32, {kBlockQueries, depth});
    const Tensor scores = Tensor::allocate(DType::kF32, {std::min(kBlockQueries, domain_[2]), keys});
    const Tensor sums = Tensor::allocate(DType::kF32, {kBlockQueries, width});
    Interpreter score_interpreter(prepared_->score_code);
    Interpreter interpreter(prepared_->code);
    while (const auto task = tasks.next()) {
      const int64_t head = *task / blocks;
      const int64_t first_query = *task % blocks * kBlockQueries;
      const int64_t count = std::min(kBlockQueries, domain_[2] - first_query);
      const int64_t row = head * domain_[2] + first_query;
      const void* q = read_or_borrow(memory.operand(0), queries_, row * depth, count * depth, {room.data});
      if (anchor_.operand == Operand::kTf32) {
        if (q != room.data) q = std::memcpy(room.data, q, count * depth * sizeof(float));
        round_significands({room.as<float>(), room.as<float>() + count * depth}, anchor_.operand);
      }
      if (keys > 0) keys_.multiply(static_cast<const float*>(q), count, head, 0, keys, scores.as<float>(), keys, {});
      for (int64_t done = 0; done < count * keys; done += kTile) {
        float* tile = scores.as<float>() + done;
        const int64_t size = std::min(kTile, count * keys - done);
        scorer_.run(score_interpreter, score_memory, row * keys + done, size, [&](Pointer /*room*/) { return tile; });
        const auto* scored = static_cast<const float*>(score_interpreter.output(0).address);
        if (scored != tile) std::copy_n(scored, size, tile);
      }
      for (int64_t i = 0; i < count; ++i) softmax(scores.as<float>() + i * keys, visible_keys(first_query + i));
      values_.multiply(scores.as<float>(), count, head, 0, width, sums.as<float>(), width, {});
      for (int64_t done = 0; done < count * width; done += kTile) {
        epilogue_.run(interpreter, memory, row * width + done, std::min(kTile, count * width - done),
                      [&](Pointer /*room*/) { return sums.as<float>() + done; });
      }
    }
  }

  void softmax(float* scores, int64_t visible) const {
    const float peak = kernels().peak(scores, visible);
    if (peak == kMasked) {
      std::fill_n(scores, key_count(), anchor_.zeroes_masked_rows ? 0 : std::numeric_limits<float>::quiet_NaN());
      return;
    }
    kernels().softmax(scores, visible, peak);
    round_significands({scores, scores + visible}, anchor_.operand);
    std::fill(scores + visible, scores + key_count(), 0);
  }

  std::shared_ptr<const Prepared> prepared_;
  const anchor::Attention& anchor_;
  Shape domain_;
  Line queries_;
  Weights keys_, values_;
  int64_t causal_offset_;
  Epilogue scorer_, epilogue_;
};

}  // namespace

std::shared_ptr<Executable> load_attention(const Region& region) {
  return std::make_shared<HostExecutable<Prepared, AttentionLaunch>>(region);
}

}  // namespace fusible::cpu
