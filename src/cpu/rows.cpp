// Regions with a row program. A block of rows is passed over once for each round of reductions, and once more for the
// stores, so a row of any length needs no memory of its own. What is the same along a row is computed once.
#include <limits>
#include <numeric>
#include <utility>

#include "base/elements.h"
#include "cpu/gather.h"
#include "cpu/interpreter.h"
#include "cpu/taps.h"
#include "cpu/threads.h"
#include "ir/phases.h"

namespace fusible::cpu {
namespace {

// A block's loads stay in the first-level cache from one pass to the next.
constexpr int64_t kBlockElements = 8 * kTile;
// Enough for whole cache lines, and few enough to share one image among threads.
constexpr int64_t kMostRowsAcross = 64;

// Folds `count` elements into *total, which it first sets to the result for an empty row if `starts`.
using Fold = void (*)(const void* elements, int64_t count, void* total, bool starts);

template <class T, bool kSums>
void fold(const void* elements, int64_t count, void* total, bool starts) {
  using Limits = std::numeric_limits<T>;
  T result = !starts                ? *static_cast<T*>(total)
             : kSums                ? 0
             : Limits::has_infinity ? -Limits::infinity()
                                    : Limits::lowest();
  const auto combine = [](T a, T b) -> T {
    if constexpr (!kSums) return std::isnan(b) || b > a ? b : a;
    if constexpr (std::is_integral_v<T>) return static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b);
    return a + b;
  };
  if constexpr (std::is_same_v<T, float>) {
    result = combine(result, (kSums ? kernels().sum : kernels().peak)(static_cast<const float*>(elements), count));
  } else {
    for (const T element : std::span(static_cast<const T*>(elements), count)) result = combine(result, element);
  }
  *static_cast<T*>(total) = result;
}

Fold find_fold(const Instruction& reduction) {
  return visit_element_type(reduction.dtype, [&]<class T>(T) -> Fold {
    if constexpr (std::is_arithmetic_v<T>) return reduction.opcode == Opcode::kRowSum ? fold<T, true> : fold<T, false>;
    bug("a row reduction has a 16-bit type");
  });
}

// The code for some values of a program. The number of an input is that of the instruction that it stands for.
TileCode cut_out(const Program& program, const std::vector<int>& wanted, const std::vector<bool>& is_given) {
  Program part;
  std::vector<int> moved;
  for (int number = 0; Instruction instruction : program.instructions()) {
    if (instruction.opcode == Opcode::kInput || is_given[number]) {
      instruction = {Opcode::kInput, instruction.dtype, {}, int64_t{number}};
    } else {
      for (int& operand : instruction.operands) operand = moved[operand];
    }
    moved.push_back(part.add(std::move(instruction)));
    ++number;
  }
  for (const int value : wanted) part.add_output(moved[value]);
  return lower(part.pruned());
}

// First `per_row` runs with an element for each row, and then `per_element` runs over the block.
struct Pass {
  std::vector<int> row_values;
  TileCode per_row, per_element;
  // What each output of `per_element` is folded into. The last pass has none, and stores its outputs.
  std::vector<int> reductions;
};

bool is_stored_once(const Access& store) { return single_stride(store.view.axes[1]) == 0; }

struct Prepared {
  explicit Prepared(Region source) : region(std::move(source)), taps(take_taps(region)) {
    const std::vector<Instruction>& code = region.program.instructions();
    std::vector<bool> inputs(region.first_load_input());
    for (const Access& load : region.loads) inputs.push_back(single_stride(load.view.axes[1]) == 0);
    is_row_value = region.program.find_row_constants(inputs);
    for (std::size_t i = 0; i < code.size(); ++i) {
      is_reduction.push_back(is_row_reduction(code[i].opcode));
      if (code[i].opcode == Opcode::kConstant) is_row_value[i] = false;
    }
    const std::vector<int> rounds = count_phases(region.program);
    for (int round = 1; round <= std::ranges::max(rounds); ++round) {
      std::vector<int> reductions;
      std::vector<int> operands;
      for (int i = 0; i < std::ssize(code); ++i) {
        if (!is_reduction[i] || rounds[i] != round) continue;
        reductions.push_back(i);
        operands.push_back(code[i].operands[0]);
      }
      add_pass(operands, {}).reductions = std::move(reductions);
    }
    std::array<std::vector<int>, 2> stored;
    for (int i = 0; const int output : region.program.outputs()) {
      stored[is_stored_once(region.stores[i++]) ? 1 : 0].push_back(output);
    }
    add_pass(stored[0], stored[1]);
  }

