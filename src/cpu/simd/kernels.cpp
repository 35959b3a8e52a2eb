// Built once for each instruction set (cmake/cpu.cmake), on Eigen's vector types. Eigen's own matrix product would
// pack the weights again in every step of a recurrence, so the product here takes them packed.
#include "cpu/simd/kernels.h"

#include <Eigen/Core>
#include <cstring>
#include <limits>
#include <numbers>
#include <utility>

#ifndef FUSIBLE_SIMD
#define FUSIBLE_SIMD baseline
#endif

// NOLINTBEGIN(*-avoid-c-arrays): std::array would drop a vector type's attributes.
namespace fusible::cpu::FUSIBLE_SIMD {
namespace {

using namespace Eigen::internal;  // NOLINT(google-build-using-namespace)
using std::int64_t;
using Vector = packet_traits<float>::type;

constexpr int64_t kLanes = packet_traits<float>::size;
// A block's sums fill three quarters of the registers.
constexpr int kBlockRows = 6;
constexpr int kPanelVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
// Two multiply-adds start in each cycle, and take four.
constexpr int kSumsInFlight = 8;
// Keeps a panel in a near cache while the rows pass, and long sums accurate.
constexpr int64_t kDepthBlock = 320;
constexpr int64_t kCacheLine = 64;

Vector splat(float value) { return pset1<Vector>(value); }

// These move the first `count` lanes, for a count from 1 to kLanes. SSE2 and NEON have no masks.
template <class V = Vector>
V load_first(const float* from, int64_t count) {
  if constexpr (unpacket_traits<V>::masked_load_available) {
    return ploadu<V>(from, static_cast<typename unpacket_traits<V>::mask_t>((1 << count) - 1));
  } else {
    V vector = splat(0);
    std::memcpy(&vector, from, count * sizeof(float));
    return vector;
  }
}

template <class V>
void store_first(float* to, V vector, int64_t count) {
  if constexpr (unpacket_traits<V>::masked_store_available) {
    pstoreu(to, vector, static_cast<typename unpacket_traits<V>::mask_t>((1 << count) - 1));
  } else {
    std::memcpy(to, &vector, count * sizeof(float));
  }
}

// Into the second-level cache. Any address is allowed.
void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

struct Block {
  int64_t row, column, first_k, end_k;
  // A block of several rows prefetches a line for each k, from here on.
  std::uintptr_t later_weights = 0;
};

// Only the last vector may reach past the last column.
template <int kRows, int kVectors>
void multiply_block(const Multiplication& m, const Block& block) {
  const float* a = m.a + block.row * m.a_pitch;
  const float* b = m.b + block.column * m.depth;
  const int64_t last_lanes = m.columns - block.column - (kVectors - 1) * kLanes;
  const int64_t width = kVectors == 1 ? std::min(last_lanes, kLanes) : std::min(kVectors * kLanes, kPanelWidth);
  Vector sums[kRows][kVectors] = {};
#pragma GCC unroll 2
  for (int64_t k = block.first_k; k < block.end_k; ++k) {
    if constexpr (kRows > 2) prefetch(block.later_weights + (k - block.first_k) * kCacheLine);
    for (int row = 0; row < kRows; ++row) {
      const Vector factor = splat(a[row * m.a_pitch + k]);
      for (int i = 0; i < kVectors; ++i) {
        const float* weights = b + (i / kPanelVectors * m.depth + k) * width + i % kPanelVectors * kLanes;
        sums[row][i] = pmadd(factor, ploadu<Vector>(weights), sums[row][i]);
      }
    }
  }
  const int64_t pitch = m.sums_pitch;
  const bool adds = block.first_k > 0;
  float* const corner = m.sums + block.row * pitch + block.column;
  const Hint hint = m.upcoming;
  const std::uintptr_t upcoming = hint.corner + block.row * hint.row_pitch + block.column * hint.column_pitch;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      float* to = corner + row * pitch + i * kLanes;
      if (kRows > 2 && !adds) prefetch(upcoming + row * hint.row_pitch + i * kLanes * hint.column_pitch);
      if (i + 1 < kVectors || last_lanes >= kLanes) {
        pstoreu(to, adds ? padd(sums[row][i], ploadu<Vector>(to)) : sums[row][i]);
      } else {
        store_first(to, adds ? padd(sums[row][i], load_first(to, last_lanes)) : sums[row][i], last_lanes);
      }
    }
  }
}

