#include <exception>
#include <new>

#include "lib/fail.h"
#include "lib/guarded.h"

namespace qfuse::detail {
namespace {

// Made at load time, because copying an Error allocates nothing and making one does.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const Error kOutOfMemory(ErrorCode::kOutOfMemory, "", "out of memory");

Error describe_current_exception(std::string_view op) {
  const auto with_op = [op](const char* text) { return fmt::format("{}: {}", op, text); };
  try {
    throw;
  } catch (const Error& error) {
    return {error.code(), error.argument(), with_op(error.what())};
  } catch (const std::bad_alloc&) {
    return {ErrorCode::kOutOfMemory, "", with_op("out of memory")};
  } catch (const std::exception& error) {
    return {ErrorCode::kBackend, "", with_op(error.what())};
  } catch (...) {
    return {ErrorCode::kBackend, "", with_op("a callback threw an unknown exception")};
  }
}

}  // namespace

void throw_error(ErrorCode code, std::string_view argument, std::string_view text) {
  throw Error(code, std::string(argument), fmt::format("{} {}", argument, text));
}

void rethrow_as_error(std::string_view op) {
  try {
    throw describe_current_exception(op);
  } catch (const std::bad_alloc&) {
    throw Error(kOutOfMemory);
  }
}

}  // namespace qfuse::detail
