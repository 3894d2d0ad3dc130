// Edits to the index of a weight file, under a checksum that is right. Each three bytes of input
// pick one of its numbers, and give a new value.

#include <array>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "lib/support/hash.h"
#include "qfuse/qfuse.h"
#include "tests/fuzz/fuzz.h"

namespace {

constexpr std::size_t kIndexFields = 24;

std::string edited(std::string file, std::span<const std::uint8_t> edits) {
  std::array<std::uint64_t, 3> fields{};  // The index's offset, size and checksum.
  std::memcpy(fields.data(), &file[kIndexFields], sizeof(fields));
  std::string index = file.substr(fields[0]);
  for (; edits.size() >= 3; edits = edits.subspan(3)) {
    const std::size_t before =
        index.find_first_of(":[,", (edits[0] << 8 | edits[1]) % index.size());
    if (before == std::string::npos) continue;
    const std::size_t end =
        std::min(index.find_first_not_of("-0123456789", before + 1), index.size());
    const std::int64_t value = edits[2] < 128 ? edits[2] - 2 : std::int64_t{1} << edits[2] % 63;
    if (end > before + 1) index.replace(before + 1, end - before - 1, std::to_string(value));
  }
  fields = {fields[0], index.size(), qfuse::detail::hash_values(index)};
  std::memcpy(&file[kIndexFields], fields.data(), sizeof(fields));
  return file.substr(0, fields[0]) + index;
}

template <typename Op>
void run_if_small(const Op& op, const qfuse::Shape& shape) {
  const qfuse::Shape result = op.output_shape(shape);
  if (result.elements() > 4096) return;
  const std::vector<std::uint8_t> input(shape.elements(), 255);
  std::vector<float> output(result.elements());
  op.run(qfuse::view(input.data(), shape), qfuse::view(output.data(), result));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse;
  static const std::string sample = [] {
    std::ifstream file(QFUSE_SAMPLE_WEIGHTS, std::ios::binary);
    return std::string(std::istreambuf_iterator<char>(file), {});
  }();
  const std::string bytes = edited(sample, {data, std::min<std::size_t>(size, 12)});
  const Context context({.threads = 1});
  try {
    const WeightFile file(std::as_bytes(std::span(bytes)), "sample");
    for (const auto& [name, kind] : file.ops()) {
      if (kind == OpKind::kMatMul) run_if_small(file.matmul(context, name), {1, 32});
      if (kind == OpKind::kConvolution) run_if_small(file.convolution(context, name), {1, 2, 2, 8});
      if (kind == OpKind::kTransposedConvolution)
        run_if_small(file.transposed_convolution(context, name), {1, 1, 1, 32});
    }
  } catch (const Error& error) {
    test::require(size >= 3 && *error.argument() != '\0',
                  "a refusal has a cause, and names an argument");
  }
  return 0;
}
