#include <cstdio>
#include <exception>
#include <fstream>
#include <stdexcept>
#include <string>

#include "tools/soak/soak.h"

double qfuse::soak::memory_mib(std::string_view field, const char* file) {
  std::ifstream status(file);
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size() + 1)) / 1024;
  }
  throw std::runtime_error(std::string(file) + " has no " + std::string(field));
}

int main(int argc, char** argv) {
  using namespace qfuse::soak;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string_view run = argc == 2 ? argv[1] : "";
  try {
    if (run == "shapes") return run_many_shapes(qfuse::Route::kAuto) ? 0 : 1;
    if (run == "shapes-onednn") return run_many_shapes(qfuse::Route::kOneDnn) ? 0 : 1;
    if (run == "entries") return run_each_kind_of_entry() ? 0 : 1;
    if (run == "lengths") return run_every_length() ? 0 : 1;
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
      "  entries         What the cache counts for each kind of entry, and what that takes.\n"
      "  lengths         One 768x768 matmul at 1 to 1024 rows. oneDNN's kernels must be few.\n"
      "  scale           Time and memory at the usual size of a tensor, and at ten times that.\n"
      "  huge            Ops on more than 2^31 elements. Takes 11 GiB of memory.\n",
      stderr);
  return run == "--help" ? 0 : 2;
}