  Pass& add_pass(const std::vector<int>& element_values, std::vector<int> row_values) {
    TileCode per_element = cut_out(region.program, element_values, is_row_value);
    cycles += per_element.cycles();
    for (const TileCode::Input& input : per_element.inputs) {
      if (is_row_value[input.index]) row_values.push_back(input.index);
    }
    TileCode per_row = cut_out(region.program, row_values, is_reduction);
    return passes.emplace_back(Pass{std::move(row_values), std::move(per_row), std::move(per_element)});
  }

  Region region;
  std::optional<Taps> taps;
  std::vector<bool> is_row_value, is_reduction;
  std::vector<Pass> passes;
  double cycles = cycles_of(taps);
};

// Where an access's elements lie, the first of each row, and those of one row.
struct Lines {
  Lines(const Access& access, const Sizes& sizes)
      : elements(access.view.axes, sizes), rows(access.view.axes[0], sizes), columns(access.view.axes[1], sizes) {}

  // A block of neighbouring rows, column by column, from its first element.
  Line across(int64_t count) const {
    std::vector<Line::Run> factors = columns.factors();
    factors.push_back({count, rows.inner_stride()});
    return Line(factors);
  }

  Line elements, rows, columns;
};

// Folds rows that lie side by side, as the channels of an image do. Each lane of a tile has a total of its own.
class LaneTotals {
 public:
  explicit LaneTotals(const Instruction& reduction)
      : join_(find_loop(reduction.opcode == Opcode::kRowSum ? Opcode::kAdd : Opcode::kMax, reduction.dtype)),
        fold_(find_fold(reduction)),
        room_(Tensor::allocate(reduction.dtype, {2, kTile})) {}

  // No tile is longer than the first.
  void add(Pointer tile, int64_t count) {
    if (tiles_++ == 0) {
      lanes_ = count;
      std::copy_n(static_cast<char*>(tile.address), count * size_of(tile.dtype), static_cast<char*>(half(0).address));
      return;
    }
    const Pointer old = half(tiles_ % 2);
    const Pointer next = half(1 - tiles_ % 2);
    join_(std::array<const void*, 2>{old.address, tile.address}.data(), next.address, count);
    std::copy_n(static_cast<char*>((old + count).address), (lanes_ - count) * size_of(tile.dtype),
                static_cast<char*>((next + count).address));
  }

  // Lanes that are added to for long would lose a sum's last digits.
  bool is_full() const { return tiles_ == 64; }

  void flush(Pointer totals, int64_t rows, bool starts) {
    const Line of_row(std::array{Line::Run{lanes_ / rows, rows}});
    for (int64_t row = 0; tiles_ > 0 && row < rows; ++row) {
      read(half(1 - tiles_ % 2) + row, of_row, 0, of_row.size(), half(tiles_ % 2));
      fold_(half(tiles_ % 2).address, of_row.size(), (totals + row).address, starts);
    }
    tiles_ = 0;
  }

 private:
  Pointer half(int64_t which) const { return Pointer{room_.data, room_.dtype} + which * kTile; }

  Loop join_;
  Fold fold_;
  Tensor room_;
  int64_t tiles_ = 0, lanes_ = 0;
};

class RowsLaunch final : public HostLaunch {
 public:
  RowsLaunch(std::shared_ptr<const Prepared> prepared, const Sizes& sizes)
      : prepared_(std::move(prepared)),
        rows_(region().domain[0].evaluate(sizes)),
        columns_(region().domain[1].evaluate(sizes)) {
    for (const Access& load : region().loads) loads_.emplace_back(load, sizes);
    for (const Access& store : region().stores) stores_.emplace_back(store, sizes);
    if (region().as<anchor::Gather>() != nullptr) gather_.emplace(region(), sizes);
    if (prepared_->taps) taps_.emplace(region(), *prepared_->taps, sizes);
    if (!gather_ && !taps_ && rows_ > 0 && columns_ > 0) neighbours_ = count_neighbours();
  }

  Outcome run(const Addresses& addresses) override {
    const Memory memory(region(), addresses);
    // Blocks are parts of groups of rows.
    const int64_t group = neighbours_ > 0 ? neighbours_ : std::max<int64_t>(rows_, 1);
    const int64_t block_rows = neighbours_ > 0
                                   ? round_up(ceil_div(group, ceil_div(group, kMostRowsAcross)), 4)
                                   : std::clamp<int64_t>(kBlockElements / std::max<int64_t>(columns_, 1), 1, kTile);
    const int64_t blocks = ceil_div(group, block_rows);
    const int threads = threads_for(static_cast<double>(rows_ * columns_) * prepared_->cycles);
    if (taps_) taps_->prepare(memory);
    outcome_ = Outcome::kDone;
    share_tasks(rows_ / group * blocks, threads, [&](Tasks& tasks) {
      Worker worker(*this, memory, block_rows);
      while (const auto task = tasks.next()) {
        const int64_t first = *task % blocks * block_rows;
        worker.run(*task / blocks * group + first, std::min(block_rows, group - first));
      }
    });
    return outcome_;
  }

