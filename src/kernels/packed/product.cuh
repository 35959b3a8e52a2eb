// A product of few rows by weights that stay in 4 bits. Its limit is the reading of them, and then their unpacking.
//
// The weights are the first operand of `mma`, and kRows rows the second. A block has kTeams teams of kTeamWarps warps,
// and a warp kWarpTiles records side by side. The teams, and the kSplit blocks of a cluster, share out the depth. Each
// team has a pipeline of kStages of its own. The sums meet in shared memory, in a fixed order.
//
// Also needs kColumns, kDepth, row_count, Epilogue, kVector, and kRowLanes, which share a row of a row program.

constexpr int kTeamThreads = 32 * kTeamWarps, kThreads = kTeams * kTeamThreads;
constexpr int kBlockTiles = kTeamWarps * kWarpTiles, kBlockColumns = kBlockTiles * kRecordColumns;
constexpr int kTiles = ceil_div(kColumns, kRecordColumns), kUnits = ceil_div(kDepth, kRecordDepth);
constexpr int kSteps = ceil_div(kUnits, kTeams* kSplit);
constexpr int kRowBytes = 2 * kRecordDepth;
constexpr int kWeightBytes = kBlockTiles * kRecordBytes, kStageBytes = kWeightBytes + kRows * kRowBytes;
constexpr int kSumsPitch = kBlockColumns + 4;  // So that a warp's stores fall into different banks.

// Where 16 bytes of a row lie in a stage: piece `round` of those that the lanes with this `quarter` of the depth read.
// Reads have no bank conflicts. Pieces stay within their 128 bytes, or the copies would be several times as slow.
__forceinline__ int place_of(int row, int quarter, int round) {
  return kWeightBytes + row * kRowBytes + 16 * (4 * quarter + (round ^ (quarter & 2) ^ row % 2));
}

struct Team {
  const Arguments& a;
  int first_row, first_tile, rank;
  int number = threadIdx.x / kTeamThreads, thread = threadIdx.x % kTeamThreads;
  float sums[kWarpTiles][kRows / 8][4] = {};

  // With kStaggers, blocks start at different depths, and so do not all ask for the same rows at once.
  __forceinline__ int unit_at(int step) const {
    return (rank * kSteps + (step + kStaggers * first_tile / kBlockTiles) % kSteps) * kTeams + number;
  }
  __forceinline__ bool has_work(int step) const { return step < kSteps && unit_at(step) < kUnits; }
  __forceinline__ char* stage_at(int step) const {
    return shared_memory + (number * kStages + step % kStages) * kStageBytes;
  }

  // Records past the last column keep what was there. Their sums are never stored.
  __forceinline__ void copy_weights(int step) const {
    if (!has_work(step)) return;
    const auto* from =
        start_of<Input<1>>(a) + (Index(unit_at(step)) * kTiles + first_tile) * kRecordBytes + 16 * thread;
    const unsigned to = shared_address(stage_at(step)) + 16 * thread;
    const int bytes = kTiles % kBlockTiles == 0 ? kWeightBytes : min(kBlockTiles, kTiles - first_tile) * kRecordBytes;
#pragma unroll
    for (int done = 0; done < kWeightBytes; done += 16 * kTeamThreads) {
      if (done + 16 * thread < bytes) copy_async<16>(to + done, from + done);
    }
  }

  __forceinline__ void copy_rows(int step) const {
    const int piece = thread % 16, depth = unit_at(step) * kRecordDepth + 8 * piece;
#pragma unroll
    for (int first = 0; first < kRows; first += kTeamThreads / 16) {
      const int row = first + thread / 16;
      const bool exists = depth < kDepth && first_row + row < int(row_count(a));
      if (!has_work(step) || row >= kRows) continue;
      copy_async<16>(shared_address(stage_at(step)) + place_of(row, piece / 4, piece % 4),
                     start_of<Input<0>>(a) + (exists ? Input<0>::offset(a, 0, first_row + row, 0) + depth : 0),
                     exists ? 16 : 0);
    }
    commit_copies();
  }

  __forceinline__ void multiply(int step) {
    const int lane = thread % 32;
    const char* stage = stage_at(step);
    const char* records = stage + thread / 32 * kWarpTiles * kRecordBytes;
#pragma unroll
    for (int block = 0; block < 2; ++block) {
      uint4 rows[kRows / 8][2];
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) {
        rows[i / 2][i % 2] = *reinterpret_cast<const uint4*>(stage + i / 2 * 8 * kRowBytes +
                                                             place_of(lane / 4, lane % 4, 2 * block + i % 2));
      }
#pragma unroll
      for (int tile = 0; tile < kWarpTiles; ++tile) {
        const char* record = records + tile * kRecordBytes;
        const uint4 codes = reinterpret_cast<const uint4*>(record)[32 * block + lane];
        const unsigned scales = reinterpret_cast<const unsigned*>(record + kScalesAt)[lane];
        const unsigned top = unpack_scale(scales, block, 0), bottom = unpack_scale(scales, block, 1);
        const unsigned words[4] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
        for (int s = 0; s < 4; ++s) {
          const uint4 weights{unpack_pair<0>(words[s], top), unpack_pair<1>(words[s], bottom),
                              unpack_pair<2>(words[s], top), unpack_pair<3>(words[s], bottom)};
#pragma unroll
          for (int i = 0; i < kRows / 8; ++i) {
            const uint4 b = rows[i][s / 2];
            mma(sums[tile][i], weights, s % 2 == 0 ? b.x : b.z, s % 2 == 0 ? b.y : b.w);
          }
        }
      }
    }
  }

  __forceinline__ void run() {
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      wait_for_copies<kStages - 2>();
      if constexpr (kTeamWarps == 1) __syncwarp();
      if constexpr (kTeamWarps > 1) sync_named<kTeamThreads>(1 + number);
      copy_weights(step + kStages - 1);
      copy_rows(step + kStages - 1);
      if (has_work(step)) multiply(step);
    }
  }

  __forceinline__ void publish() const {
    float* first = reinterpret_cast<float*>(shared_memory) + (number * kRows + thread % 4 * 2) * kSumsPitch +
                   thread / 32 * kWarpTiles * kRecordColumns + thread % 32 / 4;
#pragma unroll
    for (int i = 0; i < kWarpTiles * kRows / 2; ++i) {
      const int tile = i / (kRows / 2), group = i % (kRows / 2) / 4, j = i % 4;
      first[(8 * group + j % 2) * kSumsPitch + tile * kRecordColumns + j / 2 * 8] = sums[tile][group][j];
    }
  }
};

