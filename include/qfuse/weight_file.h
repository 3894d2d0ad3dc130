#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/context.h"
#include "qfuse/convolution.h"
#include "qfuse/export.h"
#include "qfuse/matmul.h"
#include "qfuse/transposed_convolution.h"

namespace qfuse {

namespace detail {
class WeightArchive;
}

/// Later releases may add kinds.
enum class OpKind : std::uint8_t { kMatMul, kConvolution, kTransposedConvolution };

struct SavedOpInfo {
  std::string name{};
  OpKind kind = OpKind::kMatMul;
};

/// A file that Context::save_weights() wrote. It makes the ops that had a name again, without their
/// source weights. They read their packed weights where the file has them, so processes that map
/// one file share one copy. On another CPU or release they pack them again.
///
/// Threads may share it. Its ops keep the mapping alive.
class QFUSE_API WeightFile {
 public:
  /// Maps the file. It is refused unless it was saved with the same `model`.
  explicit WeightFile(const std::string& path, std::string_view model = {});
  /// The same for a file's bytes. They must stay as they are while any op made from them lives, and
  /// `owner` is held as long. Unless they start at a multiple of 64, the ops copy their weights.
  explicit WeightFile(std::span<const std::byte> buffer, std::string_view model = {},
                      std::shared_ptr<const void> owner = {});
  WeightFile(const WeightFile&) = default;
  WeightFile& operator=(const WeightFile&) = default;
  ~WeightFile() = default;

  /// The bytes of a weight file that holds this one op, whether it has a name or not. They leave
  /// out packed weights, so they do not depend on the CPU, and an op made from them does not hold
  /// them.
  [[nodiscard]] static std::vector<std::byte> bytes_of(const MatMul& op);
  [[nodiscard]] static std::vector<std::byte> bytes_of(const Convolution& op);
  [[nodiscard]] static std::vector<std::byte> bytes_of(const TransposedConvolution& op);

  /// Those with a name, in the order in which they were first made.
  [[nodiscard]] std::vector<SavedOpInfo> ops() const;
  /// Whether the matmul of that name was made from BlockWeights.
  [[nodiscard]] bool has_block_weights(std::string_view name) const;

  /// In a file of one op, an empty name stands for that op.
  [[nodiscard]] MatMul matmul(const Context& context, std::string_view name) const;
  [[nodiscard]] Convolution convolution(const Context& context, std::string_view name) const;
  [[nodiscard]] TransposedConvolution transposed_convolution(const Context& context,
                                                             std::string_view name) const;

 private:
  std::shared_ptr<const detail::WeightArchive> archive_;
};

}  // namespace qfuse
