// Weights that are too large for a cluster, held by a group of blocks in a cooperative grid. A block owns kBlockUnits
// units, and its eight warps split K. A group takes one direction and kRounds x kTiles x 8 sequences at a time; while
// the state of one round travels, the others compute. Needs those, kInRegisters and kAhead.

constexpr int kWarps = kThreads / 32;
constexpr int kUnitTiles = kBlockUnits / 8;
constexpr int kWarpChunks = ceil_div(kChunks, kWarps);
constexpr int kGroupBlocks = ceil_div(kChunks * kChunkElements, kBlockUnits);
constexpr int kRoundSequences = 8 * kTiles;
// For the cells, threads are laid out as [sequence][unit].
constexpr int kSequencesAtOnce = kThreads / kBlockUnits;
constexpr int kRoundCells = ceil_div(kRoundSequences, kSequencesAtOnce);

// Passes operands through L2 with no flag and no barrier, which would each cost another trip: readers poll the data
// itself until no word is kEmpty. A writer empties its words of a slot two exchanges after that slot's, when everyone
// has read them, and a fence comes before anyone polls there again.
struct Exchange {
  static constexpr unsigned kEmpty = 0xffffffff;
  static constexpr int kSlots = 16, kFenceEvery = 8;
  static constexpr int kTileBytes = kChunks * 8 * kChunkBytes;
  static constexpr int kSlotBytes = kRounds * kTiles * kTileBytes;
  static constexpr int kGroupBytes = kSlots * kSlotBytes;
  char* slots;
  uint4 chunks[kWarpChunks][kTiles];

  __forceinline__ explicit Exchange(const Arguments& a)
      : slots(a.scratch + Index(blockIdx.x / kGroupBlocks) * kGroupBytes) {
    for (int i = blockIdx.x % kGroupBlocks * kThreads + threadIdx.x; i < kGroupBytes / 16;
         i += kGroupBlocks * kThreads) {
      reinterpret_cast<uint4*>(slots)[i] = {kEmpty, kEmpty, kEmpty, kEmpty};
    }
  }

  __forceinline__ char* tiles_at(unsigned number, int round) const {
    return slots + number % kSlots * kSlotBytes + round * kTiles * kTileBytes;
  }

  // A whole warp calls it.
  __forceinline__ void publish(unsigned number, int round, int sequence, int unit, float operand) const {
    const float next = kOperandBytes == 2 ? __shfl_down_sync(kWholeWarp, operand, 1) : 0;
    if (sequence >= kRoundSequences || unit >= kChunks * kChunkElements || unit * kOperandBytes % 4 != 0) return;
    const int offset = sequence / 8 * kTileBytes + (unit / kChunkElements * 8 + sequence % 8) * kChunkBytes +
                       unit % kChunkElements * kOperandBytes;
    const auto put = [](char* to, unsigned word) {
      asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
    };
    // kEmpty is a NaN, and so is the word below it.
    put(tiles_at(number, round) + offset, min(operand_word(operand, next), kEmpty - 1));
    put(tiles_at(number + kSlots - 2, round) + offset, kEmpty);
  }

  __forceinline__ static bool is_missing(uint4 words) {
    return max(max(words.x, words.y), max(words.z, words.w)) == kEmpty;
  }

  // Starts to load this warp's chunks: all of them, or those that were missing.
  template <bool All>
  __forceinline__ void request(unsigned number, int round) {
    const char* own = tiles_at(number, round) + threadIdx.x * 16;
#pragma unroll
    for (int i = 0; i < kWarpChunks * kTiles; ++i) {
      uint4& words = chunks[i / kTiles][i % kTiles];
      const bool exists = (i / kTiles + 1) * kWarps <= kChunks || i / kTiles * kWarps + threadIdx.x / 32 < kChunks;
      if (All && !exists) words = {};
      if (All ? exists : is_missing(words)) {
        asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "l"(own + i % kTiles * kTileBytes + i / kTiles * kThreads * 16)
                     : "memory");
      }
    }
  }

  __forceinline__ void receive(unsigned number, int round) {
    for (Patience patience;; patience.spend()) {
      bool waits = false;
#pragma unroll
      for (int i = 0; i < kWarpChunks * kTiles; ++i) waits |= is_missing(chunks[i / kTiles][i % kTiles]);
      if (!__any_sync(kWholeWarp, waits)) return;
      request<false>(number, round);
    }
  }
};

