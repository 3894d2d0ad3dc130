// Any bytes as the rest of a tuning file, and each line as a key that `qfuse tune` finds in a
// trace.

#include <string>

#include "lib/store/tuning.h"
#include "qfuse/error.h"
#include "tests/fuzz/fuzz.h"
#include "tools/profile/text.h"
#include "tools/tune/workload.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse;
  const std::string_view text = test::as_text(data, size);
  const auto tuning = detail::Tuning::parse(text, "qfuse-tuning 1\ncpu any\n");
  test::require(tuning.state() == TuningState::kInUse || tuning.empty(),
                "an unused file has no entry");
  test::require(profile::printable(tuning.report()) == tuning.report(), "the report is printable");

  for (std::string_view line : profile::split(text, '\n')) {
    line.remove_prefix(line.find(' ') + 1);
    if (const detail::Measurements* found = tuning.find(line)) {
      test::require(!detail::nearest(*found, 5, 2).kernel.empty(), "a measurement names a kernel");
    }
    const std::optional<tune::Layer> layer = tune::parse_layer(line);
    if (!layer || layer->bytes() > 1e5 || layer->multiply_adds() > 1e6) continue;
    try {
      tune::Workload(*layer).prepare(Context({.threads = 1, .route = Route::kHighway})).run();
    } catch (const Error& error) {
      test::require(*error.argument() != '\0', "a refusal names an argument");
    }
  }
  return 0;
}
