// Makes the inputs that a caller has into those that the model takes.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <utility>

#include "base/elements.h"
#include "base/tensor.h"
#include "fusible/inspect.h"

namespace fusible {
namespace {

template <class T>
constexpr bool kIsReal =
    std::is_floating_point_v<T> || std::is_same_v<T, Eigen::half> || std::is_same_v<T, Eigen::bfloat16>;

// Elements pass through a block of Wide, so that there is a loop for each type and not for each pair of types.
template <class Wide, class T>
constexpr bool kPassesThrough = std::is_integral_v<Wide> ? std::is_integral_v<T> : kIsReal<T>;

[[noreturn]] void refuse_value(auto value) { fail("its value {} does not fit", value); }

template <class Wide, class T>
void widen(const std::byte* from, std::span<Wide> block) {
  for (Wide& wide : block) {
    T element{};
    std::memcpy(static_cast<void*>(&element), from, sizeof element);
    from += sizeof element;
    if constexpr (std::is_integral_v<T>) {
      if (!std::in_range<Wide>(element)) refuse_value(element);
    }
    wide = static_cast<Wide>(element);  // NOLINT(bugprone-signed-char-misuse): it is a number.
  }
}

template <class T>
void narrow(std::span<const int64_t> block, T* to, bool is_bool) {
  for (const int64_t wide : block) {
    if (!std::in_range<T>(wide) || (is_bool && wide > 1)) refuse_value(wide);
    *to++ = static_cast<T>(wide);
  }
}

template <class T>
void narrow(std::span<const double> block, T* to, bool /*is_bool*/) {
  for (const double wide : block) {
    *to = static_cast<T>(wide);
    if (std::isinf(static_cast<double>(*to++)) && !std::isinf(wide)) refuse_value(wide);
  }
}

template <class Wide>
Tensor convert_through(const Tensor& from, DType dtype) {
  const Tensor to = Tensor::allocate(dtype, from.shape);
  std::array<Wide, 1024> room;
  for (int64_t done = 0, count = from.count(); done < count; done += std::ssize(room)) {
    const std::span<Wide> block(room.data(), std::min(std::ssize(room), count - done));
    visit_element_type(from.dtype, [&]<class T>(T) {
      if constexpr (kPassesThrough<Wide, T>) widen<Wide, T>(from.as<std::byte>() + done * sizeof(T), block);
    });
    visit_element_type(dtype, [&]<class T>(T) {
      if constexpr (kPassesThrough<Wide, T>) narrow(block, to.as<T>() + done, dtype == DType::kBool);
    });
  }
  return to;
}

// Integers never become floats: they are often pixels or samples that have not been scaled yet.
Tensor convert_input(const Tensor& input, const TensorInfo& info) {
  const std::string mismatch =
      fmt::format("input '{}' is {}, but the model takes {}", info.name, name_of(input.dtype), name_of(info.dtype));
  require(is_float(input.dtype) == is_float(info.dtype) && !is_code(input.dtype) && !is_code(info.dtype) &&
              input.device == Device{},
          "{}", mismatch);
  return in_context(mismatch, [&] {
    return is_float(info.dtype) ? convert_through<double>(input, info.dtype)
                                : convert_through<int64_t>(input, info.dtype);
  });
}

}  // namespace

const TensorInfo& find_input(std::span<const TensorInfo> expected, std::string_view name) {
  const auto found = std::ranges::find(expected, name, &TensorInfo::name);
  require(found != expected.end(), "the model has no input '{}'; its inputs are '{}'", name,
          fmt::join(expected | std::views::transform(&TensorInfo::name), "', '"));
  return *found;
}

std::vector<Tensor> order_inputs(std::span<const TensorInfo> expected, const NamedTensors& inputs) {
  for (const std::string& name : std::views::keys(inputs)) find_input(expected, name);
  std::vector<Tensor> ordered;
  for (const TensorInfo& info : expected) {
    const auto found = inputs.find(info.name);
    require(found != inputs.end(), "input '{}' ({} {}) is missing", info.name, name_of(info.dtype), info.shape_text);
    ordered.push_back(found->second.dtype == info.dtype ? found->second : convert_input(found->second, info));
  }
  return ordered;
}

}  // namespace fusible
