#include "cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "base/printable.h"

namespace fusible::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class ProgressLine {
 public:
  void show(std::string_view doing) {
    const std::scoped_lock lock(mutex_);
    doing_ = printable(doing);
    if (!painter_.joinable()) painter_ = std::jthread([this](const std::stop_token& stop) { paint(stop); });
  }

  void print_above(std::string_view line) {
    const std::scoped_lock lock(mutex_);
    erase();
    fmt::print(stderr, "fusible: {}\n", printable(line));
  }

  void end() {
    painter_ = {};
    erase();
  }

 private:
  void paint(const std::stop_token& stop) {
    const Clock::time_point start = Clock::now();
    std::unique_lock lock(mutex_);
    while (!std::condition_variable_any().wait_for(lock, stop, 500ms, [&] { return stop.stop_requested(); })) {
      // The terminal cuts a long line short, where wrapping it would leave old lines behind.
      fmt::print(stderr, "\r\x1b[K\x1b[?7lfusible: {} s: {}\x1b[?7h", (Clock::now() - start) / 1s, doing_);
      is_shown_ = true;
    }
  }

  void erase() {
    if (std::exchange(is_shown_, false)) fmt::print(stderr, "\r\x1b[K");
  }

  std::mutex mutex_;
  std::string doing_;
  bool is_shown_ = false;
  std::jthread painter_;
};

ProgressLine& progress_line() {
  static ProgressLine line;
  return line;
}

}  // namespace

void say(std::string_view line) { progress_line().print_above(line); }

void show_progress(std::string_view doing) {
  if (isatty(STDERR_FILENO) != 0) progress_line().show(doing);
}

void end_progress() { progress_line().end(); }

}  // namespace fusible::cli
