// Any size: each step is a product on one of the main loops, with the cell as its epilogue, in one cooperative launch.
// A tile has kTileM sequences and all gates of kPartRows units, and waits only for the tiles of its own sequences.
// Needs kPitch, the padded length of a row of weights or operands.

constexpr int kAcross = kSharesA ? 2 * ceil_div(kHidden, 2 * kPartRows) : ceil_div(kHidden, kPartRows);

__forceinline__ int tiles_down(const Arguments& a) {
  return kSharesB ? 2 * ceil_div(batch_size(a), 2 * kTileM) : ceil_div(batch_size(a), kTileM);
}

// streamed_scratch_bytes in streamed.cpp has the same sizes.
struct Scratch {
  static constexpr int kKept = kStates + (kProducts - 1) * kFirstGates;
  Index rows;      // Directions x sequences.
  char* operands;  // [2][rows][kPitch]
  float* kept;     // [kKept][kPitch / 8][rows][8]: the states, and sums that a second product still needs.
  float* scales;   // [rows]
  unsigned* counters;

  __forceinline__ explicit Scratch(const Arguments& a)
      : rows(kDirections * batch_size(a)),
        operands(a.scratch),
        kept(reinterpret_cast<float*>(operands + 2 * rows * kPitch * kOperandBytes)),
        scales(kept + kKept * rows * kPitch),
        counters(reinterpret_cast<unsigned*>(scales + rows)) {}

  // How many tiles of these sequences have published. Each counter has a cache line of its own.
  __forceinline__ unsigned* finished(int group) const { return counters + 32 * group; }

  __forceinline__ char* operand_row(unsigned phase, Index row) const {
    return operands + (phase % 2 * rows + row) * (kPitch * kOperandBytes);
  }
  __forceinline__ void publish(unsigned phase, Index row, int unit, float operand) const {
    const unsigned word = operand_word(operand);
    if constexpr (kOperandBytes == 2) reinterpret_cast<unsigned short*>(operand_row(phase, row))[unit] = word;
    if constexpr (kOperandBytes == 4) reinterpret_cast<unsigned*>(operand_row(phase, row))[unit] = word;
  }
  // The second of a pair may fall into the row's padding, which is never read.
  __forceinline__ void publish_pair(unsigned phase, Index row, int unit, const float* pair) const {
    unsigned* to = reinterpret_cast<unsigned*>(operand_row(phase, row) + unit * kOperandBytes);
    if constexpr (kOperandBytes == 2) *to = operand_word(pair[0], pair[1]);
    if constexpr (kOperandBytes == 4) write<2>(to, {operand_word(pair[0]), operand_word(pair[1])});
  }
  __forceinline__ float& value(int which, Index row, int unit) const {
    return kept[((which * (kPitch / 8) + unit / 8) * rows + row) * 8 + unit % 8];
  }
};

__forceinline__ void start_sequences(const Arguments& a, const Scratch& scratch) {
  constexpr int kWarps = kThreads / 32;
  constexpr int kSpan = 256;  // Units that a warp takes at once.
  constexpr int kSpans = ceil_div(kHidden, kSpan);
  const int lane = threadIdx.x % 32;
  for (Index job = threadIdx.x / 32 * gridDim.x + blockIdx.x; job < scratch.rows * kSpans; job += gridDim.x * kWarps) {
    const Index row = job / kSpans, sequence = modulo(row, batch_size(a));
    const int direction = over(row, batch_size(a));
    const float scale = kScalesInitialState ? find_initial_scale(a, direction, sequence) : 1;
    if (lane == 0 && job % kSpans == 0) scratch.scales[row] = scale;
    Cell cells[kSpan / 32];
    const auto unit_at = [&](int i) { return int(job % kSpans) * kSpan + 32 * i + lane; };
#pragma unroll
    for (int i = 0; i < kSpan / 32; ++i) {
      cells[i].locate(a, direction, sequence, unit_at(i), &scale);
      cells[i].load_initial_states(a, direction, sequence, unit_at(i));
    }
#pragma unroll
    for (int i = 0; i < kSpan / 32; ++i) {
      if (!cells[i].is_real) continue;
#pragma unroll
      for (int state = 0; state < kStates; ++state) scratch.value(state, row, unit_at(i)) = cells[i].states[state];
      scratch.publish(0, row, unit_at(i), cells[i].first_operand(a, direction));
      if (step_count(a) == 0) cells[i].store_final_states(a, direction, sequence, unit_at(i));
    }
  }
  if (blockIdx.x > 0) return;
  for (int group = threadIdx.x; group < kDirections * tiles_down(a); group += kThreads) *scratch.finished(group) = 0;
}

