// Stands in for libFuzzer in an ordinary build: runs the target once on each file of some folders.

#include <filesystem>
#include <fstream>
#include <iterator>
#include <span>
#include <vector>

#include "tests/fuzz/fuzz.h"

// NOLINTNEXTLINE(bugprone-exception-escape): a folder that cannot be read should end the test.
int main(int argc, char** argv) {
  int count = 0;
  for (const char* folder : std::span(argv + 1, argc - 1)) {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      std::cout << entry.path().string() << '\n' << std::flush;
      std::ifstream file(entry.path(), std::ios::binary);
      const std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
      LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
      ++count;
    }
  }
  return count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
