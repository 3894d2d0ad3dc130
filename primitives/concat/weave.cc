#include "primitives/concat/weave.h"

#include <algorithm>
#include <array>
#include <cstring>

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/concat/weave.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using Byte = std::uint8_t;
constexpr std::int64_t kBlockBytes = kWidestThinPiece;
constexpr std::int64_t kMostRowsWithGaps = kWovenBytes / (2 * kBlockBytes);
using BlockTag = hn::FixedTag<Byte, kBlockBytes>;
// Fewer pieces are moved faster one by one.
constexpr std::size_t kFewestTransposed = 4;
constexpr std::size_t kFewestBundled = 3;

HWY_INLINE const Byte* bytes_of(const ThinPiece& piece) {
  return reinterpret_cast<const Byte*>(piece.data);
}

// A block holds several whole rows, and a shuffle puts each piece's bytes in their places.
template <std::size_t kPieces>
void shuffle_rows(std::span<const ThinPiece> all, std::int64_t width, std::int64_t rows, Byte* to) {
  const BlockTag d;
  const std::int64_t per_block = kBlockBytes / width;
  hn::Vec<BlockTag> picks[kPieces];
  std::array<ThinPiece, kPieces> pieces;
  for (std::int64_t i = 0, column = 0; i < std::ssize(pieces); column += pieces[i++].width) {
    pieces[i] = all[i];
    std::array<Byte, kBlockBytes> sources;
    sources.fill(0x80);
    for (std::int64_t row = 0, source = 0; row < per_block; ++row) {
      for (std::int64_t x = 0; x < pieces[i].width; ++x) {
        sources[row * width + column + x] = static_cast<Byte>(source++);
      }
    }
    picks[i] = hn::LoadU(d, sources.data());
  }
  for (std::int64_t row = 0; row < rows; row += per_block) {
    auto block = hn::Zero(d);
    for (std::size_t i = 0; i < kPieces; ++i) {
      const auto own = hn::LoadU(d, bytes_of(pieces[i]) + row * pieces[i].width);
      block = hn::Or(block, hn::TableLookupBytesOr0(own, picks[i]));
    }
    hn::StoreU(block, d, to + row * width);
  }
}

// By the number of pieces. weaves_densely() allows at most six.
constexpr std::array kShuffles = {shuffle_rows<1>, shuffle_rows<2>, shuffle_rows<3>,
                                  shuffle_rows<4>, shuffle_rows<5>, shuffle_rows<6>};
static_assert(!weaves_densely(kShuffles.size() + 1, kShuffles.size() + 1));

// Transposes up to a block's worth of pieces that are one T wide.
template <typename T>
void transpose_rows(std::span<const ThinPiece> pieces, std::int64_t rows, Byte* to,
                    std::int64_t stride) {
  constexpr std::size_t kSide = kBlockBytes / sizeof(T);
  const hn::CappedTag<Byte, kWeaveOverread> d;
  const hn::Repartition<T, decltype(d)> lanes;
  std::array<const Byte*, kSide> from;
  for (std::size_t i = 0; i < kSide; ++i) from[i] = bytes_of(pieces[i < pieces.size() ? i : 0]);

  for (std::int64_t row = 0; row < rows; row += hn::Lanes(lanes)) {
    hn::Vec<decltype(lanes)> matrix[kSide];
    for (std::size_t i = 0; i < kSide; ++i) {
      matrix[i] = hn::BitCast(lanes, hn::LoadU(d, from[i] + row * sizeof(T)));
    }
    HWY_UNROLL(4)
    for (std::size_t round = 1; round < kSide; round *= 2) {
      hn::Vec<decltype(lanes)> mixed[kSide];
      for (std::size_t i = 0; i < kSide / 2; ++i) {
        mixed[2 * i] = hn::InterleaveLower(lanes, matrix[i], matrix[i + kSide / 2]);
        mixed[2 * i + 1] = hn::InterleaveUpper(lanes, matrix[i], matrix[i + kSide / 2]);
      }
      for (std::size_t i = 0; i < kSide; ++i) matrix[i] = mixed[i];
    }
    for (std::size_t i = 0; i < kSide; ++i) {
      const auto bytes = hn::BitCast(d, matrix[i]);
      Byte* const place = to + (row + i) * stride;
      if constexpr (hn::MaxLanes(decltype(d)()) == kBlockBytes) {
        hn::StoreU(bytes, d, place);
      } else {
        const hn::Half<decltype(d)> half;
        hn::StoreU(hn::LowerHalf(half, bytes), half, place);
        hn::StoreU(hn::UpperHalf(half, bytes), half, place + kSide * stride);
      }
    }
  }
}