template <std::size_t... kIndex>
void multiply_in_panel(const Multiplication& m, const Block& block, int64_t rows,
                       std::index_sequence<kIndex...> /*unused*/) {
  static constexpr void (*kBySize[])(const Multiplication&, const Block&) = {
      multiply_block<kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
  const int64_t columns = std::min(kPanelWidth, m.columns - block.column);
  kBySize[(rows - 1) * kPanelVectors + (columns - 1) / kLanes](m, block);
}

void multiply_in_panel(const Multiplication& m, const Block& block, int64_t rows) {
  multiply_in_panel(m, block, rows, std::make_index_sequence<kBlockRows * kPanelVectors>());
}

template <class Visit>
void for_each_depth_block(const Multiplication& m, int64_t column, Visit&& visit) {
  const int64_t blocks = (m.depth + kDepthBlock - 1) / kDepthBlock;
  const int64_t size = blocks == 1 ? m.depth : (m.depth + blocks - 1) / blocks;
  for (int64_t k = 0; k < m.depth; k += size) visit(Block{0, column, k, std::min(k + size, m.depth)});
}

// So few rows need several panels at once to keep the multipliers busy.
template <int kRows>
void multiply_few_rows(const Multiplication& m) {
  constexpr int kVectors = kSumsInFlight / kRows;
  int64_t column = 0;
  for (; column + (kVectors - 1) * kLanes < m.columns; column += kVectors * kLanes) {
    for_each_depth_block(m, column, [&](const Block& block) { multiply_block<kRows, kVectors>(m, block); });
  }
  for (; column < m.columns; column += kPanelWidth) {
    for_each_depth_block(m, column, [&](const Block& block) { multiply_in_panel(m, block, kRows); });
  }
}

void multiply_many_rows(const Multiplication& m) {
  // Even blocks: 5 + 4 + 4 rows run faster than 6 + 6 + 1.
  const int64_t blocks = (m.rows + kBlockRows - 1) / kBlockRows;
  const int64_t least = m.rows / blocks;
  const int64_t larger = m.rows % blocks;
  constexpr int64_t kLinesPerK = std::max<int64_t>(kPanelWidth * sizeof(float) / kCacheLine, 1);
  for (int64_t column = 0; column < m.columns; column += kPanelWidth) {
    for_each_depth_block(m, column, [&](Block block) {
      // The weights are read in the order in which they lie, so the first blocks of rows fetch those that follow.
      const auto following = reinterpret_cast<std::uintptr_t>(m.b + column * m.depth + block.end_k * kPanelWidth);
      for (int64_t i = 0; i < blocks; ++i) {
        const int64_t rows = i < larger ? least + 1 : least;
        block.later_weights = following + i % kLinesPerK * (block.end_k - block.first_k) * kCacheLine;
        multiply_in_panel(m, block, rows);
        block.row += rows;
      }
    });
  }
}

void multiply(const Multiplication& m) {
  if (m.rows == 1) return multiply_few_rows<1>(m);
  if (m.rows == 2) return multiply_few_rows<2>(m);
  multiply_many_rows(m);
}

// Fewer lanes than all are for one vector only.
template <int kVectors>
[[gnu::always_inline]] inline void sum_taps_at(const TapSum& t, int64_t row, int64_t column, int64_t lanes) {
  const auto load = [&](const float* from) { return lanes == kLanes ? ploadu<Vector>(from) : load_first(from, lanes); };
  Vector sums[kVectors] = {};
  for (int64_t tap = 0; tap < t.taps; ++tap) {
    const float* values = t.values[tap] + (t.offset + row * t.pitch + column);
    const float* weights = t.weights + tap * t.weights_pitch + column;
    for (int i = 0; i < kVectors; ++i) sums[i] = pmadd(load(values + i * kLanes), load(weights + i * kLanes), sums[i]);
  }
  float* const to = t.sums + row * t.columns + column;
  for (int i = 0; i < kVectors; ++i)
    lanes == kLanes ? pstoreu(to + i * kLanes, sums[i]) : store_first(to, sums[i], lanes);
}

// A few columns at a time, whose weights then stay in the first-level cache while the rows pass.
void sum_taps(const TapSum& t) {
  int64_t column = 0;
  for (; column + 4 * kLanes <= t.columns; column += 4 * kLanes) {
    for (int64_t row = 0; row < t.rows; ++row) sum_taps_at<4>(t, row, column, kLanes);
  }
  for (; column + 2 * kLanes <= t.columns; column += 2 * kLanes) {
    for (int64_t row = 0; row < t.rows; ++row) sum_taps_at<2>(t, row, column, kLanes);
  }
  for (; column < t.columns; column += kLanes) {
    for (int64_t row = 0; row < t.rows; ++row) sum_taps_at<1>(t, row, column, std::min(kLanes, t.columns - column));
  }
}

// Highest power first.
template <std::size_t kCount>
Vector polynomial(Vector x, const float (&terms)[kCount]) {
  Vector sum = splat(terms[0]);
  for (std::size_t i = 1; i < kCount; ++i) sum = pmadd(sum, x, splat(terms[i]));
  return sum;
}

// Added to a small number, it leaves that number's nearest integer in the low bits, biased as an exponent.
constexpr float kRounder = 0x1.8p23F + 127;

Vector rounded_log2_of_exp(Vector x) { return pmadd(x, splat(std::numbers::log2e_v<float>), splat(kRounder)); }

template <class V>
V power_of_two(V rounded) {
  return preinterpret<V>(plogical_shift_left<23>(preinterpret<typename unpacket_traits<V>::integer_packet>(rounded)));
}

// (exp(x) - 1) / x, for |x| up to log(2) / 2.
constexpr float kExpTerms[] = {
    1.9875691500e-4F, 1.3981999507e-3F, 8.3334519073e-3F, 4.1665795894e-2F, 1.6666665459e-1F, 5.0000001201e-1F, 1.0F};

// exp(x) / 2^power, by the method of Cephes' expf.
Vector reduced_exp(Vector x, Vector power) {
  const Vector r = pmadd(power, splat(2.12194440e-4F), pmadd(power, splat(-0.693359375F), x));
  return pmadd(polynomial(r, kExpTerms), r, splat(1));
}

// Eigen's exp never reaches 0.
Vector exp(Vector x) {
  x = pmin(pmax(x, splat(-105)), splat(89));
  const Vector power = psub(rounded_log2_of_exp(x), splat(kRounder));
  return pldexp(reduced_exp(x, power), power);
}

// For x <= 0. A result below 2^-126 becomes 0, since subnormal numbers are slow.
Vector normal_exp(Vector x) {
  x = pmax(x, splat(-88));
  const Vector rounded = rounded_log2_of_exp(x);
  return pmul(reduced_exp(x, psub(rounded, splat(kRounder))), power_of_two(rounded));
}

// Eigen's sigmoid and tanh are several units off near 1, which a gate multiplies into a state in every step.
// These take the distance from 1, which is accurate, and round once. A distance below 2^-126 becomes 0.
Vector sigmoid_of_negative(Vector x) {
  const Vector power = normal_exp(x);
  return pdiv(power, padd(splat(1), power));
}

Vector sigmoid(Vector x) {
  const Vector lower = sigmoid_of_negative(por(x, splat(-0.0F)));
  return x < splat(0) ? lower : psub(splat(1), lower);
}

Vector tanh(Vector x) {
  const Vector size = pabs(x);
  // Near 0 the distance from 1 cancels. This is the polynomial of Cephes' tanhf, for |x| < 0.625.
  const Vector square = pmul(x, x);
  const Vector series = polynomial(
      square, {-5.70498872745e-3F, 2.06390887954e-2F, -5.37397155531e-2F, 1.33314422036e-1F, -3.33332819422e-1F});
  const Vector small = pmadd(pmul(series, square), size, size);
  const Vector large = pmadd(splat(-2), sigmoid_of_negative(pmul(splat(-2), size)), splat(1));
  return por(size < splat(0.625F) ? small : large, pxor(x, size));
}

// Eigen's erf never reaches 1, so GELU would not vanish far below 0. These are the polynomials of Cephes' erff for
// |x| < 1, and beyond it Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
Vector erf(Vector x) {
  const Vector size = pabs(x);
  const Vector square = pmul(x, x);
  const Vector small = pmul(
      size,
      polynomial(square, {7.853861353153693e-5F, -8.010193625184903e-4F, 5.188327685732524e-3F, -2.685381193529856e-2F,
                          1.128358514861418e-1F, -3.761262582423300e-1F, 1.128379165726710F}));
  const Vector t = pdiv(splat(1), pmadd(size, splat(0.3275911F), splat(1)));
  const Vector tail = polynomial(t, {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F});
  const Vector large = psub(splat(1), pmul(tail, normal_exp(pnegate(square))));
  return por(size < splat(1) ? small : large, pxor(x, size));
}

// Eigen's log takes a subnormal number for the least normal one.
Vector log(Vector x) {
  const Vector is_tiny = pcmp_lt(x, splat(0x1p-100F));
  const Vector scaled = plog(pselect(is_tiny, pmul(x, splat(0x1p32F)), x));
  return psub(scaled, pand(is_tiny, splat(32 * std::numbers::ln2_v<float>)));
}

Vector expm1(Vector x) {
  const Vector small = pmul(x, polynomial(x, kExpTerms));
  return pselect(pcmp_lt(pabs(x), splat(0.34F)), small, psub(exp(x), splat(1)));
}

// The quotient makes up for what 1 + power has rounded away.
Vector softplus(Vector x) {
  const Vector power = exp(pnegate(pabs(x)));
  const Vector kept = psub(padd(splat(1), power), splat(1));
  const Vector tail = pmul(plog(padd(splat(1), power)), pdiv(power, kept));
  return padd(pmax(x, splat(0)), pselect(pcmp_eq(kept, splat(0)), power, tail));
}

Vector floor(Vector x) { return pfloor(x); }
Vector ceil(Vector x) { return pceil(x); }
Vector round(Vector x) { return print(x); }
Vector sin(Vector x) { return psin(x); }
Vector cos(Vector x) { return pcos(x); }

// The compiler's own comparisons stay in mask registers, where Eigen's do not.
auto is_nan(Vector x) { return x != x; }  // NOLINT(misc-redundant-expression)

Vector add(Vector a, Vector b) { return padd(a, b); }
Vector subtract(Vector a, Vector b) { return psub(a, b); }
Vector times(Vector a, Vector b) { return pmul(a, b); }
Vector divide(Vector a, Vector b) { return pdiv(a, b); }
Vector minimum(Vector a, Vector b) { return (b < a) | is_nan(b) ? b : a; }
Vector maximum(Vector a, Vector b) { return (b > a) | is_nan(b) ? b : a; }

// From the nearer end, so that a state that a gate near 1 keeps does not drift.
Vector lerp(Vector a, Vector b, Vector t) {
  const Vector is_nearer_a = pcmp_lt(t, splat(0.5F));
  return pmadd(pselect(is_nearer_a, t, psub(t, splat(1))), psub(b, a), pselect(is_nearer_a, a, b));
}

template <auto kFunction, std::size_t... kOperand>
[[gnu::flatten]] void transform(const void* const* operands, void* result, int64_t count) {
  const float* const from[] = {static_cast<const float*>(operands[kOperand])...};
  auto* to = static_cast<float*>(result);
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) pstoreu(to + i, kFunction(ploadu<Vector>(from[kOperand] + i)...));
  if (i < count) store_first(to + i, kFunction(load_first(from[kOperand] + i, count - i)...), count - i);
}

