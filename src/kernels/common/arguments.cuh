// What every kernel takes, and how it reads and writes through views. Needs kAccesses and kSymbols.

struct Arguments {
  char* scratch;
  unsigned* counters;
  int* fault;
  int fault_code, joins_wave;
  Bits64* end_times;
  void* at[kAccesses];
  Index sizes[kSymbols];
};

struct alignas(64) TensorMap {
  Bits64 opaque[16];
};

// The region's operands, loads and stores. The generator defines each, with:
//   Stored, kSlot       the element type, and the place in `Arguments::at`
//   kScale, kConstant   as in `Access`, and so is kFp4Blocks; kWanted is false for a store without a buffer
//   kRun, kRepeats      how many elements from a multiple of kRun on the last axis are adjacent and aligned, or, with
//                       kRepeats, are one element
//   offset(a, i...)     where an element lies. It is a sum over the axes, so parts of it can be computed apart
//   kLinear             whether the last axis has one stride
//   column(a, i)        the last axis's part
template <int>
struct Input;
template <int>
struct Load;
template <int>
struct Store;

template <class A>
using Value = Wide<typename A::Stored>;

template <class A>
__forceinline__ typename A::Stored* start_of(const Arguments& a) {
  return static_cast<typename A::Stored*>(a.at[A::kSlot]);
}

// Elements that move in one instruction.
template <class T, int Count>
union Pack {
  T elements[Count];
  unsigned words[4];
  uint4 four;
  uint2 two;
  unsigned one;
  unsigned short half;
  unsigned char byte;
};

// The compiler may move and merge reads of constants. Activations must wait for the kernel ahead.
template <bool Constant, int Count, class T>
__forceinline__ void read(const T* from, T (&to)[Count]) {
  constexpr int kBytes = sizeof(T) * Count;
  Pack<T, Count> bits;
  if constexpr (kBytes < 4) {
    for (int i = 0; i < Count; ++i) bits.elements[i] = from[i];
  } else if constexpr (!Constant) {
    if constexpr (kBytes == 4) bits.one = *reinterpret_cast<const unsigned*>(from);
    if constexpr (kBytes == 8) bits.two = *reinterpret_cast<const uint2*>(from);
    if constexpr (kBytes == 16) bits.four = *reinterpret_cast<const uint4*>(from);
  } else if constexpr (kBytes == 4) {
    asm("ld.global.nc.b32 %0, [%1];" : "=r"(bits.one) : "l"(from));
  } else if constexpr (kBytes == 8) {
    asm("ld.global.nc.v2.b32 {%0, %1}, [%2];" : "=r"(bits.two.x), "=r"(bits.two.y) : "l"(from));
  } else {
    asm("ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(bits.four.x), "=r"(bits.four.y), "=r"(bits.four.z), "=r"(bits.four.w)
        : "l"(from));
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    // Left to itself, the compiler takes up to four instructions to get one out of its word.
    if constexpr (Count > 1 && (kSame<T, Half> || kSame<T, BFloat>)) {
      if (i % 2 == 0) asm("mov.b32 {%0, %1}, %2;" : "=h"(to[i].bits), "=h"(to[i + 1].bits) : "r"(bits.words[i / 2]));
    } else {
      to[i] = bits.elements[i];
    }
  }
}

template <class T, int Count>
__forceinline__ void copy_all(const T (&from)[Count], T (&to)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) to[i] = from[i];
}

// In assembly, because the compiler splits some vector stores, and branches around one that has a condition.
template <int Count, class T>
__forceinline__ void write(T* to, const T (&from)[Count], bool wanted = true) {
  constexpr int kBytes = sizeof(T) * Count;
  Pack<T, Count> bits;
#pragma unroll
  for (int i = 0; i < Count; ++i) bits.elements[i] = from[i];
#define FUSIBLE_STORE(what, ...)                                                                                \
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p st.global." what ";}" ::"l"(to), "r"(unsigned(wanted)), \
               __VA_ARGS__)
  if constexpr (kBytes == 1) FUSIBLE_STORE("b8 [%0], %2", "r"(unsigned(bits.byte)));
  if constexpr (kBytes == 2) FUSIBLE_STORE("b16 [%0], %2", "h"(bits.half));
  if constexpr (kBytes == 4) FUSIBLE_STORE("b32 [%0], %2", "r"(bits.one));
  if constexpr (kBytes == 8) FUSIBLE_STORE("v2.b32 [%0], {%2, %3}", "r"(bits.two.x), "r"(bits.two.y));
  if constexpr (kBytes == 16) {
    FUSIBLE_STORE("v4.b32 [%0], {%2, %3, %4, %5}", "r"(bits.four.x), "r"(bits.four.y), "r"(bits.four.z),
                  "r"(bits.four.w));
  }
}

template <class A, int Count>
constexpr int kPieceOf = lesser(lesser(Count & -Count, A::kRun), A::kRepeats ? Count : 16 / sizeof(typename A::Stored));

template <class A>
__forceinline__ Value<A> value_of(typename A::Stored stored) {
  if constexpr (A::kScale != 1)
    return widen(stored) * (1 / A::kScale);
  else
    return widen(stored);
}

// A column as a sum whose second term is a constant, which can then be part of an instruction's address.
struct Column {
  int base, further;
};

template <class A>
__forceinline__ typename A::Stored* address_of(const Arguments& a, Index row, Index column, int i) {
  return start_of<A>(a) + row + A::column(a, column + i);
}