using HeldWeights = Resident<kWarpChunks * kUnitTiles * kGateTiles, kInRegisters>;
using Queue = InputQueue<kRounds * kRoundCells, kAhead>;

// Each warp's share of the sums, as [warp][sequence][unit][gate]. The extra unit avoids bank conflicts.
template <int Product>
struct Shares {
  static constexpr int kWidth = 2 * tiles_of(Product);
  static constexpr int kBytes = kWarps * kRoundSequences * (kBlockUnits + 1) * kWidth * 4;
  float sums[kUnitTiles][kTiles][tiles_of(Product)][4] = {};

  __forceinline__ static float* place(int warp, int sequence, int unit) {
    return reinterpret_cast<float*>(shared_memory) +
           ((warp * kRoundSequences + sequence) * (kBlockUnits + 1) + unit) * kWidth;
  }

  __forceinline__ Shares(const HeldWeights& weights, const Exchange& exchange) {
#pragma unroll
    for (int i = 0; i < kWarpChunks * kUnitTiles; ++i) {
#pragma unroll
      for (int gates = 0; gates < tiles_of(Product); ++gates) {
        const Fragment fragment = weights[i * kGateTiles + first_tile_of(Product) + gates];
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          float (&own)[4] = sums[i % kUnitTiles][tile][gates];
          multiply(own, own, fragment, exchange.chunks[i / kUnitTiles][tile]);
        }
      }
    }
  }

  __forceinline__ void hand_over() const {
    const int lane = threadIdx.x % 32;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kUnitTiles * kTiles * 2; ++i) {
      const int units = i / 2 / kTiles, tile = i / 2 % kTiles, column = i % 2;
      float gates[kWidth];
#pragma unroll
      for (int gate = 0; gate < kWidth; ++gate) gates[gate] = sums[units][tile][gate / 2][gate % 2 * 2 + column];
      float* to = place(threadIdx.x / 32, 8 * tile + lane % 4 * 2 + column, 8 * units + lane / 4);
      if constexpr (kWidth == 2) *reinterpret_cast<float2*>(to) = {gates[0], gates[1]};
      if constexpr (kWidth == 4) *reinterpret_cast<float4*>(to) = {gates[0], gates[1], gates[2], gates[3]};
    }
    __syncthreads();
  }

  __forceinline__ static void total(int sequence, int unit, float (&raw)[kWidth]) {
    read<false>(place(0, sequence, unit), raw);
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) {
      float share[kWidth];
      read<false>(place(warp, sequence, unit), share);
#pragma unroll
      for (int gate = 0; gate < kWidth; ++gate) raw[gate] += share[gate];
    }
  }
};

constexpr int kSharesBytes = greater(Shares<0>::kBytes, Shares<kProducts - 1>::kBytes);
static_assert(kSharesBytes + HeldWeights::kBytes + Queue::kBytes + 4 * kRounds * kRoundSequences <= kSharedBytes);

