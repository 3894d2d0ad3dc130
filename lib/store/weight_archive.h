#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "lib/store/saved_op.h"

namespace qfuse::detail {

/// An open weight file. It never changes, so threads may share it.
class WeightArchive : public std::enable_shared_from_this<WeightArchive> {
 public:
  /// Checks the header and the index, and blames `argument` for them. `owner` keeps `bytes` alive.
  WeightArchive(std::string_view argument, std::string label, std::span<const std::byte> bytes,
                std::shared_ptr<const void> owner);
  static std::shared_ptr<const WeightArchive> map(std::string_view argument,
                                                  const std::string& path);
  static void write(const std::string& path, std::string_view model, std::span<const OpToSave> ops);
  /// A file's bytes without what depends on the CPU or on earlier calls, such as packed weights.
  static std::vector<std::byte> portable_bytes(std::vector<OpToSave> ops);

  /// The path, or "the buffer".
  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] const std::string& model() const { return model_; }
  /// Empty if its packed weights suit this process. Otherwise it says why not.
  [[nodiscard]] const std::string& mismatch() const { return mismatch_; }
  [[nodiscard]] std::span<const SavedOp> ops() const { return ops_; }

  /// These keep the archive alive.
  [[nodiscard]] std::shared_ptr<const SavedOp> share(const SavedOp& op) const {
    return {shared_from_this(), &op};
  }
  /// The ops that were made from the same weights.
  [[nodiscard]] std::vector<std::shared_ptr<const SavedOp>> with_source(std::uint64_t source) const;

 private:
  void read_index(std::string_view index, std::span<const std::byte> bytes);

  std::shared_ptr<const void> owner_;
  std::string label_;
  std::string model_;
  std::string mismatch_;
  std::vector<SavedOp> ops_;
  std::unordered_multimap<std::uint64_t, const SavedOp*> by_source_;
};

}  // namespace qfuse::detail
