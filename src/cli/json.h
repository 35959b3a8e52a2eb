#pragma once

#include <nlohmann/json.hpp>

namespace fusible::cli {

using Json = nlohmann::ordered_json;

/// A model's names need not be UTF-8.
inline std::string dump(const Json& json) { return json.dump(1, ' ', false, Json::error_handler_t::replace) + '\n'; }

}  // namespace fusible::cli
