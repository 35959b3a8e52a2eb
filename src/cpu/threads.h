// One pool for the process. Threads may use it at once, work on it may use it again, and a forked child gets its own.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

namespace fusible::cpu {

/// Hands out 0, 1, ..., count - 1, each to one thread.
class Tasks {
 public:
  explicit Tasks(std::int64_t count) : count_(count) {}

  std::optional<std::int64_t> next() {
    const std::int64_t task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_ ? std::optional(task) : std::nullopt;
  }

 private:
  std::int64_t count_;
  std::atomic<std::int64_t> next_ = 0;
};

/// How many threads, the caller included, are worth waking for work that one would do in about this many cycles.
/// The most is $FUSIBLE_NUM_THREADS, or else the number of processors that the process may run on.
int threads_for(double cycles);

/// Runs `worker`, which must take tasks until there are none, on the caller and on up to `threads - 1` others.
/// It does not wait for a thread that has not started, so a busy pool only costs speed.
void share_tasks(std::int64_t count, int threads, const std::function<void(Tasks&)>& worker);

/// Calls `work(round, part)` for every part of every round, with a thread for each part. A round starts when the one
/// before has ended, which costs far less than a call of `share_tasks`. A part stays on its thread, and so in that
/// core's cache, unless the thread is late: then another does it.
void run_rounds(std::int64_t rounds, int parts, const std::function<void(std::int64_t round, int part)>& work);

}  // namespace fusible::cpu
