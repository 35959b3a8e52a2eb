#include "kernels/common/scale_tiles.cuh"

#include <gtest/gtest.h>

namespace {

// The library's layout is a row-major array [row / 128][block / 4][row % 32][row % 128 / 32][block % 4].
TEST(ScaleTiles, LieAsTheLibraryDocumentsThem) {
  constexpr int kRows = 256, kBlocks = 12;
  long long place = 0;
  for (int top = 0; top < kRows; top += 128) {
    for (int left = 0; left < kBlocks; left += 4) {
      for (int row = top; row < top + 32; ++row) {
        for (int lower = row; lower < top + 128; lower += 32) {
          for (int block = left; block < left + 4; ++block)
            ASSERT_EQ(place_in_scale_tiles(lower * kBlocks + block, kBlocks), place++);
        }
      }
    }
  }
  EXPECT_EQ(place, kRows * kBlocks);
}

}  // namespace