template <auto kFunction>
[[gnu::flatten]] float fold(const float* values, int64_t count, float neutral) {
  Vector totals = splat(neutral);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) totals = kFunction(totals, ploadu<Vector>(values + i));
  if (i < count) {
    const Vector is_inside = pcmp_lt(plset<Vector>(0), splat(static_cast<float>(count - i)));
    totals = kFunction(totals, pselect(is_inside, load_first(values + i, count - i), splat(neutral)));
  }
  // Eigen's maximum of a vector may drop a NaN. Its sum does not.
  const float nans = predux(pandnot(totals, pcmp_eq(totals, totals)));
  return kFunction == add ? predux(totals) : predux_max(totals) + nans;
}

float sum(const float* values, int64_t count) { return fold<add>(values, count, 0); }
float peak(const float* values, int64_t count) { return fold<maximum>(values, count, -__builtin_inff()); }

template <class Function>
void update(float* values, int64_t count, Function function) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) pstoreu(values + i, function(ploadu<Vector>(values + i)));
  if (i < count) store_first(values + i, function(load_first(values + i, count - i)), count - i);
}

[[gnu::flatten]] void softmax(float* values, int64_t count, float peak) {
  update(values, count, [&](Vector x) { return normal_exp(psub(x, splat(peak))); });
  const Vector inverse = splat(1 / sum(values, count));
  update(values, count, [&](Vector x) { return pmul(x, inverse); });
}

