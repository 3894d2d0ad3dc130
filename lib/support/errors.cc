#include <exception>
#include <new>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"

namespace qfuse::detail {
namespace {

// Made at load time, because copying an Error allocates nothing and making one does.
// NOLINTBEGIN(bugprone-throwing-static-initialization)
const Error kOutOfMemory(ErrorCode::kOutOfMemory, "", "out of memory");
const Error kInterrupted(ErrorCode::kBackend, "", "oneDNN, TBB or parallel_for ran out of memory");
// NOLINTEND(bugprone-throwing-static-initialization)

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::exception& error) {
    return {ErrorCode::kBackend, "", error.what()};
  } catch (...) {
    return {ErrorCode::kBackend, "", "a callback threw an unknown exception"};
  }
}

}  // namespace

void throw_error(ErrorCode code, std::string_view argument, std::string_view text) {
  throw Error(code, std::string(argument), fmt::format("{} {}", argument, text));
}

void throw_interrupted() { throw Error(kInterrupted); }

void rethrow_as_error(std::string_view op) {
  Error error = kInterrupted;
  try {
    error = current_error();
    throw Error(error.code(), error.argument(), fmt::format("{}: {}", op, error.what()));
  } catch (const std::bad_alloc&) {
    throw Error(error);  // Without the op's name, but with its code.
  }
}

}  // namespace qfuse::detail
