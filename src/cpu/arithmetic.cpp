#include "cpu/arithmetic.h"

#include <concepts>
#include <cstring>
#include <functional>

#include "base/elements.h"

namespace fusible::cpu {
namespace {

using Bool = std::uint8_t;

// The loop that applies a stateless function to each element. The compiler vectorises it.
template <class Result, class... Operands, class Function>
Loop loop_of(Function /*unused*/) {
  return [](const void* const* operands, void* result, std::int64_t count) {
    const auto run = [count](Result* __restrict to, const Operands*... from) {
      for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<Result>(Function()(from[i]...));
    };
    [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      run(static_cast<Result*>(result), static_cast<const Operands*>(operands[kIndex])...);
    }(std::index_sequence_for<Operands...>());
  };
}

// Integers compute as uint64, whose overflow is defined.
template <class T>
auto wrapping(T value) {
  return static_cast<std::conditional_t<std::integral<T>, std::uint64_t, T>>(value);
}

// The least integer over -1 would trap.
template <std::integral T>
bool is_minus_one(T value) {
  return std::is_signed_v<T> && value == static_cast<T>(-1);
}

template <std::integral T>
Loop find_typed_loop(Opcode opcode) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kDivide:
      return loop_of<T, T, T>([](T a, T b) { return b == 0 ? 0 : is_minus_one(b) ? -wrapping(a) : wrapping(a / b); });
    case kRemainder: return loop_of<T, T, T>([](T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; });
    case kAbs: return loop_of<T, T>([](T a) { return a > 0 ? wrapping(a) : -wrapping(a); });
    case kAnd: return loop_of<T, T, T>(std::bit_and());
    case kOr: return loop_of<T, T, T>(std::bit_or());
    case kXor: return loop_of<T, T, T>(std::bit_xor());
    default: bug("an integer op has no loop");
  }
  // clang-format on
}

template <std::floating_point T>
Loop find_typed_loop(Opcode opcode) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kDivide: case kDivideByScale: return loop_of<T, T, T>(std::divides());
    case kRemainder: return loop_of<T, T, T>([](T a, T b) { return std::fmod(a, b); });
    case kAbs: return loop_of<T, T>([](T a) { return std::abs(a); });
    case kPow: return loop_of<T, T, T>([](T a, T b) { return std::pow(a, b); });
    case kFloor: return loop_of<T, T>([](T a) { return std::floor(a); });
    case kCeil: return loop_of<T, T>([](T a) { return std::ceil(a); });
    case kRound: return loop_of<T, T>([](T a) { return std::rint(a); });
    case kSqrt: return loop_of<T, T>([](T a) { return std::sqrt(a); });
    case kExp: return loop_of<T, T>([](T a) { return std::exp(a); });
    case kExpm1: return loop_of<T, T>([](T a) { return std::expm1(a); });
    case kLog: return loop_of<T, T>([](T a) { return std::log(a); });
    case kSin: return loop_of<T, T>([](T a) { return std::sin(a); });
    case kCos: return loop_of<T, T>([](T a) { return std::cos(a); });
    case kErf: return loop_of<T, T>([](T a) { return std::erf(a); });
    case kTanh: return loop_of<T, T>([](T a) { return std::tanh(a); });
    case kSigmoid: return loop_of<T, T>([](T a) { return 1 / (1 + std::exp(-a)); });
    case kSoftplus: return loop_of<T, T>([](T a) { return std::max(a, T{0}) + std::log1p(std::exp(-std::abs(a))); });
    case kLerp: return loop_of<T, T, T, T>([](T a, T b, T t) { return a + t * (b - a); });
    default: bug("a float op has no loop");
  }
  // clang-format on
}

