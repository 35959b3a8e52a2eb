// What a device must provide to run a plan.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fusible/engine.h"
#include "kernels/tactic.h"
#include "passes/region.h"

namespace fusible {

/// The device has too little free memory.
class FUSIBLE_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// One launch or one library call.
struct Step {
  Region region;
  /// The CPU has one way to run each region, and ignores it.
  Tactic tactic{};
};

/// Where a launch finds its memory.
struct Addresses {
  /// For each of `Region::accesses()`: its buffer plus its view's offset, or null where it has no buffer.
  std::vector<void*> accesses;
  /// `Launch::scratch_bytes()` of undefined content.
  void* scratch = nullptr;

  bool operator==(const Addresses&) const = default;
};

struct LaunchTraits {
  /// Of undefined content.
  std::size_t scratch_bytes = 0;
  /// Whether it is a kernel that can start while the one ahead of it runs.
  bool overlaps = false;
};

/// A step at known sizes.
class Launch {
 public:
  virtual ~Launch() = default;
  virtual std::size_t scratch_bytes() const { return 0; }
  /// As in LaunchTraits.
  virtual bool overlaps() const { return false; }
  /// Tells one that overlaps not to wait for the kernel ahead of it.
  virtual void join_wave() {}
};

/// A step, ready for any sizes. Threads share it.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Compiles nothing. Sizes of zero are allowed.
  virtual std::unique_ptr<Launch> bind(const Sizes& sizes) const = 0;
};

/// Launches that run in order, again and again, at addresses that may change. One thread uses it at a time.
class Sequence {
 public:
  virtual ~Sequence() = default;
  /// Takes addresses for each launch.
  virtual void enqueue(std::span<const Addresses> addresses, Stream stream) = 0;
};

/// Lets a profiler follow the launches of a sequence.
struct Probe {
  static constexpr std::size_t kWords = 256;
  /// On the device, `kWords` for each launch. The largest of them is when it last ended, in nanoseconds.
  std::shared_ptr<std::uint64_t> end_times;
  /// For each launch, its NVTX range.
  std::vector<std::string> names;

  std::uint64_t* end_times_of(std::size_t launch) const { return end_times.get() + launch * kWords; }
};

/// Words that the sequences of one context share with its kernels.
struct Signals {
  /// Readable by the host. Launch number n of a sequence stores n + 1 on meeting a bad index.
  std::shared_ptr<std::int32_t> fault;
  /// On the device, `GeneratedKernel::kCounters` words.
  std::shared_ptr<void> counters{};
  /// Set only while profiling.
  std::shared_ptr<const Probe> probe{};
};

/// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record(Stream stream) = 0;
  /// Waits for this event. Both must have been recorded.
  virtual double milliseconds_since(const Event& earlier) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  virtual std::string device_name() const = 0;

  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Host memory that the device can copy from and to without waiting.
  virtual std::shared_ptr<void> allocate_pinned(std::size_t bytes) = 0;
  /// Either side may be on the host or on the device.
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;
  /// Its `get()` is a Stream.
  virtual std::shared_ptr<void> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  virtual void synchronize(Stream stream) = 0;
  /// Whether a caller's CUDA graph is recording the stream.
  virtual bool is_capturing(Stream stream) = 0;

  /// All slow work, for many steps at once.
  virtual std::vector<std::shared_ptr<Executable>> load(std::span<const Step> steps) = 0;
  virtual Signals make_signals() = 0;
  /// Takes launches of this back end's own executables.
  virtual std::unique_ptr<Sequence> make_sequence(std::vector<std::unique_ptr<Launch>> launches, Signals signals) = 0;
};

}  // namespace fusible
