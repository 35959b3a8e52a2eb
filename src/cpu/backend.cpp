#include "cpu/backend.h"

#include <chrono>
#include <cstring>
#include <fstream>

#include "cpu/gpu_rounding.h"
#include "cpu/launch.h"

namespace fusible::cpu {
namespace {

// Work is done when `enqueue` returns, so a point in a stream is a point in time.
class HostEvent final : public Event {
 public:
  void record(Stream /*stream*/) override { time_ = std::chrono::steady_clock::now(); }
  double milliseconds_since(const Event& earlier) const override {
    return std::chrono::duration<double, std::milli>(time_ - static_cast<const HostEvent&>(earlier).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

class HostSequence final : public Sequence {
 public:
  HostSequence(std::vector<std::unique_ptr<Launch>> launches, Signals signals)
      : launches_(std::move(launches)), signals_(std::move(signals)) {}

  void enqueue(std::span<const Addresses> addresses, Stream /*stream*/) override {
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      if (static_cast<HostLaunch&>(*launches_[i]).run(addresses[i]) == Outcome::kClampedAnIndex) {
        *signals_.fault = static_cast<std::int32_t>(i + 1);
      }
      if (signals_.probe) {
        *signals_.probe->end_times_of(i) =
            std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
      }
    }
  }

 private:
  std::vector<std::unique_ptr<Launch>> launches_;
  Signals signals_;
};

std::shared_ptr<Executable> load_region(const Region& source) {
  if (source.as<anchor::PackRows>() != nullptr) return load_pack_rows(source);
  if (source.as<anchor::Recurrence>() != nullptr) return load_recurrence(source);
  if (auto ordered = load_ordered(source)) return ordered;
  const Region region = with_scales_in_program(source);
  if (region.as<anchor::Product>() != nullptr) return load_product(region);
  if (region.as<anchor::Attention>() != nullptr) return load_attention(region);
  return region.program.reduces_rows() ? load_rows(region) : load_pointwise(region);
}

class HostBackend final : public Backend {
 public:
  Device device() const override { return {}; }

  std::string device_name() const override {
    std::ifstream processors("/proc/cpuinfo");
    for (std::string line; std::getline(processors, line);) {
      constexpr std::string_view kKey = "model name\t: ";
      if (line.starts_with(kKey)) return line.substr(kKey.size());
    }
    return "CPU";  // Arm kernels give no name.
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override { return allocate_host(bytes); }
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override { return allocate_host(bytes); }
  void copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }

  std::shared_ptr<void> make_stream() override { return nullptr; }
  std::unique_ptr<Event> make_event() override { return std::make_unique<HostEvent>(); }
  void synchronize(Stream /*stream*/) override {}
  bool is_capturing(Stream /*stream*/) override { return false; }

  std::vector<std::shared_ptr<Executable>> load(std::span<const Step> steps) override {
    std::vector<std::shared_ptr<Executable>> executables;
    for (const Step& step : steps) executables.push_back(load_region(step.region));
    return executables;
  }

  Signals make_signals() override { return {std::make_shared<std::int32_t>(0)}; }
  std::unique_ptr<Sequence> make_sequence(std::vector<std::unique_ptr<Launch>> launches, Signals signals) override {
    return std::make_unique<HostSequence>(std::move(launches), std::move(signals));
  }
};

}  // namespace

std::shared_ptr<Backend> make_backend() { return std::make_shared<HostBackend>(); }

}  // namespace fusible::cpu
