// A convolution's windows as the rows of A, read where the image lies. Along K, zeros fill each tap's channels up to
// whole stages. Needs kWindowAxes, kChannels, kPlacePitch, and a WindowAxis for each axis of places, innermost first.

constexpr int kTapDepth = ceil_div(kChannels, kBlockDepth) * kBlockDepth;

struct WindowRows {
  static constexpr bool kAreWindows = true;
  const Arguments& a;
  const TensorMap* map;
  int first;

  // A place in an image. It may lie in the pads.
  struct Place {
    int image, at[kWindowAxes];
  };

  __forceinline__ Place corner_of(unsigned row) const {
    Place corner;
    unroll<kWindowAxes>([&]<int I>(Number<I>) {
      using Axis = WindowAxis<I>;
      corner.at[I] = int(row % unsigned(Axis::windows(a))) * Axis::kStride - Axis::kBefore;
      row /= unsigned(Axis::windows(a));
    });
    corner.image = row;
    return corner;
  }

  // From a window's corner.
  __forceinline__ static Place tap_at(unsigned k) {
    Place offset{};
    k /= kTapDepth;
    unroll<kWindowAxes>([&]<int I>(Number<I>) {
      offset.at[I] = k % WindowAxis<I>::kSize * WindowAxis<I>::kDilation;
      k /= WindowAxis<I>::kSize;
    });
    return offset;
  }

  __forceinline__ static int k_in_b(unsigned k) { return k / kTapDepth * kChannels + k % kTapDepth; }
  __forceinline__ static int elements_from(unsigned k, int) { return kChannels - int(k % kTapDepth); }

  // Null in the pads.
  __forceinline__ const char* address_of(int row, unsigned k) const {
    const Place corner = corner_of(min(first + row, int(row_count(a)) - 1)), offset = tap_at(k);
    Index place = corner.image;
    bool is_inside = true;
    unroll<kWindowAxes>([&]<int Outer>(Number<Outer>) {
      constexpr int kAxis = kWindowAxes - 1 - Outer;
      const int at = corner.at[kAxis] + offset.at[kAxis];
      is_inside &= unsigned(at) < unsigned(WindowAxis<kAxis>::places(a));
      place = place * WindowAxis<kAxis>::places(a) + at;
    });
    return is_inside ? reinterpret_cast<const char*>(start_of<Input<0>>(a) + place * kPlacePitch + k % kTapDepth)
                     : nullptr;
  }

  // The copy engine walks from one window to the next by itself.
  __forceinline__ void copy(unsigned to, Barrier done, unsigned k) const {
    const Place corner = corner_of(first), offset = tap_at(k);
    constexpr int kMiddle = kWindowAxes / 2, kLast = kWindowAxes - 1;
#define FUSIBLE_COPY_WINDOWS(rank, places, offsets)                                                   \
  asm volatile("cp.async.bulk.tensor." rank                                                           \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, "              \
               "{%3, " places ", %4}], [%2], {" offsets "};" ::"r"(to),                               \
               "l"(map), "r"(done.address), "r"(k % kTapDepth), "r"(corner.image), "r"(corner.at[0]), \
               "r"(corner.at[kMiddle]), "r"(corner.at[kLast]), "h"(short(offset.at[0])),              \
               "h"(short(offset.at[kMiddle])), "h"(short(offset.at[kLast]))                           \
               : "memory")
    if constexpr (kWindowAxes == 1) FUSIBLE_COPY_WINDOWS("3d", "%5", "%8");
    if constexpr (kWindowAxes == 2) FUSIBLE_COPY_WINDOWS("4d", "%5, %6", "%8, %9");
    if constexpr (kWindowAxes == 3) FUSIBLE_COPY_WINDOWS("5d", "%5, %6, %7", "%8, %9, %10");
  }
};
