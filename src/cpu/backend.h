#pragma once

#include <memory>

#include "plan/backend.h"

namespace fusible::cpu {

/// Runs regions on the calling thread and a shared pool. It needs no NVIDIA library.
std::shared_ptr<Backend> make_backend();

}  // namespace fusible::cpu
