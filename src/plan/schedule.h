#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "plan/backend.h"

namespace fusible {

std::size_t bytes_of(const Buffer& buffer, const Sizes& sizes);

/// The message for a region that has set the fault signal.
std::string describe_fault(const Region& region);

/// A place in a buffer, or in the arena.
struct Place {
  static constexpr int kArena = -1;
  int buffer = kArena;
  std::ptrdiff_t offset = 0;
};

/// Where the temporary buffers of some steps lie, and each step's scratch memory.
struct ArenaLayout {
  std::map<int, Place> buffers;
  std::vector<Place> scratch;
  std::size_t bytes = 0;
  /// Of each step. No two steps of one wave share memory.
  std::vector<int> waves{};

  bool joins_wave(std::size_t step) const { return step > 0 && waves[step] == waves[step - 1]; }
};

/// Lays out the buffers that are temporary and for which `given` holds no address.
ArenaLayout lay_out_arena(std::span<const Buffer> buffers, std::span<const Step> steps,
                          std::span<const LaunchTraits> launches, const Sizes& sizes,
                          std::span<void* const> given = {});

/// Steps and the code that runs them.
struct LoadedSteps {
  std::vector<Step> steps;
  std::vector<std::shared_ptr<Executable>> executables;
};

/// Steps at known sizes, with their memory planned. One thread uses it at a time.
class Schedule {
 public:
  /// `given` has an entry for each buffer; temporary buffers that have none go into the arena.
  Schedule(Backend& backend, const LoadedSteps& loaded, std::span<const Buffer> buffers, std::span<void* const> given,
           const Sizes& sizes, Signals signals);

  std::size_t arena_bytes() const { return arena_bytes_; }
  /// `given` must cover the same buffers as before, but their addresses may have changed.
  void enqueue(std::span<void* const> given, void* arena, Stream stream);

 private:
  struct Pointer {
    void** address;
    Place place;
  };

  std::size_t arena_bytes_ = 0;
  std::vector<Addresses> addresses_;
  std::vector<Pointer> pointers_;
  std::unique_ptr<Sequence> sequence_;
};

}  // namespace fusible
