// Where the libraries expect NVFP4's block scales. Plain C++, so that a test can run it on the host.

// Scale `index` of a row-major matrix with `blocks` in a row, a multiple of 4. Tiles of 128 rows by 4 scales follow
// each other along the rows. In a tile, rows that are 32 apart lie together.
constexpr long long place_in_scale_tiles(long long index, int blocks) {
  const long long row = index / blocks, block = index % blocks;
  return (row / 128 * (blocks / 4) + block / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + block % 4;
}
