#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

namespace qfuse::profile {

inline std::string data_path(std::string_view name) {
  return fmt::format("{}/profile/data/{}", QFUSE_TESTS_DIR, name);
}

inline std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

inline testing::AssertionResult contains(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no \"" << part << "\" in: " << text.substr(0, 2000);
}

inline std::string trace_header(std::string_view context = "a", int capacity = 1024,
                                int bytes = 1'000'000) {
  return fmt::format(R"({{"format":"qfuse-trace","version":1,"context":"{}","qfuse":"0.1.0",)"
                     R"("threads":2,"cache_capacity":{},"cache_bytes":{}}})"
                     "\n",
                     context, capacity, bytes);
}

struct Details {
  std::string_view context = "a";
  double duration_us = 0;
  int bytes = 0;
  bool reference = false;
};

inline std::string trace_line(std::string_view event, std::string_view key,
                              const Details& details = {}) {
  return fmt::format(R"({{"event":"{}","context":"{}","time_us":1.5,"duration_us":{},"thread":7,)"
                     R"("bytes":{},"reference":{},"key":"{}","implementation":"jit"}})"
                     "\n",
                     event, details.context, details.duration_us, details.bytes, details.reference,
                     key);
}

inline std::string log_line(std::string_view operation, std::string_view problem = "6x64:64x96",
                            std::string_view implementation = "gemm:jit") {
  return fmt::format(
      "onednn_verbose,v1,primitive,{},cpu,matmul,{},undef,src:u8::blocked:ab::f0 "
      "wei:s8:a:blocked:BA16a::f0 dst:f32::blocked:ab::f0,,,{},0.5\n",
      operation, implementation, problem);
}

inline std::string repeat(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace qfuse::profile
