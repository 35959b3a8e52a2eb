#include "fusible/profile.h"

#include "target.h"

void fusible::fuzz(std::string_view bytes) {
  for (const PlanReport& plan : parse_profiles(bytes)) {
    to_text(plan);
    to_html(plan);
    to_trace(plan);
  }
}
