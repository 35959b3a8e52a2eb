#include "fusible/interrupt.h"

#include <atomic>

namespace fusible {
namespace {

std::atomic<void (*)()> current_check = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) { current_check = check; }

void check_for_interrupt() {
  if (void (*check)() = current_check) check();
}

}  // namespace fusible
