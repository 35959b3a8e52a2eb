// A whole sequence in one block, or in one cluster whose blocks share out the units. A warp owns eight units and the
// whole of K, so a step is one exchange of the state through shared memory, and nothing else is shared.
// Needs kCluster, kTiles (of eight columns), kColumns (how many of a lane's two are used), kInRegisters, kAhead and
// kStaggers.

constexpr int kCells = kTiles * kColumns;
constexpr int kSequences = 4 * kCells;
constexpr int kBlockUnits = kThreads / 4;
// The last block's other warps have no units, and sit out.
constexpr int kWorkingWarps = ceil_div(kHidden, 8);

// Gives every block the operands of all units. It has two slots: a block can only publish after it has received the
// exchange before, and by then everyone has read the one before that.
struct Exchange {
  static constexpr int kTileBytes = greater(kChunks, ceil_div(kCluster* kBlockUnits, kChunkElements)) * 8 * kChunkBytes;
  static constexpr int kSlotBytes = kTiles * kTileBytes;
  static constexpr int kBytes = 2 * kSlotBytes + 16;
  static constexpr int kWords = kOperandBytes == 2 ? 1 : kColumns;
  unsigned write_offset, read_offset;
  unsigned count = 0;

  // 16-bit operands lie as [unit][sequence] for `ldmatrix.trans`, with the units of a chunk shuffled against bank
  // conflicts. 32-bit ones lie as [chunk][sequence][unit].
  __forceinline__ explicit Exchange(int unit) {
    const int lane = threadIdx.x % 32;
    if constexpr (kOperandBytes == 2) {
      const auto shuffled = [](int position) { return position ^ (position / 8 % 4 * 2); };
      write_offset = shuffled(unit) * 16 + lane % 4 * 4;
      read_offset = shuffled(lane % 8 / 2 * 8 + lane / 8 * 2 + lane % 2) * 16;
    } else {
      write_offset = (unit / kChunkElements * 8 + lane % 4 * 2) * kChunkBytes + unit % kChunkElements * 4;
      read_offset = lane * 16;
    }
    for (int i = threadIdx.x; i < 2 * kSlotBytes / 16; i += kThreads) reinterpret_cast<uint4*>(shared_memory)[i] = {};
    if constexpr (kCluster > 1) {
      if (threadIdx.x < 2) arrived(threadIdx.x).init(1);
      sync_cluster();
    } else {
      __syncthreads();
    }
  }

  __forceinline__ static Barrier arrived(unsigned slot) {
    return {shared_address(shared_memory) + 2 * kSlotBytes + 8 * slot};
  }
  __forceinline__ unsigned slot_address() const { return shared_address(shared_memory) + count % 2 * kSlotBytes; }

  __forceinline__ void send(unsigned address, unsigned word) const {
    if constexpr (kCluster == 1) {
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
    } else {
#pragma unroll
      for (int peer = 0; peer < kCluster; ++peer) {
        asm volatile(
            "{.reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 barrier, %1, %3;"
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %2, [barrier];}" ::"r"(address),
            "r"(arrived(count % 2).address), "r"(word), "r"(peer)
            : "memory");
      }
    }
  }

  __forceinline__ void publish(const float (&operands)[kCells]) {
    ++count;
#pragma unroll
    for (int i = 0; i < kTiles * kWords; ++i) {
      const float* own = operands + i / kWords * kColumns + i % kWords;
      send(slot_address() + write_offset + i / kWords * kTileBytes + i % kWords * kChunkBytes,
           operand_word(own[0], kColumns > kWords ? own[kColumns - kWords] : 0));
    }
    if constexpr (kCluster > 1) {
      if (threadIdx.x == 0) arrived(count % 2).arrive_and_expect(kWorkingWarps * 32 * kTiles * kWords * 4);
    }
  }

  __forceinline__ void receive() const {
    if constexpr (kCluster > 1) {
      arrived(count % 2).wait((count - 1) / 2 % 2);
    } else {
      __syncthreads();
    }
  }

  __forceinline__ uint4 chunk(int tile, int index) const {
    const unsigned address = slot_address() + read_offset + tile * kTileBytes + index * 8 * kChunkBytes;
    uint4 b;
    if constexpr (kOperandBytes == 2) {
      b = load_transposed(address);
    } else {
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(b.x), "=r"(b.y), "=r"(b.z), "=r"(b.w)
                   : "r"(address));
    }
    return b;
  }
};

using HeldWeights = Resident<kChunks * kGateTiles, kInRegisters>;
using Queue = InputQueue<kCells, kAhead>;

