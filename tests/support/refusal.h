#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string_view>

#include "qfuse/error.h"

namespace qfuse::test {

/// Whether `call` throws an Error that blames `argument` and has `words` in its message.
inline testing::AssertionResult refused(std::string_view argument, std::string_view words,
                                        const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.argument() == argument && message.find(words) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "blamed '" << error.argument() << "': " << message;
  }
  return testing::AssertionFailure() << "the call was accepted";
}

/// Whether `call` throws the Error that lets a host fall back, and blames `argument`.
inline testing::AssertionResult is_unsupported(std::string_view argument,
                                               const std::function<void()>& call) {
  return refused(argument, "", [&] {
    try {
      call();
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::kUnsupported) << error.what();
      throw;
    }
  });
}

}  // namespace qfuse::test
