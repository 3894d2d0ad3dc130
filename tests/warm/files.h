#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "tests/profile/samples.h"
#include "tools/profile/profile.h"

namespace qfuse::test {

using profile::contains;
using profile::read_file;

/// Gives each test an empty folder.
class WithFiles : public testing::Test {
 protected:
  WithFiles() { std::filesystem::create_directories(folder_); }
  ~WithFiles() override { std::filesystem::remove_all(folder_); }

  /// Never changes a file in place, since it may be mapped.
  std::string write(std::string_view name, std::string_view bytes) const {
    std::filesystem::remove(folder_ / name);
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }
  static profile::Report report_of(const std::string& path) {
    return profile::profile_memory(read_file(path));
  }

  const std::filesystem::path folder_ =
      testing::TempDir() + "qfuse-warm-" + std::to_string(getpid());
  const std::string trace_ = folder_ / "trace";
};

}  // namespace qfuse::test
