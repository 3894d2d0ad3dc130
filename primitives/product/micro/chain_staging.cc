// Finds the chains that a block's input allows; see chains.h. It runs with AVX2 on wider CPUs too.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "primitives/product/estimate.h"
#include "primitives/product/micro/chains.h"
#include "primitives/product/weights/chain_limits.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define QFUSE_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define QFUSE_AVX2_INLINE QFUSE_AVX2 __attribute__((always_inline)) inline

// NOLINTBEGIN(portability-simd-intrinsics)
namespace qfuse::detail {
namespace {

constexpr std::int64_t kUnit = 32;
// Two products by weights of up to 255 cannot saturate if the values add up to no more, either way.
constexpr std::int16_t kLargestPair = 128;
// A larger value may have been clamped to int8.
constexpr char kLargestValue = 126;
// The same for two unsigned codes, by signed weights.
constexpr std::int16_t kLargestCodePair = 256;
// The lengths are 2 to the power of 1 up to this.
constexpr int kLengths = 4;

QFUSE_AVX2_INLINE __m256i load_unit(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

QFUSE_AVX2_INLINE __m256i byte_numbers() {
  return _mm256_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20,
                          21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
}

QFUSE_AVX2_INLINE __m256i is_nonzero(__m256i words) {
  return _mm256_cmpgt_epi16(_mm256_min_epu16(words, _mm256_set1_epi16(1)), _mm256_setzero_si256());
}

/// Reads a row as its codes less the centre, clamped to int8, and as zeros past its end.
class CentredRow {
 public:
  QFUSE_AVX2_INLINE CentredRow(const RowBlock& block, std::int64_t row, std::int32_t centre)
      : flip_(_mm256_set1_epi8(static_cast<char>(block.flip ^ 0x80))),
        centre_(_mm256_set1_epi8(static_cast<char>(centre - 128))),
        codes_(block.codes + row * block.stride),
        depth_(block.depth) {}

  [[nodiscard]] QFUSE_AVX2_INLINE __m256i at(std::int64_t k) const {
    if (k >= depth_) return _mm256_setzero_si256();
    return within(k, _mm256_subs_epi8(_mm256_xor_si256(load_unit(codes_ + k), flip_), centre_));
  }

  /// The unsigned codes themselves, for a `k` within the row.
  [[nodiscard]] QFUSE_AVX2_INLINE __m256i codes_at(std::int64_t k) const {
    const __m256i flip = _mm256_xor_si256(flip_, _mm256_set1_epi8(-128));
    return within(k, _mm256_xor_si256(load_unit(codes_ + k), flip));
  }

 private:
  [[nodiscard]] QFUSE_AVX2_INLINE __m256i within(std::int64_t k, __m256i unit) const {
    if (k + kUnit <= depth_) [[likely]]
      return unit;
    const __m256i left = _mm256_set1_epi8(static_cast<char>(depth_ - k));
    return _mm256_and_si256(unit, _mm256_cmpgt_epi8(left, byte_numbers()));
  }

  __m256i flip_;
  __m256i centre_;
  const std::uint8_t* codes_;
  std::int64_t depth_;
};

/// What the bounds ask about each pair of values, which is one lane of a quad.
struct PairSizes {
  explicit QFUSE_AVX2_INLINE PairSizes(__m256i values)
      : magnitudes(_mm256_abs_epi8(values)),
        too_large(_mm256_or_si256(
            _mm256_subs_epu16(_mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), values)),
                              _mm256_set1_epi16(kLargestPair)),
            _mm256_subs_epu8(magnitudes, _mm256_set1_epi8(kLargestValue)))),
        squares(_mm256_maddubs_epi16(magnitudes, magnitudes)) {}

  __m256i magnitudes;
  /// Not zero where it is.
  __m256i too_large;
  /// Meaningless where the pair is too large.
  __m256i squares;
};

/// Swaps the neighbouring runs of `kQuads`.
template <int kQuads>
QFUSE_AVX2_INLINE __m256i swapped(__m256i v) {
  if constexpr (kQuads == 4) return _mm256_permute2x128_si256(v, v, 1);
  return _mm256_shuffle_epi32(v, kQuads == 1 ? 0xB1 : 0x4E);
}

/// Gives each quad the saturated totals of its chain, as far as that lies within the vector.
template <int kChain>
QFUSE_AVX2_INLINE __m256i chain_totals(__m256i v) {
  if constexpr (kChain > 2) v = chain_totals<kChain / 2>(v);
  if constexpr (kChain <= 8) v = _mm256_adds_epu16(v, swapped<kChain / 2>(v));
  return v;
}

