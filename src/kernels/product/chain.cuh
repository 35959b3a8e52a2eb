// Two products in one kernel, as in a narrow MLP. A block holds 128 rows of A, and takes the width between the products
// kChunk columns at a time: they go from the first product's sums, through a program, straight into the registers of
// the second's operand. Needs the wgmma loop, Strip, kChunks and between().

using range0::Strip;

constexpr int kChunk = 128;
// A stage takes two blocks of the first B, or one of the second.
constexpr int kInnerBlockBytes = kChunk * kStageRowBytes;

__forceinline__ Barrier a_is_free() { return turn_of(0); }

__forceinline__ void load_tile(Producer& producer, const TensorMaps& maps, int top, unsigned number) {
  if (number > 0) a_is_free().wait((number - 1) % 2);
  for (int block = 0; block < kHeldBlocks; ++block) {
    held_block_full(block).arrive_and_expect(kHeldBlockBytes);
    Producer::copy<kTileM, 1>(held_block(block), held_block_full(block), {.map = &maps.a, .first = top}, 0,
                              block * kBlockDepth);
  }
#pragma unroll 1
  for (int first = 0; first < kChunks * kChunk; first += kChunk) {
    for (int block = 0; block < kHeldBlocks; block += 2) {
      const int count = min(2, kHeldBlocks - block);
      producer.stages.fill(count * kInnerBlockBytes, [&](unsigned to, Barrier done) {
        for (int i = 0; i < count; ++i) {
          Producer::copy<kChunk, kBSharers>(to + i * kInnerBlockBytes, done, {.map = &maps.inner_b, .first = first}, 0,
                                            (block + i) * kBlockDepth);
        }
      });
    }
    for (int k = first; k < first + kChunk; k += kBlockDepth) {
      producer.stages.fill(kTileN * kStageRowBytes,
                           [&](unsigned to, Barrier done) { Producer::copy_b(to, done, {.map = &maps.b}, k); });
    }
  }
}

// Runs `multiply(number of the stage, its address)` on Count stages, and frees each as soon as its products are done.
template <int Count, class Multiply>
__forceinline__ void consume(Stages& stages, Multiply multiply) {
  Stages previous;
  unroll<Count>([&](auto number) {
    const Stages stage = stages.take();
    begin_wgmma();
    multiply(number, stage.tiles());
    commit_wgmma();
    if constexpr (number.kValue > 0) {
      wait_for_wgmma<1>();
      previous.release();
    }
    previous = stage;
  });
  wait_for_wgmma<0>();
  previous.release();
}

__forceinline__ void multiply_tile(const Arguments& a, Consumer& consumer, int top, unsigned number) {
  const int own_row = top + first_row() + threadIdx.x % 32 / 4;
  for (int block = 0; block < kHeldBlocks; ++block) held_block_full(block).wait(number % 2);
  Sums sums = {};
#pragma unroll 1
  for (int first = 0; first < kChunks * kChunk; first += kChunk) {
    float inner[kChunk / 8][4];
    consume<ceil_div(kHeldBlocks, 2)>(consumer.stages, [&]<int Pair>(Number<Pair>, unsigned tiles) {
      unroll<4 * lesser(2, kHeldBlocks - 2 * Pair)>([&](auto step) {
        constexpr int kBlock = step.kValue / 4, kSlice = step.kValue % 4;
        const Bits64 rows = describe(held_block(2 * Pair + kBlock) + consumer.group * 64 * kStageRowBytes);
        wgmma<(Pair + step.kValue > 0)>(inner, rows + 2 * kSlice,
                                        describe(tiles + kBlock * kInnerBlockBytes) + 2 * kSlice);
      });
    });
    pin(inner);
    if (first + kChunk == kChunks * kChunk) a_is_free().arrive_as_warp();

    uint4 operands[kChunk / 16];
#pragma unroll
    for (int i = 0; i < kChunk / 4; ++i) {
      const int row = min(own_row + i % 2 * 8, int(row_count(a)) - 1);
      between(a, row, Column{first + int(threadIdx.x % 4) * 2, i / 2 * 8}, inner[i / 2] + i % 2 * 2);
    }
#pragma unroll
    for (int i = 0; i < kChunk / 16; ++i) operands[i] = as_first_operand(inner[2 * i], inner[2 * i + 1]);
    pin(operands);

    pin(sums[0]);
    consume<kChunk / kBlockDepth>(consumer.stages, [&](auto block, unsigned tiles) {
#pragma unroll
      for (int i = 0; i < 4; ++i) wgmma(sums[0], operands[4 * block.kValue + i], describe(tiles) + 2 * i);
    });
    pin(sums[0]);
    if (first == (kChunks - 1) / 2 * kChunk) Strip(a, 0, top + first_row(), 0).prefetch();
  }
  Strip strip(a, 0, top + first_row(), 0);
  strip.fetch_first();
  strip.finish(sums[0], consumer);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    fusible_kernel(const __grid_constant__ Arguments a, const __grid_constant__ TensorMaps maps) {
  prepare_pipeline(maps);
  wait_for_kernel_ahead(a);
  run_roles([&]<class Role>(Role& role) {
    const unsigned tiles = kSharesB ? 2 * ceil_div(row_count(a), 2 * kTileM) : ceil_div(row_count(a), kTileM);
#pragma unroll 1
    for (unsigned tile = blockIdx.x, number = 0; tile < tiles; tile += gridDim.x, ++number) {
      if constexpr (Role::kLoads) load_tile(role, maps, tile * kTileM, number);
      if constexpr (Role::kSums) multiply_tile(a, role, tile * kTileM, number);
    }
  });
}
