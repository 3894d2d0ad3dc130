// Any bytes as a line of a oneDNN log, and as a whole file in any encoding.

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/profile_checks.h"
#include "tools/profile/read/onednn_parser.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse;
  const std::string_view text = test::as_text(data, size);
  // Straight from the fuzzer's buffer, where a read past the line's end is caught.
  profile::Event event;
  if (parse_onednn_line(text.substr(text.rfind('\n') + 1), event) == profile::Parsed::kEvent) {
    test::check_event(event);
  }
  test::check_profile(text);
  return 0;
}