/// Gives each quad of the unit at `k` the limits of its chain.
template <int kChain>
QFUSE_AVX2_INLINE __m256i limits_at(const RowBlock& block, std::int64_t k) {
  const std::byte* entries = block.weights_end + ChainLimits{block.depth}.offset_of(kChain) +
                             static_cast<std::uint64_t>(k) / kChain;
  if constexpr (kChain >= 8) return _mm256_broadcastd_epi32(_mm_loadu_si32(entries));
  return _mm256_permutevar8x32_epi32(
      load_unit(entries), _mm256_setr_epi32(0, 0, 2 / kChain, 2 / kChain, 4 / kChain, 4 / kChain,
                                            6 / kChain, 6 / kChain));
}

QFUSE_AVX2_INLINE int largest_byte(__m256i bytes) {
  __m128i half = _mm_max_epu8(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));
  half = _mm_max_epu8(half, _mm_slli_epi16(half, 8));
  return ~_mm_cvtsi128_si32(_mm_minpos_epu16(_mm_xor_si128(half, _mm_set1_epi8(-1)))) >> 8 & 0xFF;
}

QFUSE_AVX2_INLINE std::uint64_t places_of(__m256i bytes, int value) {
  return static_cast<std::uint32_t>(
      _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(static_cast<char>(value)))));
}

/// One unit of a row, or two for the longest chains.
template <int kChain>
class Stretch {
 public:
  static constexpr bool kHasTwo = kChain > 8;

  QFUSE_AVX2_INLINE Stretch(const CentredRow& row, std::int64_t k)
      : first_(row.at(k)), second_(kHasTwo ? row.at(k + kUnit) : _mm256_setzero_si256()) {}

  /// If a bound is broken, clears the largest value that has a part in that, and returns its place.
  /// Otherwise -1.
  QFUSE_AVX2_INLINE int remove_outlier(__m256i limits) {
    const PairSizes a(first_);
    const PairSizes b(second_);
    const __m256i squares = kHasTwo ? _mm256_adds_epu16(a.squares, b.squares) : a.squares;
    const __m256i excess = _mm256_subs_epu16(chain_totals<kChain>(squares), limits);
    const __m256i too_large = kHasTwo ? _mm256_or_si256(a.too_large, b.too_large) : a.too_large;
    const __m256i broken = _mm256_or_si256(excess, too_large);
    if (_mm256_testz_si256(broken, broken) != 0) [[likely]]
      return -1;
    const __m256i low =
        _mm256_and_si256(a.magnitudes, is_nonzero(_mm256_or_si256(excess, a.too_large)));
    const __m256i high =
        _mm256_and_si256(b.magnitudes, is_nonzero(_mm256_or_si256(excess, b.too_large)));
    const int largest = largest_byte(kHasTwo ? _mm256_max_epu8(low, high) : low);
    const int place = std::countr_zero(places_of(low, largest) |
                                       (kHasTwo ? places_of(high, largest) << kUnit : 0));
    first_ = without(first_, place);
    if constexpr (kHasTwo) second_ = without(second_, place - static_cast<int>(kUnit));
    return place;
  }

  QFUSE_AVX2_INLINE void store(std::byte* values, std::byte* starts) const {
    _mm256_store_si256(reinterpret_cast<__m256i*>(values), first_);
    __m256i sums = pair_sums(first_);
    if constexpr (kHasTwo) {
      _mm256_store_si256(reinterpret_cast<__m256i*>(values + kUnit), second_);
      sums = _mm256_add_epi16(sums, pair_sums(second_));
    }
    sums = _mm256_mullo_epi16(chain_totals<kChain>(sums), _mm256_set1_epi16(-128));
    if constexpr (kChain < 8)
      sums = _mm256_permutevar8x32_epi32(sums, _mm256_setr_epi32(0, kChain, 4, 6, 0, 0, 0, 0));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(starts), _mm256_castsi256_si128(sums));
  }

 private:
  static QFUSE_AVX2_INLINE __m256i without(__m256i values, int place) {
    const __m256i number = _mm256_set1_epi8(static_cast<char>(place));
    return _mm256_andnot_si256(_mm256_cmpeq_epi8(number, byte_numbers()), values);
  }

  // Each is 256 too large, and so not negative. Times 128, an even number of those cancels.
  static QFUSE_AVX2_INLINE __m256i pair_sums(__m256i values) {
    return _mm256_maddubs_epi16(_mm256_xor_si256(values, _mm256_set1_epi8(-128)),
                                _mm256_set1_epi8(1));
  }

  __m256i first_;
  __m256i second_;
};

std::int32_t centre_of(const RowBlock& block, std::int64_t row) {
  return block.row_zero_points ? block.row_zero_points[row] : ChainedRows::of(block).centre;
}

