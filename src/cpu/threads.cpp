#include "cpu/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <unsupported/Eigen/CXX11/ThreadPool>

#include "base/error.h"

namespace fusible::cpu {
namespace {

constexpr int kMostThreads = 1024;
// Waking a thread takes tens of microseconds.
constexpr double kLeastCyclesPerThread = 100'000;
// Workers tend to finish together, sooner than a sleeping caller could be woken.
constexpr std::chrono::microseconds kSpinTime{200};
// A few microseconds. A longer wait may be for a thread that needs this core.
constexpr int kPollsBeforeYield = 20'000;

int configured_threads() {
  const char* setting = std::getenv("FUSIBLE_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe): fusible never sets it.
  const std::string_view text = setting != nullptr ? setting : "";
  if (text.empty()) {
    cpu_set_t allowed;
    // It fails only where there are more processors than the set holds.
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  }
  int count = 0;
  const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
  require(end == text.end() && count >= 1 && count <= kMostThreads,
          "FUSIBLE_NUM_THREADS is '{}', but must be a number from 1 to {}", text, kMostThreads);
  return count;
}

// A pool is never destroyed: a forked child has none of its threads to join. The child makes another.
std::atomic<Eigen::ThreadPool*> current_pool = nullptr;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

// It takes no lock, which a fork could leave held.
Eigen::ThreadPool& pool() {
  Eigen::ThreadPool* existing = current_pool;
  if (existing != nullptr) return *existing;
  auto made = std::make_unique<Eigen::ThreadPool>(configured_threads() - 1);
  return current_pool.compare_exchange_strong(existing, made.get()) ? *made.release() : *existing;
}

// Lets threads join a caller's work until the caller has finished. Those that come late find it closed.
class Team {
 public:
  Team(std::int64_t count, const std::function<void(Tasks&)>& worker) : tasks_(count), worker_(worker) {}

  void join() {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    ++working_;
    lock.unlock();
    try {
      worker_(tasks_);
      lock.lock();
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
    }
    closed_ = true;
    if (--working_ == 0) finished_.notify_one();
  }

  // After the caller's own `join`.
  void wait() {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (working_ != 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] { return working_ == 0; });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  Tasks tasks_;
  const std::function<void(Tasks&)>& worker_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::atomic<int> working_ = 0;
  bool closed_ = false;
  std::exception_ptr failure_;
};

class Rounds {
 public:
  Rounds(std::int64_t rounds, int parts) : rounds_(rounds), parts_(parts), started_(parts) {}

  void join(int own_part, const std::function<void(std::int64_t, int)>& work) {
    for (std::int64_t round = 0; round < rounds_; round = wait_for_end_of(round)) {
      for (int i = 0; i < parts_; ++i) {
        const int part = (own_part + i) % parts_;
        std::atomic<std::int64_t>& started = started_[part].value;
        std::int64_t expected = round;
        if (started != round || !started.compare_exchange_strong(expected, round + 1)) continue;
        work(round, part);
        ++finished_.value;
      }
    }
  }

  // So that no thread waits for a part that failed.
  void abandon() { finished_.value += rounds_ * parts_; }

 private:
  // Each has a cache line to itself.
  struct alignas(64) Counter {
    std::atomic<std::int64_t> value = 0;
  };

  // Returns the round that is then running.
  std::int64_t wait_for_end_of(std::int64_t round) const {
    for (int polls = 0; finished_.value < (round + 1) * parts_;) {
      if (polls < kPollsBeforeYield) {
        ++polls;
      } else {
        std::this_thread::yield();
      }
    }
    return finished_.value / parts_;
  }

  std::int64_t rounds_;
  int parts_;
  // How many rounds of each part.
  std::vector<Counter> started_;
  Counter finished_;
};

}  // namespace

int threads_for(double cycles) {
  return static_cast<int>(std::clamp(cycles / kLeastCyclesPerThread, 1.0, pool().NumThreads() + 1.0));
}

void share_tasks(std::int64_t count, int threads, const std::function<void(Tasks&)>& worker) {
  if (count == 0) return;
  const auto helpers = std::min<std::int64_t>({count - 1, threads - 1, pool().NumThreads()});
  if (helpers <= 0) {
    Tasks tasks(count);
    return worker(tasks);
  }
  const auto team = std::make_shared<Team>(count, worker);
  for (int i = 0; i < helpers; ++i) pool().Schedule([team] { team->join(); });
  team->join();
  team->wait();
}

void run_rounds(std::int64_t rounds, int parts, const std::function<void(std::int64_t, int)>& work) {
  if (parts == 1) {
    for (std::int64_t round = 0; round < rounds; ++round) work(round, 0);
    return;
  }
  Rounds shared(rounds, parts);
  share_tasks(parts, parts, [&](Tasks& own_parts) {
    try {
      if (const auto part = own_parts.next()) shared.join(static_cast<int>(*part), work);
    } catch (...) {
      shared.abandon();
      throw;
    }
  });
}

}  // namespace fusible::cpu
