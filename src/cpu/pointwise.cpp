// Regions whose anchor makes each element on its own: None, Integers, Gather and Pad.
#include "cpu/domain_order.h"
#include "cpu/epilogue.h"
#include "cpu/gather.h"
#include "cpu/taps.h"
#include "cpu/threads.h"

namespace fusible::cpu {
namespace {

// Long enough for the prefetcher, and to make taking a task cheap.
constexpr int64_t kTaskElements = 16 * kTile;

using IntegerTile = std::array<int64_t, kTile>;

struct Prepared {
  explicit Prepared(Region source)
      : region(in_memory_order(std::move(source))), taps(take_taps(region)), code(lower(region.program)) {}
  Region region;
  std::optional<Taps> taps;
  TileCode code;
};

class PointwiseLaunch : public HostLaunch {
 public:
  PointwiseLaunch(std::shared_ptr<const Prepared> prepared, const Sizes& sizes)
      : prepared_(std::move(prepared)),
        epilogue_(prepared_->region, prepared_->code, sizes),
        elements_(element_count(evaluate(prepared_->region.domain, sizes))) {
    if (prepared_->taps) taps_.emplace(prepared_->region, *prepared_->taps, sizes);
  }

  Outcome run(const Addresses& addresses) final {
    const Memory memory(prepared_->region, addresses);
    const int threads =
        threads_for(static_cast<double>(elements_) * (prepared_->code.cycles() + cycles_of(prepared_->taps)));
    epilogue_.prepare(memory);
    if (taps_) taps_->prepare(memory);
    outcome_ = Outcome::kDone;
    share_tasks(ceil_div(elements_, kTaskElements), threads, [&](Tasks& tasks) {
      Interpreter interpreter(prepared_->code);
      while (const auto task = tasks.next()) {
        const int64_t end = std::min((*task + 1) * kTaskElements, elements_);
        for (int64_t first = *task * kTaskElements; first < end; first += kTile) {
          const int64_t count = std::min(kTile, end - first);
          epilogue_.run(interpreter, memory, first, count, [&](Pointer room) {
            make_elements(memory, first, count, room);
            return room.address;
          });
        }
      }
    });
    return outcome_;
  }

 protected:
  void report_clamping() { outcome_ = Outcome::kClampedAnIndex; }

 private:
  // The anchor's, or else the sums of taps, for at most a tile.
  virtual void make_elements(const Memory& /*memory*/, int64_t first, int64_t count, Pointer to) {
    taps_.value().read(first, count, static_cast<float*>(to.address));
  }

  std::shared_ptr<const Prepared> prepared_;
  Epilogue epilogue_;
  int64_t elements_;
  std::optional<TapReader> taps_;
  std::atomic<Outcome> outcome_ = Outcome::kDone;
};

class IntegersLaunch final : public PointwiseLaunch {
 public:
  IntegersLaunch(const std::shared_ptr<const Prepared>& prepared, const Sizes& sizes)
      : PointwiseLaunch(prepared, sizes), values_(evaluate(prepared->region.as<anchor::Integers>()->values, sizes)) {}

 private:
  void make_elements(const Memory& /*memory*/, int64_t first, int64_t count, Pointer to) override {
    IntegerTile integers;
    for (int64_t i = 0; i < count; ++i) integers[i] = values_.empty() ? first + i : values_[first + i];
    convert({integers.data(), DType::kI64}, to, count);
  }

  Shape values_;
};

class GatherLaunch final : public PointwiseLaunch {
 public:
  GatherLaunch(const std::shared_ptr<const Prepared>& prepared, const Sizes& sizes)
      : PointwiseLaunch(prepared, sizes), reader_(prepared->region, sizes) {}

 private:
  void make_elements(const Memory& memory, int64_t first, int64_t count, Pointer to) override {
    if (reader_.read(memory, first, count, to) != Outcome::kDone) report_clamping();
  }

  GatherReader reader_;
};

class PadLaunch final : public PointwiseLaunch {
 public:
  PadLaunch(const std::shared_ptr<const Prepared>& prepared, const Sizes& sizes)
      : PointwiseLaunch(prepared, sizes), data_(prepared->region.operands[0].view.axes, sizes) {
    for (const auto& [inner, extent, before, size] : prepared->region.as<anchor::Pad>()->axes) {
      borders_.push_back({(inner * extent).evaluate(sizes), (inner * before).evaluate(sizes),
                          (inner * (before + size)).evaluate(sizes)});
    }
  }

 private:
  // Of each `period` elements, those from `start` to `end` are inside.
  struct Border {
    int64_t period, start, end;
  };

  void make_elements(const Memory& memory, int64_t first, int64_t count, Pointer to) override {
    for (int64_t done = 0; done < count;) {
      int64_t run = count - done;
      bool is_inside = true;
      for (const auto& [period, start, end] : borders_) {
        const int64_t place = (first + done) % period;
        is_inside = is_inside && start <= place && place < end;
        run = std::min(run, (place < start ? start : place < end ? end : period) - place);
      }
      read(memory.operand(is_inside ? 0 : 1), is_inside ? data_ : fill_, is_inside ? first + done : 0, run, to + done);
      done += run;
    }
  }

  Line data_, fill_{std::array{Line::Run{kTile, 0}}};
  std::vector<Border> borders_;
};

}  // namespace

std::shared_ptr<Executable> load_pointwise(const Region& region) {
  if (region.as<anchor::Pad>() != nullptr) return std::make_shared<HostExecutable<Prepared, PadLaunch>>(region);
  if (region.as<anchor::Gather>() != nullptr) return std::make_shared<HostExecutable<Prepared, GatherLaunch>>(region);
  if (region.as<anchor::Integers>() != nullptr) {
    return std::make_shared<HostExecutable<Prepared, IntegersLaunch>>(region);
  }
  return std::make_shared<HostExecutable<Prepared, PointwiseLaunch>>(region);
}

}  // namespace fusible::cpu
