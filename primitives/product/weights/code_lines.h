#pragma once

#include <algorithm>
#include <array>

// How 32 codes of some bits fill as many lines of BlockPanels, without a gap.
//
// Each quad, or four neighbouring codes, takes the low bits of a new line's four bytes. Once the
// high bits that this leaves are enough for a quad, the next one takes those instead. So most quads
// are read with one mask.

namespace qfuse::detail {

inline constexpr int kQuadsOf32 = 8;

/// Some bits of a quad's codes.
struct CodePiece {
  int line = 0;
  /// How much higher they are in the line's bytes than in the codes.
  int shift = 0;
  /// Which bits of a code they are. 0 for a piece that is not needed.
  unsigned mask = 0;
};

inline constexpr int kMostPieces = 3;
using QuadPieces = std::array<CodePiece, kMostPieces>;

constexpr std::array<QuadPieces, kQuadsOf32> code_pieces(int bits) {
  std::array<QuadPieces, kQuadsOf32> quads{};
  const int high_bits = 8 - bits;
  int lines = 0;
  int taken = 0;
  for (QuadPieces& pieces : quads) {
    if (lines * high_bits - taken < bits) {
      pieces[0] = {lines++, 0, (1U << bits) - 1};
      continue;
    }
    for (int i = 0, done = 0; done < bits; ++i) {
      const int width = std::min(high_bits - taken % high_bits, bits - done);
      pieces.at(i) = {taken / high_bits, bits + taken % high_bits - done,
                      ((1U << width) - 1) << done};
      taken += width;
      done += width;
    }
  }
  return quads;
}

template <int kBits>
inline constexpr std::array kCodePieces = code_pieces(kBits);

}  // namespace qfuse::detail
