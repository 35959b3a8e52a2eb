#pragma once

#include <stdexcept>

#define FUSIBLE_API __attribute__((visibility("default")))

namespace fusible {

/// Every refusal and failure. The message names the cause.
class FUSIBLE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fusible