// One warp's 16 sequences of a tile. A lane has two sequences, and two adjacent units out of every eight.
struct Strip {
  const Arguments& a;
  const Scratch& scratch;
  int direction, step, top, left;

  __forceinline__ int sequence_of(int cell) const { return top + threadIdx.x % 32 / 4 + cell / 2 * 8; }
  __forceinline__ int unit_of(int tile, int cell) const { return left + 8 * tile + threadIdx.x % 4 * 2 + cell % 2; }
  __forceinline__ Index row_of(int cell) const {
    return direction * batch_size(a) + lesser(sequence_of(cell), batch_size(a) - 1);
  }

  // The step inputs come from DRAM, and have the whole main loop to reach L2.
  __forceinline__ void prefetch() const {
    const Index sequence = lesser(top + threadIdx.x % 16, batch_size(a) - 1);
    for (int unit = left + threadIdx.x % 32 / 16 * 8; unit < min(left + 8 * kPartTiles, kHidden); unit += 16) {
      const Index offset = StepInputs::offset(a, time_at(a, direction, step), sequence, direction, unit, 0);
      asm volatile("prefetch.global.L2 [%0];" ::"l"(start_of<StepInputs>(a) + offset));
    }
  }

  template <int Product>
  __forceinline__ void fetch(int tile, Cell (&cells)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Cell& cell = cells[i];
      const int unit = min(unit_of(tile, i), kHidden - 1);
      cell.locate(a, direction, sequence_of(i), unit_of(tile, i), scratch.scales + row_of(i));
      load<StepInputs>(a, cell.input_offset + StepInputs::offset(a, time_at(a, direction, step), 0, 0, 0, 0), 0,
                       cell.inputs);
#pragma unroll
      for (int state = 0; state < kStates; ++state) cell.states[state] = scratch.value(state, row_of(i), unit);
#pragma unroll
      for (int gate = 0; gate < first_gate_of(Product); ++gate)
        cell.sums[gate] = scratch.value(kStates + gate, row_of(i), unit);
    }
  }

  template <int Product>
  __forceinline__ void store_pair(int tile, int first, const Cell* pair, const float* operands) const {
    constexpr bool kEndsStep = Product + 1 == kProducts;
    const int unit = unit_of(tile, first), time = time_at(a, direction, step);
    if (!pair[0].is_real) return;
    scratch.publish_pair(step * kProducts + Product + 1, row_of(first), unit, operands);
#pragma unroll
    for (int i = 0; i < (kEndsStep ? kStates : kFirstGates); ++i) {
      const auto kept = [&](const Cell& cell) { return kEndsStep ? cell.states[i % kStates] : cell.sums[i]; };
      float2* to = reinterpret_cast<float2*>(&scratch.value(kEndsStep ? i : kStates + i, row_of(first), unit));
      *to = {kept(pair[0]), kept(pair[1])};
    }
    if (!kEndsStep) return;
    if constexpr (kHidden % 2 == 0 && Outputs::kWanted) {
      store<Outputs, 2>(a, Outputs::offset(a, time, sequence_of(first), direction, 0), unit,
                        {pair[0].output(time), pair[1].output(time)});
    } else {
      for (int i = 0; i < 2; ++i) pair[i].store_output(a, time);
    }
    if (step + 1 == step_count(a)) {
#pragma unroll
      for (int i = 0; i < 2; ++i) pair[i].store_final_states(a, direction, sequence_of(first), unit + i);
    }
  }

  // Loads run one tile of units ahead. The first has been fetched.
  template <int Product>
  __forceinline__ void finish(const float (&sums)[kParts * kPartTiles][4], Cell (&cells)[2][4]) const {
#pragma unroll
    for (int tile = 0; tile < kPartTiles; ++tile) {
      const Unit units[2] = {Unit(a, direction, unit_of(tile, 0)), Unit(a, direction, unit_of(tile, 1))};
      if (tile + 1 < kPartTiles) fetch<Product>(tile + 1, cells[(tile + 1) % 2]);
      float operands[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float raw[kParts];
#pragma unroll
        for (int gate = 0; gate < kParts; ++gate) raw[gate] = sums[gate * kPartTiles + tile][i];
        operands[i] = cells[tile % 2][i].advance<Product>(a, direction, step, units[i % 2], raw);
      }
#pragma unroll
      for (int i = 0; i < 4; i += 2) store_pair<Product>(tile, i, cells[tile % 2] + i, operands + i);
    }
  }
};