Outlier outlier_at(const RowBlock& block, std::int64_t row, std::int64_t k, std::int32_t centre) {
  const auto value =
      static_cast<std::uint16_t>((block.codes[row * block.stride + k] ^ block.flip) - centre);
  return {1 << (k & 3) * 8, static_cast<std::int32_t>(value * 0x10001U),
          static_cast<std::int32_t>((k & -4) * kChunk), static_cast<std::int32_t>(row)};
}

/// Has a bit at the first of each two codes whose products could saturate.
QFUSE_AVX2_INLINE std::uint32_t large_pairs_of(__m256i codes) {
  const __m256i sums = _mm256_maddubs_epi16(codes, _mm256_set1_epi8(1));
  return _mm256_movemask_epi8(_mm256_cmpgt_epi16(sums, _mm256_set1_epi16(kLargestCodePair))) &
         0x55555555;
}

/// For chains of one quad. Returns false if the outliers are too many.
QFUSE_AVX2 bool stage_codes(const RowBlock& of_block) {
  const RowBlock block = of_block;
  Outlier* const first = ChainedRows::outliers(block);
  Outlier* const end = first + block.rows * ChainedRows::most_outliers(block.depth);
  Outlier* next = first;
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const CentredRow codes(block, row, 0);
    std::byte* const copy = ChainedRows::row(block, row);
    for (std::int64_t k = 0; k < block.depth; k += kUnit) {
      const __m256i unit = codes.codes_at(k);
      _mm256_store_si256(reinterpret_cast<__m256i*>(copy + k), unit);
      for (std::uint32_t large = large_pairs_of(unit); large != 0; large &= large - 1) {
        if (next == end) return false;
        const std::int64_t at = k + std::countr_zero(large);
        *next++ = outlier_at(block, row, at, 0);
        copy[at] = {};
      }
    }
    ChainedRows::outliers_up_to(block, row + 1) = static_cast<std::int32_t>(next - first);
  }
  return true;
}

/// The same for longer chains.
template <int kChain>
QFUSE_AVX2 bool stage_rows(const RowBlock& of_block) {
  constexpr std::int64_t kStep = Stretch<kChain>::kHasTwo ? 2 * kUnit : kUnit;
  const RowBlock block = of_block;
  Outlier* const first = ChainedRows::outliers(block);
  Outlier* const end = first + block.rows * ChainedRows::most_outliers(block.depth);
  Outlier* next = first;
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const std::int32_t centre = centre_of(block, row);
    const CentredRow codes(block, row, centre);
    std::byte* const values = ChainedRows::row(block, row);
    std::byte* starts = values + ChainedRows::starts_offset(block.depth);
    for (std::int64_t k = 0; k < block.depth; k += kStep, starts += kStep / kChain) {
      Stretch<kChain> stretch(codes, k);
      const __m256i limits = limits_at<kChain>(block, k);
      for (int place = 0; (place = stretch.remove_outlier(limits)) >= 0;) {
        if (next == end) return false;
        *next++ = outlier_at(block, row, k + place, centre);
      }
      stretch.store(values + k, starts);
    }
    ChainedRows::outliers_up_to(block, row + 1) = static_cast<std::int32_t>(next - first);
  }
  return true;
}

/// Some rows of a block, evenly spread. Studying them takes about a hundredth of the block's time.
struct Sample {
  explicit Sample(const RowBlock& block) {
    const std::int64_t repaid = std::clamp<std::int64_t>(block.rows * block.columns / 4096, 4, 16);
    step = block.rows / std::clamp<std::int64_t>(block.rows / 4, 1, repaid);
  }
  [[nodiscard]] std::int64_t first() const { return step / 2; }

  std::int64_t step;
};

// After a ReLU the zero point is at one end of the codes, and their mean is the better centre.
QFUSE_AVX2 std::int32_t mean_code(const RowBlock& block) {
  const Sample sample(block);
  __m256i sums = _mm256_setzero_si256();
  std::int64_t count = 0;
  for (std::int64_t row = sample.first(); row < block.rows; row += sample.step) {
    const CentredRow codes(block, row, 128);
    for (std::int64_t k = 0; k < block.depth; k += kUnit) {
      const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes.at(k));
      sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    }
    count += block.depth;
  }
  std::int64_t total = 128 * count + count / 2;
  for (const std::int32_t sum : std::bit_cast<std::array<std::int32_t, 8>>(sums)) total += sum;
  return static_cast<std::int32_t>(total / count);
}