// With a constant number of ways, the compiler turns this into shuffles.
[[gnu::always_inline]] inline void deal(const float* from, int64_t ways, int64_t count, float* to, int64_t pitch) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t way = 0; way < ways; ++way) to[way * pitch + i] = from[i * ways + way];
  }
}

void deinterleave(const float* from, int64_t ways, int64_t count, float* to, int64_t pitch) {
  if (ways == 1) return deal(from, 1, count, to, pitch);
  if (ways == 2) return deal(from, 2, count, to, pitch);
  if (ways == 3) return deal(from, 3, count, to, pitch);
  if (ways == 4) return deal(from, 4, count, to, pitch);
  deal(from, ways, count, to, pitch);
}

template <class From, class To>
void convert(const void* const* operands, void* result, int64_t count) {
  const auto* from = static_cast<const From*>(operands[0]);
  auto* to = static_cast<To*>(result);
  int64_t i = 0;
#ifdef __F16C__  // Eigen 3.4 does not use these instructions.
  for (; i + 8 <= count; i += 8) {
    if constexpr (std::is_same_v<To, float>) {
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
    } else {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
  }
#endif
  for (; i < count; ++i) to[i] = static_cast<To>(from[i]);
}

// As `truncate` in base/elements.h, in a form that the compiler vectorises.
template <class To>
void saturate(const void* const* operands, void* result, int64_t count) {
  constexpr To kMost = std::numeric_limits<To>::max();
  constexpr float kLeast = std::numeric_limits<To>::min(), kAbove = kMost + 1.0;
  const auto* from = static_cast<const float*>(operands[0]);
  To* __restrict to = static_cast<To*>(result);
  for (int64_t i = 0; i < count; ++i) {
    const float x = from[i];
    const float inside = x < kLeast ? kLeast : x < kAbove ? x : 0;
    to[i] = static_cast<To>(static_cast<std::int32_t>(inside) | (x >= kAbove ? kMost : 0));
  }
}

}  // namespace

