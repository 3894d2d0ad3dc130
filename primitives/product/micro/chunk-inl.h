// A chunk of 16 channels in vectors, for each Highway target.

#if defined(QFUSE_CHUNK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_CHUNK_INL_H
#undef QFUSE_CHUNK_INL_H
#else
#define QFUSE_CHUNK_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "primitives/product/epilogue/epilogue.h"

/// For lambdas that hold vectors, and for loops over arrays of vectors: the arrays stay in
/// registers only if the lambdas are inlined and the loops are gone.
#define QFUSE_INLINE HWY_ATTR __attribute__((always_inline))
#define QFUSE_UNROLL _Pragma("GCC unroll 64")

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// One 32-bit sum per channel, and in the same room a pair of 16-bit values per channel.
using SumTag = hn::CappedTag<std::int32_t, kChunk>;
using PairTag = hn::Repartition<std::int16_t, SumTag>;
using Sums = hn::Vec<SumTag>;
using Pairs = hn::Vec<PairTag>;
constexpr SumTag kSums;
constexpr PairTag kPairs;

constexpr int kLanes = static_cast<int>(hn::MaxLanes(kSums));
constexpr int kVectors = kChunk / kLanes;
/// A tile has eight vectors of sums, which leaves half of x86's registers for operands.
constexpr int kTileRows = 8 / kVectors;

/// Far enough ahead in a stream of weights to cover the latency of main memory.
constexpr std::int64_t kPrefetchDistance = 3072;

/// Whether the target has 32 vector registers, of a whole chunk each.
constexpr bool kIsWide = kVectors == 1;
/// Whether a CPU that runs this target may have VNNI, which Cpu::runs_dots tells.
constexpr bool kMayHaveDots = HWY_ARCH_X86_64 && (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3);

// VNNI is in assembly, since Highway's targets with it also ask for sets that Cascade Lake lacks.
#undef QFUSE_DOT
#if HWY_TARGET == HWY_AVX3
#define QFUSE_DOT(name, sum, a, b) \
  asm(name " %2, %1, %0" : "+v"((sum).raw) : "v"((a).raw), "v"((b).raw))
#elif HWY_TARGET == HWY_AVX2
#define QFUSE_DOT(name, sum, a, b) \
  asm("%{vex%} " name " %2, %1, %0" : "+x"((sum).raw) : "x"((a).raw), "x"((b).raw))
#else
#define QFUSE_DOT(name, sum, a, b) static_assert(!kDots)
#endif

/// Calls `work(i)` for each i below `kCount`, without a loop.
template <int kCount, typename Work>
HWY_INLINE void unrolled(const Work& work) {
  static_assert(kCount <= 64, "A longer loop would stay one, and its vectors would go to memory.");
  QFUSE_UNROLL
  for (int i = 0; i < kCount; ++i) work(i);
}

/// Sums of products of 16-bit pairs. Unlike the 8-bit multiply-add, this one cannot saturate.
struct Accumulator {
  HWY_INLINE Accumulator()
      : first(hn::Zero(kSums)), second(hn::Zero(kSums)), others(hn::Zero(kSums)) {}

  /// For an accumulator that is still zero.
  HWY_INLINE void start_with(Sums terms) { (kMayHaveDots ? first : others) = terms; }