/// Counts in a sample what would be set aside.
struct Census {
  explicit QFUSE_AVX2 Census(const RowBlock& block) {
    const Sample sample(block);
    for (std::int64_t row = sample.first(); row < block.rows; row += sample.step) {
      const CentredRow codes(block, row, centre_of(block, row));
      for (std::int64_t k = 0; k < block.depth; k += 2 * kUnit) {
        const __m256i first = count_unit(block, codes, k);
        const __m256i both = _mm256_adds_epu16(first, count_unit(block, codes, k + kUnit));
        count_lanes<16>(block, k, both);
      }
      for (std::int64_t k = 0; k < block.depth; k += kUnit)
        large_code_pairs += _mm_popcnt_u32(large_pairs_of(codes.codes_at(k)));
      quads += real(divide_up(block.depth, 4));
    }
  }

  /// For each quad.
  [[nodiscard]] double outliers(int chain) const {
    if (chain == 1) return real(large_code_pairs) / quads;
    // Each lane has left a bit for both bytes of each of its quads in a vector.
    const double lanes =
        real(broken_bits[std::countr_zero<unsigned>(chain) - 1]) / (2 * std::min(chain, 8));
    // The more lanes break the bound, the further each is beyond it.
    const double share = lanes * chain / (2 * quads);
    return (real(large_bits) / 2 + lanes * (1 + share * share * chain)) / quads;
  }

  double quads = 0;
  std::int64_t large_code_pairs = 0;
  std::int64_t large_bits = 0;
  std::array<std::int64_t, kLengths> broken_bits{};

 private:
  static QFUSE_AVX2_INLINE int bits_of(__m256i mask) {
    return _mm_popcnt_u32(_mm256_movemask_epi8(mask));
  }

  template <int kChain>
  QFUSE_AVX2_INLINE void count_lanes(const RowBlock& block, std::int64_t k, __m256i totals) {
    broken_bits[std::countr_zero<unsigned>(kChain) - 1] +=
        bits_of(is_nonzero(_mm256_subs_epu16(totals, limits_at<kChain>(block, k))));
  }

  /// Returns the totals of the squares of the whole unit.
  QFUSE_AVX2_INLINE __m256i count_unit(const RowBlock& block, const CentredRow& codes,
                                       std::int64_t k) {
    const PairSizes pairs(codes.at(k));
    const __m256i is_too_large = is_nonzero(pairs.too_large);
    large_bits += bits_of(is_too_large);
    const __m256i squares = _mm256_andnot_si256(is_too_large, pairs.squares);
    count_lanes<2>(block, k, chain_totals<2>(squares));
    count_lanes<4>(block, k, chain_totals<4>(squares));
    count_lanes<8>(block, k, chain_totals<8>(squares));
    return chain_totals<8>(squares);
  }
};

// In the time of a quad's products in the longest chain. Widening takes as long as one more quad.
double time_per_quad(const RowBlock& block, int chain, double outliers) {
  constexpr double kQuadsToMultiplyOutlier = 3.2;
  const double columns_to_remove_outlier = chain == 1 ? 300 : 600;
  const double columns_to_stage = chain == 1 ? 3 : 12;
  const double columns = real(block.columns);
  // Longer chains take whole panels.
  const double idle =
      real(round_up(block.columns, kChunk)) / real(round_up(block.columns, kChunk / 2));
  const double quads = std::min<double>(chain, real(block.depth) / 4);
  return (chain == 1 ? 1.6 : (1 + 1.2 / quads) * idle) +
         outliers * (kQuadsToMultiplyOutlier + columns_to_remove_outlier / columns) +
         columns_to_stage / columns;
}

}  // namespace

bool stage_chains(RowBlock& block) {
  ChainedRows& rows = ChainedRows::of(block);
  rows.centre = block.row_zero_points != nullptr ? block.zero_point : mean_code(block);
  const Census census(block);
  // The micro-kernel states its speed for chains of 8 without outliers.
  double least = block.slowdown_of_rival * (1 + 1.2 / 8);
  rows.chain = 0;
  for (int chain = 1; chain <= ChainLimits::kLongestChain; chain *= 2) {
    if (const double time = time_per_quad(block, chain, census.outliers(chain)); time < least) {
      least = time;
      rows.chain = chain;
    }
  }
  constexpr std::array kStages{stage_codes, stage_rows<2>, stage_rows<4>, stage_rows<8>,
                               stage_rows<16>};
  ChainedRows::outliers_up_to(block, 0) = 0;
  return rows.chain != 0 && kStages.at(std::countr_zero<unsigned>(rows.chain))(block);
}

}  // namespace qfuse::detail
// NOLINTEND(portability-simd-intrinsics)

#undef QFUSE_AVX2
#undef QFUSE_AVX2_INLINE
#else

bool qfuse::detail::stage_chains(RowBlock& /*block*/) { return false; }

#endif
