// Regions whose elements depend on each other's order: Accumulate, Sort and Scatter.
#include <utility>

#include "base/elements.h"
#include "cpu/arithmetic.h"
#include "cpu/launch.h"
#include "cpu/threads.h"

namespace fusible::cpu {
namespace {

template <class T>
T combine(ops::Combine how, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  using enum ops::Combine;
  // clang-format off
  switch (how) {
    case kAdd: return static_cast<Wrapping>(a) + static_cast<Wrapping>(b);
    case kMultiply: return static_cast<Wrapping>(a) * static_cast<Wrapping>(b);
    case kMin: return std::isnan(b) || b < a ? b : a;
    case kMax: return std::isnan(b) || b > a ? b : a;
    case kLogAddExp: return combine(kMax, a, b) + std::log1p(std::exp(a == b ? 0 : -std::fabs(a - b)));
    default: return b;
  }
  // clang-format on
}

class OrderedLaunch final : public HostLaunch {
 public:
  OrderedLaunch(std::shared_ptr<const Region> region, const Sizes& sizes)
      : region_(std::move(region)),
        shape_(evaluate(region_->operands[0].view.shape(), sizes)),
        result_(region_->stores[0].view.axes, sizes) {
    for (const Access& operand : region_->operands) operands_.emplace_back(operand.view.axes, sizes);
  }

  Outcome run(const Addresses& addresses) override {
    const Memory memory(*region_, addresses);
    return visit_element_type(held_, [&]<class T>(T) -> Outcome {
      if constexpr (std::is_arithmetic_v<T>) {
        if (region_->as<anchor::Scatter>() != nullptr) return scatter<T>(memory);
        run_rows<T>(memory);
      }
      return Outcome::kDone;
    });
  }

 private:
  template <class T>
  void run_rows(const Memory& memory) const {
    constexpr double kCycles = 8;
    if (result_.size() == 0) return;
    const int64_t columns = shape_[1];
    const int64_t task_rows = ceil_div(kTile, columns);
    const int threads = threads_for(kCycles * static_cast<double>(operands_[0].size()));
    share_tasks(ceil_div(shape_[0], task_rows), threads, [&](Tasks& tasks) {
      std::vector<T> values(columns);
      while (const auto task = tasks.next()) {
        for (int64_t row = *task * task_rows; row < std::min((*task + 1) * task_rows, shape_[0]); ++row) {
          read(memory.operand(0), operands_[0], row * columns, columns, {values.data(), held_});
          region_->as<anchor::Sort>() != nullptr ? sort(memory, row, values) : accumulate(memory, row, values);
        }
      }
    });
  }

  template <class T>
  void accumulate(const Memory& memory, int64_t row, std::vector<T>& values) const {
    const ops::Combine how = region_->as<anchor::Accumulate>()->combine;
    std::partial_sum(values.begin(), values.end(), values.begin(), [how](T a, T b) { return combine(how, a, b); });
    write(memory.store(0), result_, row * shape_[1], shape_[1], {values.data(), held_});
  }

  template <class T>
  void sort(const Memory& memory, int64_t row, const std::vector<T>& values) const {
    const int64_t wanted = result_.size() / shape_[0];
    const bool descending = region_->as<anchor::Sort>()->descending;
    const auto is_less = [&](int64_t a, int64_t b) {
      return values[a] < values[b] || (std::isnan(values[b]) && !std::isnan(values[a]));
    };
    Shape order = first_integers(shape_[1]);
    std::partial_sort(order.begin(), order.begin() + wanted, order.end(), [&](int64_t a, int64_t b) {
      return is_less(a, b) ? !descending : is_less(b, a) ? descending : a < b;
    });
    write(memory.store(0), result_, row * wanted, wanted, {order.data(), DType::kI64});
  }

  template <class T>
  Outcome scatter(const Memory& memory) const {
    std::array<T, kTile> old;
    std::array<T, kTile> updates;
    for (int64_t first = 0; first < result_.size(); first += kTile) {
      const int64_t count = std::min(kTile, result_.size() - first);
      void* data = read_or_borrow(memory.operand(0), operands_[0], first, count, {old.data(), held_});
      write(memory.store(0), result_, first, count, {data, held_});
    }
    const ops::Combine how = region_->as<anchor::Scatter>()->combine;
    const Line& positions = operands_[ops::Scatter::kPositions];
    const int64_t width = shape_[1];
    Outcome outcome = Outcome::kDone;
    const auto row_of = [&](int64_t i) {
      return static_cast<int64_t*>(memory.operand(ops::Scatter::kPositions).address)[positions.offset_of(i)];
    };
    for (int64_t i = 0, rows = 1; i < positions.size(); i += std::exchange(rows, 1)) {
      const int64_t row = row_of(i);
      const bool is_valid = row >= 0 && row < shape_[0];
      if (!is_valid) outcome = Outcome::kClampedAnIndex;
      // Rows that follow each other move as one, as those of an assignment to a slice do.
      while (is_valid && i + rows < positions.size() && row + rows < shape_[0] && row_of(i + rows) == row + rows)
        ++rows;
      for (int64_t column = 0; is_valid && column < rows * width; column += kTile) {
        const int64_t count = std::min(kTile, rows * width - column);
        read(memory.operand(ops::Scatter::kUpdates), operands_[ops::Scatter::kUpdates], i * width + column, count,
             {updates.data(), held_});
        if (how != ops::Combine::kReplace) {
          read(memory.store(0), result_, row * width + column, count, {old.data(), held_});
          for (int64_t k = 0; k < count; ++k) updates[k] = combine(how, old[k], updates[k]);
        }
        write(memory.store(0), result_, row * width + column, count, {updates.data(), held_});
      }
    }
    return outcome;
  }

  std::shared_ptr<const Region> region_;
  DType held_ = held_as(region_->operands[0].dtype);
  Shape shape_;  // Of operand 0.
  std::vector<Line> operands_;
  Line result_;
};

}  // namespace

std::shared_ptr<Executable> load_ordered(const Region& region) {
  const bool is_ordered = region.as<anchor::Accumulate>() != nullptr || region.as<anchor::Sort>() != nullptr ||
                          region.as<anchor::Scatter>() != nullptr;
  return is_ordered ? std::make_shared<HostExecutable<Region, OrderedLaunch>>(region) : nullptr;
}

}  // namespace fusible::cpu
