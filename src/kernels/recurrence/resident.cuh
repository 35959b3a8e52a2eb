// For the kernels that keep their weights on chip. The weights are the 16-row operand: a tile has two gates of eight
// units, so that a lane ends up with all the gates of one unit. Needs kThreads.

constexpr int tiles_of(int product) { return product < kProducts ? (gates_of(product) + 1) / 2 : 0; }
constexpr int first_tile_of(int product) { return product == 0 ? 0 : tiles_of(0); }
constexpr int kGateTiles = tiles_of(0) + tiles_of(1);
constexpr int kChunks = ceil_div(kHidden, kChunkElements);

// Zeros outside the matrix.
__forceinline__ Fragment fetch_fragment(const Arguments& a, int direction, int tile, int unit, int chunk) {
  const int product = tile < tiles_of(0) ? 0 : 1;
  const int column = chunk * kChunkElements + threadIdx.x % 4 * (kChunkElements / 4);
  const auto row_of = [&](int gate) {
    unsigned words[4] = {};
    if (gate < gates_of(product) && unit < kHidden && column < kHidden) {
      const auto* row = start_of<Weights>(a) + Weights::offset(a, direction, first_gate_of(product) + gate, unit, 0);
      read<Weights::kConstant>(reinterpret_cast<const unsigned*>(row + column), words);
    }
    return uint4{words[0], words[1], words[2], words[3]};
  };
  const int gate = 2 * (tile - first_tile_of(product));
  return interleave(row_of(gate), row_of(gate + 1));
}

// A thread's fragments: as many as fit in its registers, and the rest in shared memory. Indices must be constants.
template <int Count, int InRegisters>
struct Resident {
  static constexpr int kBytes = (Count - InRegisters) * kThreads * sizeof(Fragment);
  uint4* overflow;
  Fragment held[InRegisters];

  __forceinline__ explicit Resident(char* memory) : overflow(reinterpret_cast<uint4*>(memory) + threadIdx.x) {}

  template <class Fetch>
  __forceinline__ void load(Fetch fetch) {
#pragma unroll 4
    for (int i = InRegisters; i < Count; ++i) {
      const Fragment fragment = fetch(i);
      overflow[2 * (i - InRegisters) * kThreads] = fragment.first;
      overflow[(2 * (i - InRegisters) + 1) * kThreads] = fragment.second;
    }
#pragma unroll
    for (int i = 0; i < InRegisters; ++i) held[i] = fetch(i);
    // The compiler would rather keep the rows as they were loaded, and interleave them again in every step.
#pragma unroll
    for (Fragment& fragment : held) {
      pin(fragment.first);
      pin(fragment.second);
    }
  }

  __forceinline__ static void pin(uint4& words) {
    asm volatile("" : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w));
  }

  __forceinline__ Fragment operator[](int i) const {
    if (i < InRegisters) return held[i];
    return {overflow[2 * (i - InRegisters) * kThreads], overflow[(2 * (i - InRegisters) + 1) * kThreads]};
  }
};

// Each thread's step inputs, copied Ahead steps early. Loads into registers would not do: waiting for the oldest one
// would wait for them all.
template <int Cells, int Ahead>
struct InputQueue {
  static constexpr int kPiece = StepInputs::kRepeats ? 1 : kPieceOf<StepInputs, kInputs>;
  static constexpr int kBytes = Ahead * Cells * kThreads * kInputs * sizeof(float);
  float* own;

  __forceinline__ explicit InputQueue(char* memory) : own(reinterpret_cast<float*>(memory) + threadIdx.x * kInputs) {}

  __forceinline__ float* place(int step, int cell) const {
    return own + (unsigned(step) % Ahead * Cells + cell) * (kThreads * kInputs);
  }

  // Past the last step it reads that one again, which saves a branch.
  __forceinline__ void request(const Arguments& a, int direction, int step, const Cell (&cells)[Cells]) const {
    const int time = time_at(a, direction, min(step, int(step_count(a)) - 1));
    const float* start = start_of<StepInputs>(a) + StepInputs::offset(a, time, 0, 0, 0, 0);
#pragma unroll
    for (int i = 0; i < Cells * kInputs; i += kPiece) {
      const float* from = start + cells[i / kInputs].input_offset + StepInputs::column(a, i % kInputs);
      copy_async<4 * kPiece>(shared_address(place(step, i / kInputs) + i % kInputs), from);
    }
    commit_copies();
  }

  __forceinline__ void start(const Arguments& a, int direction, const Cell (&cells)[Cells]) const {
    if (step_count(a) == 0) return;
#pragma unroll
    for (int step = 0; step < Ahead; ++step) request(a, direction, step, cells);
  }

  __forceinline__ void finish() const { wait_for_copies<0>(); }

  __forceinline__ void take(int step, int index, Cell& cell) const {
    if (index == 0) wait_for_copies<Ahead - 1>();
    if constexpr (kInputs == 4) {
      read<false>(place(step, index), cell.inputs);
    } else {
#pragma unroll
      for (int i = 0; i < kInputs; ++i) cell.inputs[i] = place(step, index)[i];
    }
  }
};