// Gives raw[cell][gate].
template <int Product>
__forceinline__ void multiply_state(const HeldWeights& weights, const Exchange& exchange,
                                    float (&raw)[kCells][2 * tiles_of(Product)]) {
  constexpr int kChains = kTiles == 1 && kChunks > 1 ? 2 : 1;
  float sums[kChains][kTiles][tiles_of(Product)][4] = {};
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const uint4 b = exchange.chunk(tile, chunk);
#pragma unroll
      for (int i = 0; i < tiles_of(Product); ++i) {
        multiply(sums[0][tile][i], sums[kChains - 1][tile][i], weights[chunk * kGateTiles + first_tile_of(Product) + i],
                 b);
      }
    }
  }
#pragma unroll
  for (int cell = 0; cell < kCells; ++cell) {
#pragma unroll
    for (int gate = 0; gate < gates_of(Product); ++gate) {
      const auto of_chain = [&](int chain) {
        return sums[chain][cell / kColumns][gate / 2][gate % 2 * 2 + cell % kColumns];
      };
      raw[cell][gate] = kChains == 2 ? of_chain(0) + of_chain(kChains - 1) : of_chain(0);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) fusible_kernel(const __grid_constant__ Arguments a) {
  const int direction = blockIdx.x / kCluster % kDirections;
  const Index first_sequence = Index(blockIdx.x / kCluster / kDirections) * kSequences;
  const int unit_index = blockIdx.x % kCluster * kBlockUnits + threadIdx.x / 4;
  const auto in_block = [](int cell) { return (cell / kColumns * 4 + threadIdx.x % 4) * kColumns + cell % kColumns; };

  HeldWeights weights(shared_memory + Exchange::kBytes);
  const Queue queue(shared_memory + Exchange::kBytes + HeldWeights::kBytes);
  float* scales = reinterpret_cast<float*>(shared_memory + Exchange::kBytes + HeldWeights::kBytes + Queue::kBytes);
  static_assert(Exchange::kBytes + HeldWeights::kBytes + Queue::kBytes + 4 * kSequences <= kSharedBytes);

  if constexpr (!kConstantWeights) wait_for_kernel_ahead(a);
  weights.load([&](int i) { return fetch_fragment(a, direction, i % kGateTiles, unit_index, i / kGateTiles); });
  const Unit unit(a, direction, unit_index);
  Exchange exchange(unit_index);
  if constexpr (kConstantWeights) wait_for_kernel_ahead(a);

  find_initial_scales<kSequences>(a, direction, first_sequence, scales);
  Cell cells[kCells];
  float operands[kCells];
#pragma unroll
  for (int i = 0; i < kCells; ++i) {
    cells[i].locate(a, direction, first_sequence + in_block(i), unit_index, scales + in_block(i));
    cells[i].load_initial_states(a, direction, first_sequence + in_block(i), unit_index);
  }
  queue.start(a, direction, cells);
#pragma unroll
  for (int i = 0; i < kCells; ++i) operands[i] = cells[i].first_operand(a, direction);
  const int warp = threadIdx.x / 32;
  const int working_warps = min(kThreads / 32, kWorkingWarps - int(blockIdx.x % kCluster) * (kThreads / 32));
  const int steps = kCluster == 1 || warp < working_warps ? step_count(a) : 0;
  if (warp < working_warps) exchange.publish(operands);

  // The critical path runs from `receive` to `publish`. In a cluster, all else is done while the state travels. A lone
  // block has no such pause, and does it while the tensor cores work.
  const auto store_outputs = [&](int step) {
#pragma unroll
    for (int i = 0; i < kCells; ++i) cells[i].store_output(a, time_at(a, direction, step), step >= 0);
  };
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int i = 0; i < kCells; ++i) queue.take(step, i, cells[i]);
    unroll<kProducts>([&](auto product) {
      constexpr int kProduct = product.kValue;
      float raw[kCells][2 * tiles_of(kProduct)];
      exchange.receive();
      // Warps that share a scheduler multiply in turn, so that one's cells and words overlap the next one's products.
      if (kStaggers && warp >= 4) sync_named<64>(warp - 3);
      multiply_state<kProduct>(weights, exchange, raw);
      if (kStaggers && warp + 4 < working_warps) arrive_named<64>(warp + 1);
      if constexpr (kCluster == 1 && kProduct == 0) {
        store_outputs(step - 1);
        queue.request(a, direction, step + kAhead, cells);
      }
#pragma unroll
      for (int i = 0; i < kCells; ++i) operands[i] = cells[i].advance<kProduct>(a, direction, step, unit, raw[i]);
      exchange.publish(operands);
    });
    if constexpr (kCluster > 1) {
      store_outputs(step);
      queue.request(a, direction, step + kAhead, cells);
    }
  }

  if constexpr (kCluster == 1) store_outputs(step_count(a) - 1);
  queue.finish();
#pragma unroll
  for (int i = 0; i < kCells; ++i) cells[i].store_final_states(a, direction, first_sequence + in_block(i), unit_index);
  if constexpr (kCluster > 1) {
    // No block may leave while words are on their way to it.
    if (warp < working_warps) exchange.receive();
    sync_cluster();
  }
}