 private:
  class Worker {
   public:
    Worker(RowsLaunch& launch, const Memory& memory, int64_t block_rows)
        : launch_(launch),
          memory_(memory),
          prepared_(*launch.prepared_),
          code_(launch.region().program.instructions()) {
      interpreters_.reserve(prepared_.passes.size());
      totals_.reserve(code_.size());
      for (const Pass& pass : prepared_.passes)
        interpreters_.push_back({Interpreter(pass.per_row), Interpreter(pass.per_element)});
      for (std::size_t i = 0; i < code_.size(); ++i) {
        totals_.push_back(prepared_.is_reduction[i] ? Tensor::allocate(code_[i].dtype, {block_rows}) : Tensor{});
      }
      row_values_.resize(code_.size());
      if (launch.taps_) tap_sums_ = Tensor::allocate(DType::kF32, {block_rows, launch.columns_});
    }

    void run(int64_t first_row, int64_t rows) {
      first_row_ = first_row;
      if (launch_.taps_)
        launch_.taps_->read(first_row * launch_.columns_, rows * launch_.columns_, tap_sums_.as<float>());
      if (is_across() && std::exchange(rows_across_, rows) != rows) lay_out_across();
      for (std::size_t number = 0; const Pass& pass : prepared_.passes) {
        auto& [per_row, per_element] = interpreters_[number++];
        per_row.run(rows, [&](int value, Pointer room) {
          if (prepared_.is_reduction[value]) return totals_[value].data;
          const int load = code_[value].input_index() - launch_.region().first_load_input();
          return read_or_borrow(memory_.load(load), launch_.loads_[load].rows, first_row, rows, room);
        });
        for (std::size_t i = 0; const int value : pass.row_values) row_values_[value] = per_row.output(i++);
        if (pass.reductions.empty()) return store(per_element, rows);
        is_across() ? reduce_across(pass, per_element) : reduce(pass, per_element, rows);
      }
    }

   private:
    bool is_across() const { return launch_.neighbours_ > 0; }

    void lay_out_across() {
      loads_across_.clear();
      stores_across_.clear();
      for (const Lines& load : launch_.loads_) loads_across_.push_back(load.across(rows_across_));
      for (const Lines& store : launch_.stores_) stores_across_.push_back(store.across(rows_across_));
      repeated_across_ = Line(std::array{Line::Run{launch_.columns_, 0}, Line::Run{rows_across_, 1}});
    }

    // Computes the elements from number `first` of the block on.
    void compute(Interpreter& interpreter, int64_t first, int64_t count) {
      const int64_t columns = launch_.columns_;
      interpreter.run(count, [&](int value, Pointer room) {
        const int64_t in_domain = first_row_ * columns + first;
        if (prepared_.is_row_value[value]) {
          read(row_values_[value], is_across() ? repeated_across_ : launch_.repeated_, first, count, room);
        } else if (const int load = code_[value].input_index() - launch_.region().first_load_input(); load >= 0) {
          if (load == std::ssize(launch_.loads_)) return static_cast<void*>(tap_sums_.as<float>() + first);
          if (is_across()) {
            const Pointer start = memory_.load(load) + launch_.loads_[load].rows.offset_of(first_row_);
            return read_or_borrow(start, loads_across_[load], first, count, room);
          }
          return read_or_borrow(memory_.load(load), launch_.loads_[load].elements, in_domain, count, room);
        } else if (launch_.gather_->read(memory_, in_domain, count, room) != Outcome::kDone) {
          launch_.outcome_ = Outcome::kClampedAnIndex;
        }
        return room.address;
      });
    }

    void reduce(const Pass& pass, Interpreter& interpreter, int64_t rows) {
      const int64_t columns = launch_.columns_;
      // A tile holds whole rows or a part of one, so that a sum's bits do not depend on the row's place.
      const int64_t tile_rows = std::max<int64_t>(kTile / std::max<int64_t>(columns, 1), 1);
      for (int64_t row = 0; row < rows; row += tile_rows) {
        const int64_t height = std::min(tile_rows, rows - row);
        for (int64_t column = 0; column == 0 || column < columns; column += kTile) {
          const int64_t width = std::min(kTile, columns - column);
          if (width > 0) compute(interpreter, row * columns + column, height * width);
          for (std::size_t output = 0; const int reduction : pass.reductions) {
            const Fold fold = find_fold(code_[reduction]);
            const Pointer elements = interpreter.output(output++);
            const Pointer totals{totals_[reduction].data, elements.dtype};
            for (int64_t i = 0; i < height; ++i)
              fold((elements + i * width).address, width, (totals + (row + i)).address, column == 0);
          }
        }
      }
    }

