#include <cstdio>
#include <exception>
#include <fstream>
#include <stdexcept>
#include <string>

#include "tools/soak/soak.h"

double qfuse::soak::memory_mib(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size() + 1)) / 1024;
  }
  throw std::runtime_error("/proc/self/status has no " + std::string(field));
}

int main(int argc, char** argv) {
  using namespace qfuse::soak;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string_view run = argc == 2 ? argv[1] : "";
  try {
    if (run == "shapes") return run_many_shapes(qfuse::Route::kAuto) ? 0 : 1;
    if (run == "shapes-onednn") return run_many_shapes(qfuse::Route::kOneDnn) ? 0 : 1;
    if (run == "scale") return run_ten_times_larger() ? 0 : 1;
    if (run == "huge") return run_huge_tensors() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "qfuse-soak: %s\n", error.what());
    return 1;
  }
  std::fputs(
      "Usage: qfuse-soak RUN\n\n"
      "  shapes          A million calls over 20,000 shapes. Resident memory must level off.\n"
      "  shapes-onednn   The same on oneDNN's kernels alone.\n"
      "  scale           Time and memory at the usual size of a tensor, and at ten times that.\n"
      "  huge            Ops on more than 2^31 elements. Takes 11 GiB of memory.\n",
      stderr);
  return run == "--help" ? 0 : 2;
}