  HWY_INLINE void add(Sums terms) {
    // Given the plain addition, GCC copies every sum to another register in every iteration.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    Sums sum = first;
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(terms.raw));
    first = sum;
#else
    others = hn::Add(others, terms);
#endif
  }

  /// Adds two products of unsigned by signed bytes to each 16-bit half of `first`. It needs AVX2.
  HWY_INLINE void add_to_halves([[maybe_unused]] Pairs codes, [[maybe_unused]] Pairs weights) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    // As one statement, so that GCC does not run ahead with the products and spill.
    Sums sum = first;
    Pairs products;
    asm("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(codes.raw), "v"(weights.raw));
    first = sum;
#endif
  }

  template <bool kDots = false>
  HWY_INLINE void add_products(Pairs a, Pairs b) {
    if constexpr (kDots) {
      QFUSE_DOT("vpdpwssd", first, a, b);
    } else if constexpr (kMayHaveDots) {
      add(hn::ReorderWidenMulAccumulate(kSums, a, b, hn::Zero(kSums), second));
    } else {
      first = hn::ReorderWidenMulAccumulate(kSums, a, b, first, second);
    }
  }

  /// With VNNI, adds the four products of unsigned `codes` and signed `weights` in each lane.
  template <bool kDots = true>
  HWY_INLINE void add_dot([[maybe_unused]] Pairs codes, [[maybe_unused]] Pairs weights) {
    // Given a member as its operand, GCC may keep the whole tile in memory.
    Sums sum = first;
    QFUSE_DOT("vpdpbusd", sum, codes, weights);
    first = sum;
  }

  /// add_products() for an accumulator that is still zero, which saves the addition.
  HWY_INLINE void start_with_products(Pairs a, Pairs b) {
    first = hn::ReorderWidenMulAccumulate(kSums, a, b, hn::Zero(kSums), second);
  }

  /// Parts a loop's sum from its uses. If those branch, GCC would keep a copy for each in the loop.
  HWY_INLINE void settle() {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    Sums sum = first;
    asm volatile("" : "+v"(sum.raw));
    first = sum;
#endif
  }

  [[nodiscard]] HWY_INLINE Sums total() const {
    return hn::Add(hn::RearrangeToOddPlusEven(first, second), others);
  }

  Sums first;
  Sums second;  // Some targets keep the two products of a pair apart until the end.
  Sums others;  // So there, what is not a product must stay apart too.
};

/// Sums for `kRows` rows of the first `kWidth` vectors of a chunk.
template <int kRows, int kWidth = kVectors>
struct Tile {
  // An implicit constructor would be a loop, which GCC unrolls too late to keep the sums in
  // registers.
  HWY_INLINE Tile() : Tile(std::make_index_sequence<kRows * kWidth>()) {}
  template <std::size_t... kEach>
  explicit HWY_INLINE Tile(std::index_sequence<kEach...> /*each*/)
      : sums{(static_cast<void>(kEach), Accumulator())...} {}

  /// Calls `visit(row, vector, accumulator)` for each.
  template <typename Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE { visit(i / kWidth, i % kWidth, sums[i]); });
  }

  HWY_INLINE void settle() {
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE { sums[i].settle(); });
  }

  [[nodiscard]] HWY_INLINE Sums at(int row, int vector) const {
    return sums[row * kWidth + vector].total();
  }

  HWY_INLINE void store(std::int32_t* to, std::int64_t stride) {
    for_each([&](int row, int v, const Accumulator& sum)
                 QFUSE_INLINE { hn::Store(sum.total(), kSums, to + row * stride + v * kLanes); });
  }

  Accumulator sums[kRows * kWidth];
};

/// Calls `work.template operator()<kRows>(first)` on whole tiles, then on one smaller tile.
template <int kWhole = kTileRows, int kRows = kWhole, typename Work>
HWY_INLINE void for_each_tile(std::int64_t first, std::int64_t end, const Work& work) {
  if constexpr (kRows == kWhole) {
    for (; first + kRows <= end; first += kRows) work.template operator()<kRows>(first);
  } else if (first + kRows == end) {
    return work.template operator()<kRows>(first);
  }
  if constexpr (kRows > 1) for_each_tile<kWhole, kRows - 1>(first, end, work);
}

/// The same with tiles of half the size for the rest, and so on. That takes less code.
template <int kRows, typename Work>
HWY_INLINE void for_each_halving(std::int64_t end, const Work& work, std::int64_t first = 0) {
  for (; first + kRows <= end; first += kRows) work.template operator()<kRows>(first);
  if constexpr (kRows > 1) for_each_halving<kRows / 2>(end, work, first);
}