template <int Product, class Role>
__forceinline__ void run_tile(const Arguments& a, const TensorMaps& maps, Role& role, int step, int tile) {
  constexpr int kPair = kSharesB ? 2 : 1;
  const Scratch scratch(a);
  const int batch = batch_size(a);
  const int direction = tile / kPair / kAcross % kDirections;
  const int down = tile / kPair / kAcross / kDirections * kPair + tile % kPair;
  const int top = down * kTileM, left = tile / kPair % kAcross * kPartRows;
  const unsigned phase = step * kProducts + Product;
  unsigned* finished = scratch.finished(down * kDirections + direction);
  const auto strip = [&](int i) {
    return Strip{a, scratch, direction, step, top + first_row() + 16 * i, left + first_column()};
  };

  Cell cells[2][4];
  if constexpr (Role::kSums) {
    for (int i = 0; i < (Product == 0 ? kRowTiles : 0); ++i) strip(i).prefetch();
    strip(0).template fetch<Product>(0, cells[0]);
  }
  if constexpr (Role::kLoads) {
    if (!Role::kSums || threadIdx.x == 0)
      wait_for_word(finished, [&](unsigned count) { return int(count - phase * kAcross) >= 0; });
    role.wait_for_other_loaders();
  }
  const Rows operands{&maps.a,
                      int(phase % 2) * kDirections + direction,
                      scratch.operand_row(phase, Index(direction) * batch),
                      kPitch * kOperandBytes,
                      batch,
                      top};
  const Rows weights{&maps.b,
                     direction,
                     reinterpret_cast<const char*>(start_of<Weights>(a) + Weights::offset(a, direction, 0, 0, 0)),
                     kPitch * kOperandBytes,
                     kGates * kHidden,
                     first_gate_of(Product) * kHidden + left,
                     kHidden,
                     gates_of(Product) - 1};
  Sums sums = {};
  role.multiply(sums, operands, weights, 0, kStartsAtZero && phase == 0 ? 0 : kHidden);
  if constexpr (Role::kSums) {
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      if (strip(i).top >= batch) break;
      if (i > 0) strip(i).template fetch<Product>(0, cells[0]);
      strip(i).template finish<Product>(sums[i], cells);
    }
    sync_sum_warps();
    if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(finished) : "memory");
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    fusible_kernel(const __grid_constant__ Arguments a, const __grid_constant__ TensorMaps maps) {
  prepare_pipeline(maps);
  start_sequences(a, Scratch(a));
  sync_grid(a);
  run_roles([&](auto& role) {
    const int tiles = kDirections * tiles_down(a) * kAcross;
#pragma unroll 1
    for (int step = 0; step < int(step_count(a)); ++step) {
      unroll<kProducts>([&](auto product) {
#pragma unroll 1
        for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x)
          run_tile<product.kValue>(a, maps, role, step, tile);
      });
    }
  });
}
