#include "cpu/weights.h"

#include <ranges>

#include "cpu/threads.h"

namespace fusible::cpu {
namespace {

Line without_repeats(const Line& line) {
  std::vector<Line::Run> factors = line.factors();
  std::erase_if(factors, [](const Line::Run& factor) { return factor.stride == 0; });
  if (line.size() == 0) factors.push_back({0, 0});
  return Line(factors);
}

// The index of each element in `without_repeats(line)`.
Line places_without_repeats(const Line& line) {
  std::vector<Line::Run> factors = line.factors();
  int64_t count = 1;
  for (Line::Run& factor : factors | std::views::reverse) {
    if (factor.stride == 0) continue;
    factor.stride = count;
    count *= factor.size;
  }
  return Line(factors);
}

// How many floats one k of this many columns takes.
int64_t packed_width(int64_t columns) {
  const int64_t rest = columns % kernels().panel_width;
  return rest < kernels().vector_width ? columns : round_up(columns, kernels().vector_width);
}

}  // namespace

Weights::Weights(const WeightsView& view, WeightsStore* store)
    : view_{without_repeats(view.matrices), view.columns, view.depth, view.interleaved},
      places_(places_without_repeats(view.matrices)),
      panels_(ceil_div(view.column_count(), kernels().panel_width)),
      matrix_size_(round_up(checked_multiply(packed_width(view.column_count()), depth()), kernels().vector_width)),
      store_(store) {}

std::size_t Weights::bytes() const {
  const int64_t floats = checked_multiply(view_.matrices.size(), matrix_size_);
  return checked_multiply(checked_add(floats, kernels().vector_width), sizeof(float));
}

void Weights::prepare(Pointer source, void* scratch) {
  if (store_ == nullptr) {
    pack(source, static_cast<float*>(scratch));
  } else if (!kept_) {
    kept_ = store_->find_or_pack(source.address, view_, [&] {
      auto memory = allocate_host(bytes());
      pack(source, static_cast<float*>(memory.get()));
      return memory;
    });
  }
  packed_ = static_cast<const float*>(kept_ ? kept_.get() : scratch);
}

void Weights::pack(Pointer source, float* to) const {
  if (depth() == 0) return;
  const int64_t width = kernels().panel_width;
  const int64_t count = view_.matrices.size() * panels_;
  share_tasks(count, threads_for(static_cast<double>(view_.matrices.size() * matrix_size_)), [&](Tasks& tasks) {
    while (const auto panel = tasks.next()) {
      const int64_t matrix = *panel / panels_;
      const int64_t column = *panel % panels_ * width;
      pack_panel(source + view_.matrices.offset_of(matrix), column, to + matrix * matrix_size_ + column * depth());
    }
  });
}

void Weights::pack_panel(Pointer matrix, int64_t first_column, float* to) const {
  const int64_t columns = std::min(kernels().panel_width, view_.column_count() - first_column);
  const int64_t width = packed_width(columns);
  if (columns < width) std::fill_n(to, depth() * width, 0.0F);
  // Read along whichever axis is dense.
  if (view_.columns.inner_stride() == 1 && view_.interleaved.size() == 1) {
    for (int64_t k = 0; k < depth(); ++k) {
      read(matrix + view_.interleaved[0] + view_.depth.offset_of(k), view_.columns, first_column, columns,
           {to + k * width});
    }
    return;
  }
  std::array<float, kTile> tile;
  for (int64_t first_k = 0; first_k < depth(); first_k += kTile) {
    const int64_t count = std::min(kTile, depth() - first_k);
    for (int64_t column = 0; column < columns; ++column) {
      read(matrix + view_.offset_of_column(first_column + column), view_.depth, first_k, count, {tile.data()});
      for (int64_t k = 0; k < count; ++k) to[(first_k + k) * width + column] = tile[k];
    }
  }
}

void Weights::multiply(const float* a, int64_t rows, int64_t matrix, int64_t first_column, int64_t columns, float* sums,
                       int64_t sums_pitch, Hint upcoming) const {
  if (depth() == 0) {
    for (int64_t row = 0; row < rows; ++row) std::fill_n(sums + row * sums_pitch, columns, 0.0F);
    return;
  }
  const float* b = packed_ + places_.offset_of(matrix) * matrix_size_ + first_column * depth();
  kernels().multiply({a, depth(), b, sums, sums_pitch, rows, columns, depth(), upcoming});
}

}  // namespace fusible::cpu
