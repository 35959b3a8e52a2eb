#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdint>
#include <cstdlib>

namespace fusible {

/// A number from `least` to `most`, drawn by the property that is being checked.
inline std::int64_t draw(std::int64_t least, std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

/// Checks a property on the same cases in every run, unless the environment's RC_PARAMS asks for others.
template <class Property>
void expect_always(Property property) {
  setenv("RC_PARAMS", "seed=1 max_success=2000", 0);
  EXPECT_TRUE(rc::check(property));
}

}  // namespace fusible
