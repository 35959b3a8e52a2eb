// The symbols that sizes are made of.
#pragma once

#include <set>

#include "ir/dim.h"

namespace fusible {

using Symbols = std::set<int>;

Symbols symbols_of(std::span<const Dim> dims);

}  // namespace fusible