__forceinline__ void read_sums(int place, int rank, float (&sums)[kVector]) {
  unsigned address = shared_address(shared_memory) + 4 * place;
  if constexpr (kSplit > 1) asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
#define FUSIBLE_READ(space)                                                                                 \
  if constexpr (kVector == 4) {                                                                             \
    asm volatile("ld." space ".v4.f32 {%0, %1, %2, %3}, [%4];"                                              \
                 : "=f"(sums[0]), "=f"(sums[1 % kVector]), "=f"(sums[2 % kVector]), "=f"(sums[3 % kVector]) \
                 : "r"(address));                                                                           \
  } else {                                                                                                  \
    asm volatile("ld." space ".f32 %0, [%1];" : "=f"(sums[0]) : "r"(address));                              \
  }
  if constexpr (kSplit > 1) {
    FUSIBLE_READ("shared::cluster")
  } else {
    FUSIBLE_READ("shared")
  }
}

// kVector columns of one row of the block's results.
struct Piece {
  static constexpr int kInRow = kBlockColumns / kVector, kCount = kRows * kInRow;
  Epilogue<kVector> epilogue;
  Row row;
  int column, place;
  bool exists;

  __forceinline__ Piece(const Team& team, int number) {
    const int own_row = team.first_row + number / kInRow,
              own = team.first_tile * kRecordColumns + number % kInRow * kVector;
    place = number / kInRow * kSumsPitch + number % kInRow * kVector;
    exists = own_row < int(row_count(team.a)) && own < kColumns;
    row = Row(team.a, 0, min(own_row, int(row_count(team.a)) - 1));
    column = min(own, kColumns - kVector);
    epilogue.fetch(team.a, row, Index(column));
  }

  __forceinline__ void finish(const Arguments& a) {
    float values[kVector] = {};
#pragma unroll
    for (int i = 0; i < kSplit * kTeams; ++i) {
      float part[kVector];
      read_sums(place + i % kTeams * kRows * kSumsPitch, i / kTeams, part);
#pragma unroll
      for (int j = 0; j < kVector; ++j) values[j] = fmaf(part[j], kSumFactor, values[j]);
    }
    epilogue.prepare(row, values);
    unroll<kPhases>([&]<int Phase>(Number<Phase>) {
      epilogue.accumulate<Phase>(row, true, values);
      const auto join_lanes = [](auto join, auto& total) {
#pragma unroll
        for (int lanes = 1; lanes < kRowLanes; lanes *= 2)
          total = join(total, decltype(join(total, total))(__shfl_xor_sync(kWholeWarp, total, lanes)));
      };
      for_each_total<Phase>(join_lanes, row);
    });
    epilogue.finish(a, row, Index(column), values, exists);
    if constexpr (kPhases > 0) {
      Epilogue<1> once;
      once.fetch(a, row, Index(column));
      once.finish<true>(a, row, Index(column), {}, exists && threadIdx.x % kRowLanes == 0);
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, 1) fusible_kernel(const __grid_constant__ Arguments a) {
  // Blocks that read the same weights run together.
  const int row_groups = ceil_div(row_count(a), kRows), cluster = blockIdx.x / kSplit;
  Team team{a, cluster % row_groups * kRows, cluster / row_groups * kBlockTiles, int(blockIdx.x % kSplit)};
#pragma unroll
  for (int step = 0; step < kStages - 1; ++step) team.copy_weights(step);
  wait_for_kernel_ahead(a);
#pragma unroll
  for (int step = 0; step < kStages - 1; ++step) team.copy_rows(step);
  // The first piece's loads have the whole loop to arrive.
  int number = team.rank * kThreads + threadIdx.x;
  Piece piece(team, min(number, Piece::kCount - 1));
  team.run();

  __syncthreads();
  team.publish();
  if constexpr (kSplit > 1) sync_cluster();
  if constexpr (kSplit == 1) __syncthreads();
#pragma unroll 1
  for (; number < Piece::kCount; number += kSplit * kThreads) {
    const Piece next(team, min(number + kSplit * kThreads, Piece::kCount - 1));
    piece.finish(a);
    piece = next;
  }
  // A block's shared memory must outlast the others' reads of it.
  if constexpr (kSplit > 1) sync_cluster();
}
