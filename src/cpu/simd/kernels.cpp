// Built once for each instruction set (cmake/cpu.cmake), on Eigen's vector types. Eigen's own matrix product would
// pack the weights again in every step of a recurrence, so the product here takes them packed.
#include "cpu/simd/kernels.h"

#include <Eigen/Core>
#include <cstring>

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
// Keeps a panel in the first-level cache while the rows pass, and long sums accurate.
constexpr int64_t kDepthBlock = 256;

Vector splat(float value) { return pset1<Vector>(value); }

Vector load_first(const float* from, int64_t count) {
  if (count >= kLanes) return ploadu<Vector>(from);
  Vector vector = splat(0);
  std::memcpy(&vector, from, count * sizeof(float));
  return vector;
}

void store_first(float* to, Vector vector, int64_t count) {
  if (count >= kLanes) return pstoreu(to, vector);
  std::memcpy(to, &vector, count * sizeof(float));
}

struct Block {
  int64_t row, column, first_k, end_k;
};

// Out of line, so that the rare partial vectors do not push the sums out of registers.
[[gnu::noinline]] void write_row(const Vector* sums, float* to, int64_t count, bool adds) {
  for (int64_t i = 0; i < count; i += kLanes, ++sums) {
    store_first(to + i, adds ? padd(*sums, load_first(to + i, count - i)) : *sums, count - i);
  }
}

template <int kRows, int kPanels>
void multiply_block(const Multiplication& m, const Block& block) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const float* a = m.a + block.row * m.a_pitch;
  const float* b = m.b + block.column * m.depth;
  Vector sums[kRows][kVectors] = {};
#pragma GCC unroll 2
  for (int64_t k = block.first_k; k < block.end_k; ++k) {
    for (int row = 0; row < kRows; ++row) {
      const Vector factor = splat(a[row * m.a_pitch + k]);
      for (int i = 0; i < kVectors; ++i) {
        const float* weights = b + (i / kPanelVectors * m.depth + k) * kPanelWidth + i % kPanelVectors * kLanes;
        sums[row][i] = pmadd(factor, pload<Vector>(weights), sums[row][i]);
      }
    }
  }
  const int64_t count = std::min(kVectors * kLanes, m.columns - block.column);
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    Vector finished[kVectors];
    for (int i = 0; i < kVectors; ++i) finished[i] = sums[row][i];
    write_row(finished, m.sums + (block.row + row) * m.sums_pitch + block.column, count, block.first_k > 0);
  }
}

// So few rows need several panels at once to keep the multipliers busy.
template <int kRows>
void multiply_few_rows(const Multiplication& m, Block block) {
  constexpr int kPanels = kSumsInFlight / (kRows * kPanelVectors);
  for (; block.column + kPanels * kPanelWidth <= m.columns; block.column += kPanels * kPanelWidth) {
    multiply_block<kRows, kPanels>(m, block);
  }
  for (; block.column < m.columns; block.column += kPanelWidth) multiply_block<kRows, 1>(m, block);
}

void multiply_many_rows(const Multiplication& m, Block block) {
  static constexpr void (*kByRows[kBlockRows])(const Multiplication&, const Block&) = {
      multiply_block<1, 1>, multiply_block<2, 1>, multiply_block<3, 1>,
      multiply_block<4, 1>, multiply_block<5, 1>, multiply_block<6, 1>};
  // Even blocks: 5 + 4 + 4 rows run faster than 6 + 6 + 1.
  const int64_t blocks = (m.rows + kBlockRows - 1) / kBlockRows;
  const int64_t least = m.rows / blocks;
  const int64_t larger = m.rows % blocks;
  for (; block.column < m.columns; block.column += kPanelWidth) {
    block.row = 0;
    for (int64_t i = 0; i < blocks; ++i) {
      const int64_t rows = i < larger ? least + 1 : least;
      kByRows[rows - 1](m, block);
      block.row += rows;
    }
  }
}

void multiply(const Multiplication& m) {
  const auto multiply_rows = m.rows == 1   ? multiply_few_rows<1>
                             : m.rows == 2 ? multiply_few_rows<2>
                                           : multiply_many_rows;
  for (int64_t k = 0; k < m.depth; k += kDepthBlock) multiply_rows(m, {0, 0, k, std::min(k + kDepthBlock, m.depth)});
}

Vector exp(Vector x) { return pexp(x); }

// Eigen's sigmoid and tanh are several units off near 1, which a gate multiplies into a state in every step.
// These take the distance from 1, which is accurate, and round once.
Vector sigmoid_of_negative(Vector x) {
  const Vector power = pexp(x);
  return pdiv(power, padd(splat(1), power));
}

Vector sigmoid(Vector x) {
  const Vector lower = sigmoid_of_negative(pnegate(pabs(x)));
  return pselect(pcmp_lt(x, splat(0)), lower, psub(splat(1), lower));
}

Vector tanh(Vector x) {
  const Vector size = pabs(x);
  // Near 0 the distance from 1 cancels. This is the polynomial of Cephes' tanhf, for |x| < 0.625.
  const Vector square = pmul(x, x);
  Vector series = splat(-5.70498872745e-3F);
  for (const float term : {2.06390887954e-2F, -5.37397155531e-2F, 1.33314422036e-1F, -3.33332819422e-1F}) {
    series = pmadd(series, square, splat(term));
  }
  const Vector small = pmadd(pmul(series, square), size, size);
  const Vector large = pmadd(splat(-2), sigmoid_of_negative(pmul(splat(-2), size)), splat(1));
  return por(pselect(pcmp_lt(size, splat(0.625F)), small, large), pxor(x, size));
}

template <Vector (*kFunction)(Vector)>
[[gnu::flatten]] void transform(const void* const* operands, void* result, int64_t count) {
  const auto* from = static_cast<const float*>(operands[0]);
  auto* to = static_cast<float*>(result);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) pstoreu(to + i, kFunction(ploadu<Vector>(from + i)));
  if (i < count) store_first(to + i, kFunction(load_first(from + i, count - i)), count - i);
}

template <class From, class To>
void convert(const void* const* operands, void* result, int64_t count) {
  Eigen::ArrayX<To>::Map(static_cast<To*>(result), count) =
      Eigen::ArrayX<From>::Map(static_cast<const From*>(operands[0]), count).template cast<To>();
}

}  // namespace

constinit const Kernels kKernels{.name = EIGEN_MAKESTRING(FUSIBLE_SIMD),
                                 .panel_width = kPanelWidth,
                                 .multiply = multiply,
                                 .exp = transform<exp>,
                                 .tanh = transform<tanh>,
                                 .sigmoid = transform<sigmoid>,
                                 .f16_to_f32 = convert<Eigen::half, float>,
                                 .f32_to_f16 = convert<float, Eigen::half>};

}  // namespace fusible::cpu::FUSIBLE_SIMD
// NOLINTEND(*-avoid-c-arrays)
