// Any bytes as a line of a trace, and as the rest of a trace.

#include <string>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/profile_checks.h"
#include "tools/profile/read/trace_parser.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse;
  const std::string_view text = test::as_text(data, size);
  // Straight from the fuzzer's buffer, where a read past the line's end is caught.
  try {
    profile::TraceParser parser;
    profile::Event event;
    if (parser.parse(text.substr(text.rfind('\n') + 1), event) == profile::Parsed::kEvent) {
      test::check_event(event);
    }
  } catch (const profile::InputError&) {
    return 0;  // A later version of the format.
  }
  test::check_profile(R"({"format":"qfuse-trace","version":1,"context":"a","cache_capacity":2})"
                      "\n" +
                      std::string(text));
  return 0;
}
