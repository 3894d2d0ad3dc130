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

}  // namespace qfuse::test