template <class T>
Loop find_loop(Opcode opcode) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kAdd: return loop_of<T, T, T>([](T a, T b) { return wrapping(a) + wrapping(b); });
    case kSubtract: return loop_of<T, T, T>([](T a, T b) { return wrapping(a) - wrapping(b); });
    case kMultiply: return loop_of<T, T, T>([](T a, T b) { return wrapping(a) * wrapping(b); });
    case kNegate: return loop_of<T, T>([](T a) { return -wrapping(a); });
    case kMin: return loop_of<T, T, T>([](T a, T b) { return std::isnan(b) || b < a ? b : a; });
    case kMax: return loop_of<T, T, T>([](T a, T b) { return std::isnan(b) || b > a ? b : a; });
    case kEqual: return loop_of<Bool, T, T>(std::equal_to());
    case kLess: return loop_of<Bool, T, T>(std::less());
    case kLessOrEqual: return loop_of<Bool, T, T>(std::less_equal());
    case kSelect: return loop_of<T, Bool, T, T>([](Bool which, T a, T b) { return which != 0 ? a : b; });
    default: return find_typed_loop<T>(opcode);
  }
  // clang-format on
}

template <std::size_t kSize>
void copy_bytes(const void* const* operands, void* result, std::int64_t count) {
  std::memcpy(result, operands[0], count * kSize);
}

// Null where there is none.
Loop find_float32_kernel(Opcode opcode) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kAdd: return kernels().add;
    case kSubtract: return kernels().subtract;
    case kMultiply: return kernels().times;
    case kDivide: case kDivideByScale: return kernels().divide;
    case kMin: return kernels().minimum;
    case kMax: return kernels().maximum;
    case kLerp: return kernels().lerp;
    case kExp: return kernels().exp;
    case kErf: return kernels().erf;
    case kSin: return kernels().sin;
    case kCos: return kernels().cos;
    case kLog: return kernels().log;
    case kExpm1: return kernels().expm1;
    case kSoftplus: return kernels().softplus;
    case kFloor: return kernels().floor;
    case kCeil: return kernels().ceil;
    case kRound: return kernels().round;
    case kTanh: return kernels().tanh;
    case kSigmoid: return kernels().sigmoid;
    default: return nullptr;
  }
  // clang-format on
}

template <class To, class From>
To convert_element(From value) {
  if constexpr (IsSmallInteger<From>) {
    return convert_element<To>(value.value());
  } else if constexpr (!std::is_arithmetic_v<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (IsSmallInteger<To>) {
    return To(+value);
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::integral<To> && !std::same_as<To, bool> && std::floating_point<From>) {
    return truncate<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
Loop conversion_loop() {
  return loop_of<To, From>([](From value) { return convert_element<To>(value); });
}

}  // namespace

Loop find_loop(Opcode opcode, DType dtype) {
  if (opcode == Opcode::kReinterpret) {
    return size_of(dtype) == sizeof(float) ? copy_bytes<sizeof(float)> : copy_bytes<sizeof(double)>;
  }
  if (const Loop kernel = dtype == DType::kF32 ? find_float32_kernel(opcode) : nullptr) return kernel;
  return visit_element_type(dtype, [&]<class T>(T) -> Loop {
    if constexpr (std::is_arithmetic_v<T>) return find_loop<T>(opcode);
    bug("a tile holds 16-bit floats");
  });
}

Loop find_conversion(DType from, DType to) {
  if (from == DType::kF16 && to == DType::kF32) return kernels().f16_to_f32;
  if (from == DType::kF32 && to == DType::kF16) return kernels().f32_to_f16;
  if (from == DType::kF32 && to == DType::kI8) return kernels().f32_to_i8;
  if (from == DType::kF32 && to == DType::kU8) return kernels().f32_to_u8;
  if (from == DType::kF32 && to == DType::kI32) return kernels().f32_to_i32;
  return visit_element_type(from, [&]<class From>(From) {
    if (to == DType::kBool) return conversion_loop<From, bool>();
    return visit_element_type(to, []<class To>(To) { return conversion_loop<From, To>(); });
  });
}

}  // namespace fusible::cpu