constinit const Kernels kKernels{.name = EIGEN_MAKESTRING(FUSIBLE_SIMD),
                                 .vector_width = kLanes,
                                 .panel_width = kPanelWidth,
                                 .multiply = multiply,
                                 .sum_taps = sum_taps,
                                 .deinterleave = deinterleave,
                                 .add = transform<add, 0, 1>,
                                 .subtract = transform<subtract, 0, 1>,
                                 .times = transform<times, 0, 1>,
                                 .divide = transform<divide, 0, 1>,
                                 .minimum = transform<minimum, 0, 1>,
                                 .maximum = transform<maximum, 0, 1>,
                                 .lerp = transform<lerp, 0, 1, 2>,
                                 .exp = transform<exp, 0>,
                                 .tanh = transform<tanh, 0>,
                                 .sigmoid = transform<sigmoid, 0>,
                                 .erf = transform<erf, 0>,
                                 .sin = transform<sin, 0>,
                                 .cos = transform<cos, 0>,
                                 .log = transform<log, 0>,
                                 .expm1 = transform<expm1, 0>,
                                 .softplus = transform<softplus, 0>,
                                 .floor = transform<floor, 0>,
                                 .ceil = transform<ceil, 0>,
                                 .round = transform<round, 0>,
                                 .f16_to_f32 = convert<Eigen::half, float>,
                                 .f32_to_f16 = convert<float, Eigen::half>,
                                 .f32_to_i8 = saturate<std::int8_t>,
                                 .f32_to_u8 = saturate<std::uint8_t>,
                                 .f32_to_i32 = saturate<std::int32_t>,
                                 .sum = sum,
                                 .peak = peak,
                                 .softmax = softmax};

}  // namespace fusible::cpu::FUSIBLE_SIMD
// NOLINTEND(*-avoid-c-arrays)