    void reduce_across(const Pass& pass, Interpreter& interpreter) {
      const int64_t total = rows_across_ * launch_.columns_;
      const int64_t step = kTile / rows_across_ * rows_across_;
      std::vector<LaneTotals> lanes;
      for (const int reduction : pass.reductions) lanes.emplace_back(code_[reduction]);
      bool starts = true;
      for (int64_t first = 0; first < total; first += step) {
        const int64_t count = std::min(step, total - first);
        compute(interpreter, first, count);
        for (std::size_t i = 0; i < lanes.size(); ++i) lanes[i].add(interpreter.output(i), count);
        if (!lanes[0].is_full() && first + count < total) continue;
        for (std::size_t i = 0; const int reduction : pass.reductions) {
          lanes[i++].flush({totals_[reduction].data, code_[reduction].dtype}, rows_across_, starts);
        }
        starts = false;
      }
    }

    void store(Interpreter& interpreter, int64_t rows) {
      const Region& region = launch_.region();
      std::vector<std::size_t> whole;
      for (std::size_t i = 0; i < region.stores.size(); ++i) {
        if (is_stored_once(region.stores[i])) {
          write(memory_.store(i), launch_.stores_[i].rows, first_row_, rows, row_values_[region.program.outputs()[i]]);
        } else {
          whole.push_back(i);
        }
      }
      const int64_t total = whole.empty() ? 0 : rows * launch_.columns_;
      for (int64_t first = 0; first < total; first += kTile) {
        const int64_t count = std::min(kTile, total - first);
        compute(interpreter, first, count);
        for (std::size_t output = 0; const std::size_t i : whole) {
          const Lines& lines = launch_.stores_[i];
          const Pointer result = interpreter.output(output++);
          if (is_across()) {
            write(memory_.store(i) + lines.rows.offset_of(first_row_), stores_across_[i], first, count, result);
          } else {
            write(memory_.store(i), lines.elements, first_row_ * launch_.columns_ + first, count, result);
          }
        }
      }
    }

    RowsLaunch& launch_;
    const Memory& memory_;
    const Prepared& prepared_;
    const std::vector<Instruction>& code_;
    std::vector<std::array<Interpreter, 2>> interpreters_;
    // By instruction, each with an element for each row of the block.
    std::vector<Tensor> totals_;
    std::vector<Pointer> row_values_;
    Tensor tap_sums_;
    int64_t first_row_ = 0, rows_across_ = 0;
    std::vector<Line> loads_across_, stores_across_;
    Line repeated_across_;
  };

  // How many rows in turn are evenly spaced in every access, if the loads have them side by side. Else 0.
  int64_t count_neighbours() const {
    constexpr int64_t kFewest = 8;
    const auto lies_across = [](const Lines& load) {
      return load.rows.inner_stride() == 1 && load.columns.inner_stride() > 1;
    };
    const auto lies_along = [](const Lines& load) {
      return load.rows.inner_stride() != 0 && load.columns.inner_stride() == 1;
    };
    if (std::ranges::none_of(loads_, lies_across) || std::ranges::any_of(loads_, lies_along)) return 0;
    int64_t count = rows_;
    for (const auto* accesses : {&loads_, &stores_}) {
      for (const Lines& lines : *accesses) count = std::gcd(count, lines.rows.factors().back().size);
    }
    return count >= kFewest ? count : 0;
  }

  const Region& region() const { return prepared_->region; }

  std::shared_ptr<const Prepared> prepared_;
  int64_t rows_, columns_, neighbours_ = 0;
  // Spreads a value for each row over the rows.
  Line repeated_{std::array{Line::Run{rows_, 1}, Line::Run{columns_, 0}}};
  std::vector<Lines> loads_, stores_;
  std::optional<GatherReader> gather_;
  std::optional<TapReader> taps_;
  std::atomic<Outcome> outcome_ = Outcome::kDone;
};

}  // namespace

std::shared_ptr<Executable> load_rows(const Region& region) {
  return std::make_shared<HostExecutable<Prepared, RowsLaunch>>(region);
}

}  // namespace fusible::cpu
