#include "cpu/threads.h"

#include <gmock/gmock.h>

#include <thread>

#include "base/error.h"

namespace fusible::cpu {
namespace {

constexpr int kThreads = 4;

std::vector<int> count_visits(int tasks_count) {
  std::vector<int> visits(tasks_count);
  share_tasks(tasks_count, kThreads, [&](Tasks& tasks) {
    while (const auto task = tasks.next()) ++visits[*task];
  });
  return visits;
}

// Gives two tasks, of which the first waits for the second to start.
bool runs_on_two_threads() {
  std::atomic<int> started = 0;
  std::atomic<bool> met = true;
  share_tasks(2, 2, [&](Tasks& tasks) {
    while (tasks.next()) {
      ++started;
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
      while (started < 2 && met) met = met && std::chrono::steady_clock::now() < deadline;
    }
  });
  return met;
}

TEST(Threads, DoEachTaskOnce) {
  for (const int count : {0, 1, 2, 1000}) EXPECT_EQ(count_visits(count), std::vector(count, 1));
}

TEST(Threads, ServeSeveralCallersAndNestedWork) {
  const auto nest = [] {
    share_tasks(50, kThreads, [](Tasks& tasks) {
      while (tasks.next()) EXPECT_EQ(count_visits(100), std::vector(100, 1));
    });
  };
  const std::jthread first(nest);
  const std::jthread second(nest);
  nest();
}

TEST(Threads, PassOnAFailure) {
  const auto fail_in_a_task = [](Tasks& tasks) {
    while (const auto task = tasks.next()) require(*task != 70, "task 70");
  };
  EXPECT_THROW(share_tasks(100, kThreads, fail_in_a_task), Error);
  EXPECT_THROW(run_rounds(1000, kThreads, [](int64_t round, int part) { require(round != 700 || part != 1, "part"); }),
               Error);
}

TEST(Threads, StartARoundAfterTheOneBefore) {
  std::vector<std::atomic<int64_t>> finished(kThreads);
  run_rounds(2000, kThreads, [&](int64_t round, int part) {
    for (const auto& other : finished) EXPECT_GE(other, round);
    EXPECT_EQ(finished[part]++, round);
  });
  for (const auto& rounds : finished) EXPECT_EQ(rounds, 2000);
}

TEST(Threads, WorkAgainInAForkedChild) {
  count_visits(100);
  const auto child = [] {
    setenv("FUSIBLE_NUM_THREADS", "2", 1);
    _exit(runs_on_two_threads() ? 0 : 1);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}

TEST(Threads, RefuseABadSetting) {
  const auto child = [](const char* setting) {
    setenv("FUSIBLE_NUM_THREADS", setting, 1);
    try {
      count_visits(100);
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      _exit(1);
    }
  };
  for (const char* setting : {"0", "-1", "2x", "99999999999"}) {
    EXPECT_EXIT(child(setting), testing::ExitedWithCode(1), "FUSIBLE_NUM_THREADS is '.*', but must be a number");
  }
}

}  // namespace
}  // namespace fusible::cpu
