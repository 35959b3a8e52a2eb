#include "base/progress.h"

#include <utility>

#include "fusible/interrupt.h"

namespace fusible {
namespace {

const ProgressScope::Listener*& current_listener() {
  thread_local const ProgressScope::Listener* listener = nullptr;
  return listener;
}

}  // namespace

ProgressScope::ProgressScope(const Listener& listener) : outer_(std::exchange(current_listener(), &listener)) {}

ProgressScope::~ProgressScope() { current_listener() = outer_; }

void report_progress(std::string_view doing) {
  check_for_interrupt();
  if (const auto* listener = current_listener(); listener != nullptr && *listener) (*listener)(doing);
}

}  // namespace fusible
