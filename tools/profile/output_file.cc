#include "tools/profile/output_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "tools/profile/text.h"

namespace qfuse::profile {

OutputFile::OutputFile(const std::string& path, std::ostream& standard_output)
    : target_(path), stream_(path == "-" ? standard_output : file_) {
  if (path == "-") return;
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (is_regular_file(status)) target_ = std::filesystem::canonical(path);
  if (!exists(status) || is_regular_file(status))
    temporary_ = fmt::format("{}.{}.tmp", target_, getpid());
  file_.open(temporary_.empty() ? target_ : temporary_, std::ios::binary);
  if (!file_) throw_cannot_write();
  if (is_regular_file(status))
    std::filesystem::permissions(temporary_, status.permissions(), error);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) static_cast<void>(std::remove(temporary_.c_str()));
}

void OutputFile::commit() {
  if (!stream_.flush()) throw_cannot_write();
  if (temporary_.empty()) return;
  file_.close();
  if (!file_ || std::rename(temporary_.c_str(), target_.c_str()) != 0) throw_cannot_write();
  temporary_.clear();
}

void OutputFile::throw_cannot_write() const {
  throw std::system_error(errno, std::generic_category(),
                          "cannot write " + printable_path(target_));
}

bool is_same_file(const std::string& first, const std::string& second) {
  std::error_code unknown;
  if (std::filesystem::equivalent(first == "-" ? "/dev/stdin" : first, second, unknown))
    return true;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, unknown), unknown);
  };
  return first != "-" && !first.empty() && resolved(first) == resolved(second) && !unknown;
}

}  // namespace qfuse::profile
