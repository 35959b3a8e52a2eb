#include "cpu/strided.h"

#include <array>
#include <cstring>

#include "cpu/arithmetic.h"

namespace fusible::cpu {
namespace {

// Holds a tile between its move and its conversion.
struct Staging {
  alignas(64) std::array<std::byte, kTileBytes> bytes;
};

// Elements move as bytes, which may alias any type.
template <class Visit>
void visit_bytes(DType dtype, Visit&& visit) {
  // clang-format off
  switch (size_of(dtype)) {
    case 1: return visit(std::array<std::byte, 1>{});
    case 2: return visit(std::array<std::byte, 2>{});
    case 4: return visit(std::array<std::byte, 4>{});
    default: return visit(std::array<std::byte, 8>{});
  }
  // clang-format on
}

template <class T>
void copy_run(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t count) {
  if (from_stride == 1 && to_stride == 1) {
    if (to != from) std::memcpy(to, from, count * sizeof(T));
  } else if (from_stride == 0 && to_stride == 1) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i, from, sizeof(T));
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, sizeof(T));
  }
}

std::vector<Line::Run> evaluate(std::span<const Axis> axes, const Sizes& sizes) {
  std::vector<Line::Run> factors;
  for (const Axis& axis : axes) {
    for (const Factor& factor : axis) factors.push_back({factor.size.evaluate(sizes), factor.stride.evaluate(sizes)});
  }
  return factors;
}

}  // namespace

Line::Line(std::span<const Run> factors) {
  for (const Run& factor : factors) {
    size_ = checked_multiply(size_, factor.size);
    // An empty line keeps its other factors, so that `offset_of` never divides by zero.
    if (factor.size <= 1) continue;
    Run& outer = factors_.back();
    if (outer.size == 1 || outer.stride == factor.size * factor.stride) {
      outer = {outer.size * factor.size, factor.stride};
    } else {
      factors_.push_back(factor);
    }
  }
}

Line::Line(std::span<const Axis> axes, const Sizes& sizes) : Line(evaluate(axes, sizes)) {}

void convert(Pointer from, Pointer to, int64_t count) {
  find_conversion(from.dtype, to.dtype)(&from.address, to.address, count);
}

void read(Pointer from, const Line& line, int64_t first, int64_t count, Pointer to) {
  if (from.dtype == to.dtype) {
    return visit_bytes(from.dtype, [&]<class T>(T) {
      line.for_each_run(first, count, [&](int64_t done, int64_t offset, int64_t size) {
        copy_run(static_cast<T*>(from.address) + offset, line.inner_stride(), static_cast<T*>(to.address) + done, 1,
                 size);
      });
    });
  }
  Staging staging;
  for (int64_t done = 0; done < count; done += kTile) {
    const int64_t size = std::min(kTile, count - done);
    convert({read_or_borrow(from, line, first + done, size, {&staging, from.dtype}), from.dtype}, to + done, size);
  }
}

void write(Pointer to, const Line& line, int64_t first, int64_t count, Pointer from) {
  if (from.dtype == to.dtype) {
    return visit_bytes(from.dtype, [&]<class T>(T) {
      line.for_each_run(first, count, [&](int64_t done, int64_t offset, int64_t size) {
        copy_run(static_cast<T*>(from.address) + done, 1, static_cast<T*>(to.address) + offset, line.inner_stride(),
                 size);
      });
    });
  }
  Staging staging;
  for (int64_t done = 0; done < count; done += kTile) {
    const int64_t size = std::min(kTile, count - done);
    convert(from + done, {&staging, to.dtype}, size);
    write(to, line, first + done, size, {&staging, to.dtype});
  }
}

void* find_dense(Pointer start, const Line& line, int64_t first, int64_t count, DType dtype) {
  const auto [size, stride] = line.factors().back();
  const bool is_dense = start.dtype == dtype && stride == 1 && first % size + count <= size;
  return is_dense ? (start + line.offset_of(first)).address : nullptr;
}

void* read_or_borrow(Pointer from, const Line& line, int64_t first, int64_t count, Pointer to) {
  if (void* dense = find_dense(from, line, first, count, to.dtype)) return dense;
  read(from, line, first, count, to);
  return to.address;
}

void read_at(Pointer from, std::span<const int64_t> offsets, Pointer to) {
  Staging staging;
  void* gathered = from.dtype == to.dtype ? to.address : &staging;
  visit_bytes(from.dtype, [&]<class T>(T) {
    std::ranges::transform(offsets, static_cast<T*>(gathered),
                           [data = static_cast<const T*>(from.address)](int64_t offset) { return data[offset]; });
  });
  if (from.dtype != to.dtype) convert({gathered, from.dtype}, to, std::ssize(offsets));
}

}  // namespace fusible::cpu