/// Cuts the rows into the fewest tiles, which differ by at most one row. For each height, it calls
/// `work.template operator()<kRows>(first, end)` on the rows that have it.
template <int kMost, typename Work>
HWY_INLINE void for_each_height(std::int64_t rows, const Work& work) {
  const auto tiles = static_cast<std::uint32_t>(rows + kMost - 1) / kMost;
  const std::uint32_t least = static_cast<std::uint32_t>(rows) / tiles;
  const std::int64_t in_taller = (rows - std::int64_t{least} * tiles) * (least + 1);
  [&]<int... kLess>(std::integer_sequence<int, kLess...> /*heights*/) QFUSE_INLINE {
    ((in_taller > 0 && least == kLess ? work.template operator()<kLess + 1>(0, in_taller) : void()),
     ...);
    ((least == kLess + 1 ? work.template operator()<kLess + 1>(in_taller, rows) : void()), ...);
  }(std::make_integer_sequence<int, kMost>());
}

/// Hides how a pointer came about. GCC would otherwise step a copy of it for each row of a tile,
/// and spill them all.
template <typename T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// Keeps a vector that is used twice in a register. GCC would rather load it again.
HWY_INLINE Pairs held(Pairs value) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm("" : "+v"(value.raw));
#endif
  return value;
}

/// The four bytes at `from`, in each 32-bit lane.
HWY_INLINE Pairs broadcast_pair(const void* from) {
  std::int32_t bits = 0;
  std::memcpy(&bits, from, sizeof(bits));
  return hn::BitCast(kPairs, hn::Set(kSums, bits));
}

using ByteTag = hn::Repartition<std::uint8_t, SumTag>;
using Bytes = hn::Vec<ByteTag>;
constexpr ByteTag kBytes;

/// The 16 bytes at `from`, in each 128-bit block.
HWY_INLINE Bytes load_in_each_block(const std::uint8_t* from) {
#if HWY_MAX_BYTES == 16
  return hn::LoadU(kBytes, from);
#else
  return hn::LoadDup128(kBytes, from);  // Needs no alignment on these targets.
#endif
}

HWY_INLINE Pairs load_weight_pairs(const std::int8_t* packed) {
  return hn::PromoteTo(kPairs, hn::LoadU(hn::Rebind<std::int8_t, PairTag>(), packed));
}

HWY_INLINE Pairs load_quads(const std::int8_t* weights) {
  return hn::BitCast(kPairs, hn::Load(hn::Repartition<std::int8_t, SumTag>(), weights));
}

/// The low and the high byte of each 16-bit lane, as signed values.
HWY_INLINE Pairs even_bytes(Pairs bytes) { return hn::ShiftRight<8>(hn::ShiftLeft<8>(bytes)); }
HWY_INLINE Pairs odd_bytes(Pairs bytes) { return hn::ShiftRight<8>(bytes); }

/// In each 16-bit lane, the sum of two products of unsigned `codes` and signed `weights`. It must
/// fit.
HWY_INLINE Pairs multiply_bytes(Pairs codes, Pairs weights) {
#if HWY_TARGET == HWY_AVX3
  return Pairs{_mm512_maddubs_epi16(codes.raw, weights.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Pairs{_mm256_maddubs_epi16(codes.raw, weights.raw)};
#else
  const Pairs low_byte = hn::Set(kPairs, 0xFF);
  return hn::Add(hn::Mul(hn::And(codes, low_byte), hn::ShiftRight<8>(hn::ShiftLeft<8>(weights))),
                 hn::Mul(hn::And(hn::ShiftRight<8>(codes), low_byte), hn::ShiftRight<8>(weights)));
#endif
}

/// Transposes elements of type T, in each 128-bit block of the vectors apart. That takes
/// log2(kCount) steps, which each interleave the first half of the vectors with the second.
template <typename T, typename V, int kCount>
HWY_INLINE void transpose(V (&vectors)[kCount]) {
  const hn::DFromV<V> tag;
  const hn::Repartition<T, hn::DFromV<V>> d;
  for (int step = 1; step < kCount; step *= 2) {
    V mixed[kCount];
    unrolled<kCount / 2>([&](int i) QFUSE_INLINE {
      const auto first = hn::BitCast(d, vectors[i]);
      const auto second = hn::BitCast(d, vectors[i + kCount / 2]);
      mixed[2 * i] = hn::BitCast(tag, hn::InterleaveLower(d, first, second));
      mixed[2 * i + 1] = hn::BitCast(tag, hn::InterleaveUpper(d, first, second));
    });
    unrolled<kCount>([&](int i) QFUSE_INLINE { vectors[i] = mixed[i]; });
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
