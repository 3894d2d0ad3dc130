#pragma once

#include <fstream>
#include <string>
#include <string_view>

namespace qfuse::profile {

/// A file that a command writes. It replaces the one at its path only once it is whole, so a
/// failure loses nothing and a server never reads half of it. Failures throw std::runtime_error.
class OutputFile {
 public:
  /// "-" stands for `standard_output`.
  OutputFile(const std::string& path, std::ostream& standard_output);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  [[nodiscard]] std::ostream& stream() { return stream_; }
  void commit();

 private:
  [[noreturn]] void throw_cannot_write() const;

  std::string target_;
  /// Empty for a device or a pipe, which are written as they are.
  std::string temporary_;
  std::ofstream file_;
  std::ostream& stream_;
};

/// Whether two paths lead to one file, even if that does not exist yet. "-" is standard input.
bool is_same_file(const std::string& first, const std::string& second);

}  // namespace qfuse::profile