template <class A>
__forceinline__ typename A::Stored* address_of(const Arguments& a, Index row, Column column, int i) {
  if (!A::kLinear) return address_of<A>(a, row, column.base + column.further, i);
  // As bytes: NVRTC 13.0 fails on the assumption below for a pointer to a struct of one byte.
  char* base = reinterpret_cast<char*>(address_of<A>(a, row, column.base, 0));
  asm("" : "+l"(base));  // Or the compiler would regroup the sum, and compute each address anew.
  __builtin_assume(__isGlobal(base));
  return reinterpret_cast<typename A::Stored*>(base) + A::column(a, column.further + i);
}

// For the operands of native FP4, whose views say where elements would lie one to a byte, row by row.
template <class A>
__forceinline__ typename A::Stored* fp4_address_of(const Arguments& a, Index offset) {
  return start_of<A>(a) + (kSame<typename A::Stored, E2M1> ? offset / 2 : place_in_scale_tiles(offset, A::kFp4Blocks));
}

template <class A, int Count>
  requires(A::kFp4Blocks > 0)
__forceinline__ void load_stored(const Arguments& a, Index row, auto column, typename A::Stored (&stored)[Count]) {
  for (int i = 0; i < Count; ++i) {
    const Index offset = address_of<A>(a, row, column, i) - start_of<A>(a);
    stored[i] = *fp4_address_of<A>(a, offset);
    if (kSame<typename A::Stored, E2M1>) stored[i].bits = stored[i].bits >> offset % 2 * 4 & 15;
  }
}

// Count elements along the last axis, from a column that is a multiple of Count. `row` is the other axes' offset.
template <class A, int Count>
  requires(A::kFp4Blocks == 0)
__forceinline__ void load_stored(const Arguments& a, Index row, auto column, typename A::Stored (&stored)[Count]) {
  constexpr int kPiece = kPieceOf<A, Count>;
#pragma unroll
  for (int i = 0; i < Count; i += kPiece) {
    typename A::Stored piece[A::kRepeats ? 1 : kPiece];
    read<A::kConstant>(address_of<A>(a, row, column, i), piece);
#pragma unroll
    for (int j = 0; j < kPiece; ++j) stored[i + j] = piece[A::kRepeats ? 0 : j];
  }
}

template <class A, int Count>
__forceinline__ void load(const Arguments& a, Index row, Index column, Value<A> (&values)[Count]) {
  typename A::Stored stored[Count];
  load_stored<A>(a, row, column, stored);
#pragma unroll
  for (int i = 0; i < Count; ++i) values[i] = value_of<A>(stored[i]);
}

// Codes come in even numbers, since a row has whole blocks.
template <class A, int Count>
  requires(A::kFp4Blocks > 0)
__forceinline__ void store(const Arguments& a, Index row, auto column, const Value<A> (&values)[Count],
                           bool wanted = true) {
  const auto place = [&](int i) { return fp4_address_of<A>(a, address_of<A>(a, row, column, i) - start_of<A>(a)); };
  if constexpr (kSame<typename A::Stored, E4M3>) {
#pragma unroll
    for (int i = 0; i < Count; ++i) write(place(i), {convert<E4M3>(values[i])}, wanted);
  } else if constexpr (Count > 1) {
    E2M1 pairs[Count / 2];
#pragma unroll
    for (int i = 0; i < Count; i += 2)
      pairs[i / 2].bits = E2M1::from(values[i]).bits | E2M1::from(values[i + 1]).bits << 4;
    write(place(0), pairs, wanted);
  }
}

template <class A, int Count>
  requires(A::kFp4Blocks == 0)
__forceinline__ void store(const Arguments& a, Index row, auto column, const Value<A> (&values)[Count],
                           bool wanted = true) {
  using Stored = typename A::Stored;
  constexpr int kPiece = A::kRepeats ? 1 : kPieceOf<A, Count>;
  const auto scaled = [&](int i) -> Value<A> {
    if constexpr (A::kScale != 1)
      return values[i] * A::kScale;
    else
      return values[i];
  };
#pragma unroll
  for (int i = 0; i < Count; i += kPiece) {
    Stored* to = address_of<A>(a, row, column, i);
    if constexpr (kPiece > 1 && kSame<Stored, E4M3>) {
      unsigned short pairs[kPiece / 2];
#pragma unroll
      for (int j = 0; j < kPiece; j += 2) pairs[j / 2] = e4m3_pair(scaled(i + j), scaled(i + j + 1));
      write(reinterpret_cast<unsigned short*>(to), pairs, wanted);
    } else if constexpr (kPiece > 1 && (kSame<Stored, Half> || kSame<Stored, BFloat>)) {
      unsigned pairs[kPiece / 2];
#pragma unroll
      for (int j = 0; j < kPiece; j += 2) pairs[j / 2] = convert_pair<Stored>(scaled(i + j), scaled(i + j + 1));
      write(reinterpret_cast<unsigned*>(to), pairs, wanted);
    } else {
      Stored piece[kPiece];
#pragma unroll
      for (int j = 0; j < kPiece; ++j) piece[j] = convert<Stored>(scaled(i + j));
      write(to, piece, wanted);
    }
  }
}

template <class A>
__forceinline__ Value<A> load_at(const Arguments& a, Index offset) {
  Value<A> value[1];
  load<A>(a, offset, 0, value);
  return value[0];
}

template <class A>
__forceinline__ void store_at(const Arguments& a, Index offset, Value<A> value, bool wanted = true) {
  if constexpr (A::kWanted) store<A, 1>(a, offset, 0, {value}, wanted);
}

// The next call that synchronises reports it.
__forceinline__ void report_fault(const Arguments& a) { *a.fault = a.fault_code; }
