// Any bytes as the rest of a tuning file, and each line as a key that `qfuse tune` finds in a
// trace.

#include <string>

#include "qfuse/error.h"
#include "qfuse/info.h"
#include "tests/fuzz/memory_file.h"
#include "tools/profile/text.h"
#include "tools/tune/workload.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse;
  const std::string_view text = test::as_text(data, size);
  static const std::string header = tuning_header();
  const test::MemoryFile file((text.starts_with("qfuse") ? "" : header) + std::string(text));
  const Context context({.threads = 1, .route = Route::kHighway, .tuning_file = file.path()});
  test::require(profile::printable(context.tuning_report()) == context.tuning_report(),
                "the report is printable");

  for (std::string_view line : profile::split(text, '\n')) {
    line.remove_prefix(line.find(' ') + 1);
    const std::optional<tune::Layer> layer = tune::parse_layer(line);
    if (!layer || layer->bytes() > 1e5 || layer->multiply_adds() > 1e6) continue;
    try {
      tune::Workload(*layer).prepare(context).run();
    } catch (const Error& error) {
      test::require(*error.argument() != '\0', "a refusal names an argument");
    }
  }
  return 0;
}
