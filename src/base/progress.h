// Lets the slow stages of a build say what they are doing, without a listener in each of their signatures.
#pragma once

#include <functional>
#include <string_view>

namespace fusible {

/// While it lives, the listener gets this thread's reports.
class ProgressScope {
 public:
  using Listener = std::function<void(std::string_view)>;

  explicit ProgressScope(const Listener& listener);
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;
  ~ProgressScope();

 private:
  const Listener* outer_;
};

void report_progress(std::string_view doing);

}  // namespace fusible