// Several pieces go together, since stores to one cache line are faster than those to several.
template <std::size_t kMove, std::size_t kPieces>
void move_rows(std::span<const ThinPiece> all, std::int64_t rows, Byte* to, std::int64_t stride) {
  std::array<ThinPiece, kPieces> pieces;
  std::copy_n(all.begin(), kPieces, pieces.begin());
  for (std::int64_t row = 0; row < rows; ++row) {
    Byte* place = to + row * stride;
    for (ThinPiece& piece : pieces) {
      std::memcpy(place, piece.data, kMove);
      piece.data += piece.width;
      place += piece.width;
    }
  }
}

template <std::size_t kMove>
constexpr std::array kMoves = {move_rows<kMove, 1>, move_rows<kMove, 2>, move_rows<kMove, 3>,
                               move_rows<kMove, 4>};

// How many of the first pieces one transposition should take, which may be none.
std::size_t transposable(std::span<const ThinPiece> pieces) {
  const std::int64_t width = pieces[0].width;
  if (width != 1 && width != 2 && width != 4) return 0;
  const std::size_t most = std::min<std::size_t>(kBlockBytes / width, pieces.size());
  std::size_t equal = 1;
  while (equal < most && pieces[equal].width == width) ++equal;
  return equal >= kFewestTransposed ? equal : 0;
}

// Each of these three writes some of the first pieces, and returns how many.

std::size_t transpose_first(std::span<const ThinPiece> pieces, std::int64_t rows, Byte* to,
                            std::int64_t stride) {
  const std::size_t count = transposable(pieces);
  const auto transpose = pieces[0].width == 1   ? transpose_rows<std::uint8_t>
                         : pieces[0].width == 2 ? transpose_rows<std::uint16_t>
                                                : transpose_rows<std::uint32_t>;
  if (count > 0) transpose(pieces.first(count), rows, to, stride);
  return count;
}

// Very thin pieces are first shuffled into one, so that a row takes one store.
std::size_t bundle_first(std::span<const ThinPiece> pieces, std::int64_t rows, Byte* to,
                         std::int64_t stride) {
  constexpr std::int64_t kWidestBundle = 8;
  std::size_t count = 0;
  std::int64_t width = 0;
  while (count < std::min(kShuffles.size(), pieces.size()) &&
         width + pieces[count].width <= kWidestBundle) {
    width += pieces[count++].width;
  }
  std::array<Byte, kMostRowsWithGaps * kWidestBundle + kBlockBytes> buffer;
  if (count < kFewestBundled) return 0;
  kShuffles[count - 1](pieces, width, rows, buffer.data());
  const ThinPiece bundle{reinterpret_cast<const std::byte*>(buffer.data()), width};
  move_rows<kWidestBundle, 1>({&bundle, 1}, rows, to, stride);
  return count;
}

std::size_t move_first(std::span<const ThinPiece> pieces, std::int64_t rows, Byte* to,
                       std::int64_t stride) {
  std::size_t count = 0;
  std::int64_t widest = 0;
  do {
    widest = std::max(widest, pieces[count++].width);
  } while (count < std::min(kMoves<kBlockBytes>.size(), pieces.size()) &&
           transposable(pieces.subspan(count)) == 0);
  (widest <= 8 ? kMoves<8> : kMoves<kBlockBytes>)[count - 1](pieces, rows, to, stride);
  return count;
}

void weave_kernel(std::span<const ThinPiece> pieces, std::int64_t width, std::int64_t rows,
                  std::byte* buffer) {
  auto* to = reinterpret_cast<Byte*>(buffer);
  if (weaves_densely(std::ssize(pieces), width)) {
    return kShuffles[pieces.size() - 1](pieces, width, rows, to);
  }
  const std::int64_t stride = woven_stride(std::ssize(pieces), width);
  // From the left, so that each piece overwrites what the one before it spilled.
  while (!pieces.empty()) {
    std::size_t count = transpose_first(pieces, rows, to, stride);
    if (count == 0) count = bundle_first(pieces, rows, to, stride);
    if (count == 0) count = move_first(pieces, rows, to, stride);
    for (const ThinPiece& piece : pieces.first(count)) to += piece.width;
    pieces = pieces.subspan(count);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(weave_kernel);

void weave(std::span<const ThinPiece> pieces, std::int64_t width, std::int64_t rows,
           std::byte* buffer) {
  HWY_DYNAMIC_DISPATCH(weave_kernel)(pieces, width, rows, buffer);
}

}  // namespace qfuse::detail
#endif
