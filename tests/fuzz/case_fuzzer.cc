// Any bytes as a case file: read, run and checked, as by `qfuse run --check`.

#include "tests/fuzz/fuzz.h"
#include "tools/cases/check.h"
#include "tools/cases/runner.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse;
  // The op fuzzer covers oneDNN, whose builds would take all the time here.
  static cases::Runner runner({.threading = Threading::kCallingThread, .route = Route::kHighway});
  cases::CaseFile file;
  try {
    file = cases::parse_case_file(test::as_text(data, size));
  } catch (const cases::FileError& error) {
    test::require(*error.what() != '\0', "a refused file has a reason");
    return 0;
  }
  for (const cases::Case& test_case : file.cases) {
    const cases::Result result = runner.run(file, test_case);
    if (result.error) {
      test::require(*result.error->argument() != '\0', result.error->what());
    } else {
      test::require(!result.outputs.empty(), "a call that is not refused has outputs");
    }
    (void)cases::find_mismatch(test_case, result);
  }
  return 0;
}