// Runs all steps for one direction and one set of sequences. `number` counts the exchanges.
__forceinline__ void run_sequences(const Arguments& a, int direction, Index first_sequence, const HeldWeights& weights,
                                   Exchange& exchange, unsigned& number) {
  const Queue queue(shared_memory + kSharesBytes + HeldWeights::kBytes);
  float* scales = reinterpret_cast<float*>(shared_memory + kSharesBytes + HeldWeights::kBytes + Queue::kBytes);
  const int own_unit = threadIdx.x % kBlockUnits;
  const int unit_index = blockIdx.x % kGroupBlocks * kBlockUnits + own_unit;
  const int steps = step_count(a);
  // At least kRoundSequences for a thread without such a cell.
  const auto in_round = [](int cell) {
    const int lane = threadIdx.x / kBlockUnits;
    return lane < kSequencesAtOnce ? lane + cell % kRoundCells * kSequencesAtOnce : kRoundSequences;
  };
  const auto in_block = [&](int cell) {
    return cell / kRoundCells * kRoundSequences + min(in_round(cell), kRoundSequences - 1);
  };

  const Unit unit(a, direction, unit_index);
  __syncthreads();
  find_initial_scales<kRounds * kRoundSequences>(a, direction, first_sequence, scales);
  Cell cells[kRounds * kRoundCells];
#pragma unroll
  for (int i = 0; i < kRounds * kRoundCells; ++i) {
    cells[i].locate(a, direction, first_sequence + in_block(i), unit_index, scales + in_block(i));
    cells[i].is_real &= in_round(i) < kRoundSequences;
    cells[i].load_initial_states(a, direction, first_sequence + in_block(i), unit_index);
  }
  queue.start(a, direction, cells);
  if (steps > 0) {
#pragma unroll
    for (int i = 0; i < kRounds * kRoundCells; ++i) {
      exchange.publish(number, i / kRoundCells, in_round(i), unit_index, cells[i].first_operand(a, direction));
    }
    exchange.request<true>(number, 0);
  }

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    unroll<kProducts * kRounds>([&](auto turn) {
      constexpr int kProduct = turn.kValue / kRounds, kRound = turn.kValue % kRounds;
      constexpr bool kIsLastRound = kRound + 1 == kRounds;
      const bool goes_on = kProduct + 1 < kProducts || step + 1 < steps;
      const auto request_next = [&] {
        if (!kIsLastRound || goes_on) exchange.request<true>(number + kIsLastRound, (kRound + 1) % kRounds);
      };
      exchange.receive(number, kRound);
      const Shares<kProduct> shares(weights, exchange);
      if constexpr (kRounds > 1) request_next();
      shares.hand_over();
#pragma unroll
      for (int i = kRound * kRoundCells; i < (kRound + 1) * kRoundCells; ++i) {
        float raw[Shares<kProduct>::kWidth];
        if constexpr (kProduct == 0) queue.take(step, i, cells[i]);
        shares.total(min(in_round(i), kRoundSequences - 1), own_unit, raw);
        const float operand = cells[i].advance<kProduct>(a, direction, step, unit, raw);
        if (goes_on) exchange.publish(number + 1, kRound, in_round(i), unit_index, operand);
        if constexpr (kProduct + 1 == kProducts) cells[i].store_output(a, time_at(a, direction, step));
      }
      if constexpr (kIsLastRound) {
        if (number % Exchange::kFenceEvery == 0) fence_device();
        if constexpr (kProduct + 1 == kProducts) queue.request(a, direction, step + kAhead, cells);
        if constexpr (kRounds == 1) request_next();
        ++number;
      }
    });
  }
  queue.finish();
#pragma unroll
  for (int i = 0; i < kRounds * kRoundCells; ++i) {
    cells[i].store_final_states(a, direction, first_sequence + in_block(i), unit_index);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) fusible_kernel(const __grid_constant__ Arguments a) {
  constexpr int kSequences = kRounds * kRoundSequences;
  Exchange exchange(a);
  HeldWeights weights(shared_memory + kSharesBytes);
  unsigned number = 0;
  const int jobs = kDirections * ceil_div(batch_size(a), kSequences);
#pragma unroll 1
  for (int job = blockIdx.x / kGroupBlocks; job < jobs; job += gridDim.x / kGroupBlocks) {
    const int direction = job % kDirections;
    // A single step from a state of zeros has no use for them.
    const int first_unit =
        kStartsAtZero && kProducts == 1 && step_count(a) == 1 ? kHidden : blockIdx.x % kGroupBlocks * kBlockUnits;
    weights.load([&](int i) {
      const int unit = first_unit + i / kGateTiles % kUnitTiles * 8 + threadIdx.x % 32 / 4;
      return fetch_fragment(a, direction, i % kGateTiles, unit,
                            i / kGateTiles / kUnitTiles * kWarps + threadIdx.x / 32);
    });
    // Every block has a first job. Nobody may publish before all slots have been emptied.
    if (job < gridDim.x / kGroupBlocks) sync_grid(a);
    run_sequences(a, direction, Index(job / kDirections) * kSequences, weights, exchange, number);
  }
}
