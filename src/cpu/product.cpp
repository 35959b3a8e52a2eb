// A task multiplies one block of the result, and runs the epilogue on it while it is in the cache.
#include <utility>

#include "cpu/epilogue.h"
#include "cpu/gpu_rounding.h"
#include "cpu/threads.h"
#include "cpu/weights.h"

namespace fusible::cpu {
namespace {

// A block's sums and its rows of a stay in the second-level cache.
constexpr int64_t kBlockRows = 96;
constexpr int64_t kBlockColumns = 256;
// Narrower blocks spend their time reading a again. It is a multiple of every panel width.
constexpr int64_t kLeastBlockColumns = 64;
// With several for each thread, all finish at about the same time.
constexpr int64_t kTasksPerThread = 4;

struct Prepared {
  explicit Prepared(Region source) : region(std::move(source)), code(lower(region.program)) {}
  Region region;
  TileCode code;
  WeightsStore store;
};

struct Block {
  int64_t matrix, first_row, rows, first_column, columns;
};

// How the domain [matrices, rows, columns] is cut into tasks.
struct Blocking {
  int64_t matrices, rows, columns;
  int64_t block_rows = std::min(rows, kBlockRows);
  int64_t block_columns = kBlockColumns;

  int64_t count() const { return matrices * ceil_div(rows, block_rows) * ceil_div(columns, block_columns); }

  Block operator[](int64_t task) const {
    const int64_t across = ceil_div(columns, block_columns);
    const int64_t down = ceil_div(rows, block_rows);
    const int64_t row = task / across % down * block_rows;
    const int64_t column = task % across * block_columns;
    return {task / across / down, row, std::min(block_rows, rows - row), column,
            std::min(block_columns, columns - column)};
  }
};

WeightsView view_of(const Access& b, const Sizes& sizes) {
  return {{b.view.axes[0], sizes}, {b.view.axes[1], sizes}, {b.view.axes[2], sizes}};
}

class ProductLaunch final : public HostLaunch {
 public:
  ProductLaunch(const std::shared_ptr<Prepared>& prepared, const Sizes& sizes)
      : prepared_(prepared),
        domain_(evaluate(prepared->region.domain, sizes)),
        a_(prepared->region.operands[0].view.axes, sizes),
        b_(view_of(prepared->region.operands[1], sizes),
           prepared->region.operands[1].is_constant ? &prepared->store : nullptr),
        epilogue_(prepared->region, prepared->code, sizes) {}

  std::size_t scratch_bytes() const override { return b_.scratch_bytes(); }

  Outcome run(const Addresses& addresses) override {
    const int64_t elements = element_count(domain_);
    if (elements == 0) return Outcome::kDone;
    const Memory memory(prepared_->region, addresses);
    b_.prepare(memory.operand(1), memory.scratch());
    epilogue_.prepare(memory);
    Blocking blocking{domain_[0], domain_[1], domain_[2]};
    const double cycles = product_cycles(blocking.rows, blocking.matrices * blocking.columns, b_.depth());
    const int threads = threads_for(cycles + static_cast<double>(elements) * prepared_->code.cycles());
    while (threads > 1 && blocking.count() < threads * kTasksPerThread && blocking.block_columns > kLeastBlockColumns) {
      blocking.block_columns /= 2;
    }
    share_tasks(blocking.count(), threads, [&](Tasks& tasks) { work(memory, blocking, tasks); });
    return Outcome::kDone;
  }

 private:
  void work(const Memory& memory, const Blocking& blocking, Tasks& tasks) const {
    const int64_t depth = b_.depth();
    const Tensor room = Tensor::allocate(DType::kF32, {blocking.block_rows, depth});
    const Tensor sums = Tensor::allocate(DType::kF32, {blocking.block_rows, blocking.block_columns});
    Interpreter interpreter(prepared_->code);
    const void* a = nullptr;
    int64_t rows_in_a = -1;
    while (const auto task = tasks.next()) {
      const Block block = blocking[*task];
      const int64_t row = block.matrix * blocking.rows + block.first_row;
      if (std::exchange(rows_in_a, row) != row && depth > 0) {
        a = read_or_borrow(memory.operand(0), a_, row * depth, block.rows * depth, {room.data});
        if (prepared_->region.as<anchor::Product>()->operand == Operand::kTf32) {
          const std::span rounded(room.as<float>(), block.rows * depth);
          if (std::exchange(a, room.data) != room.data)
            read(memory.operand(0), a_, row * depth, std::ssize(rounded), {room.data});
          round_significands(rounded, Operand::kTf32);
        }
      }
      const int64_t first = row * blocking.columns + block.first_column;
      b_.multiply(static_cast<const float*>(a), block.rows, block.matrix, block.first_column, block.columns,
                  sums.as<float>(), block.columns,
                  hint_at(memory.store(0), epilogue_.store_line(0), first, blocking.columns));
      finish(interpreter, memory, first, block, sums.as<float>());
    }
  }

  void finish(Interpreter& interpreter, const Memory& memory, int64_t first, const Block& block, float* sums) const {
    // Whole rows follow each other in the domain, so several fit into a tile.
    const int64_t step = block.columns == domain_[2] ? kTile : block.columns;
    const int64_t total = block.rows * block.columns;
    for (int64_t done = 0; done < total; done += step) {
      epilogue_.run(interpreter, memory, first + done / block.columns * domain_[2] + done % block.columns,
                    std::min(step, total - done), [&](Pointer /*room*/) { return sums + done; });
    }
  }

  std::shared_ptr<Prepared> prepared_;
  Shape domain_;
  Line a_;
  Weights b_;
  Epilogue epilogue_;
};

}  // namespace

std::shared_ptr<Executable> load_product(const Region& region) {
  return std::make_shared<HostExecutable<Prepared, ProductLaunch>>(region);
}

}  // namespace fusible::cpu
