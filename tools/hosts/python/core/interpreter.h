#pragma once

#include <nanobind/nanobind.h>

// The GIL, and what becomes of a daemon thread that is in a call when Python ends.

namespace qfuse::python {

/// Every way from Python into the module holds one.
///
/// Older Pythons end a daemon thread with pthread_exit() when it next asks for the GIL. That would
/// run our destructors without the GIL, and abort in the first noexcept function. With this the
/// thread sleeps instead until the process is gone, as it does from Python 3.14 on.
class InCall {
 public:
  InCall();
  ~InCall();
  InCall(const InCall&) = delete;
  InCall& operator=(const InCall&) = delete;
};

/// Gives up the GIL. Python does not end meanwhile, since oneDNN's static objects would go too.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
};

/// Takes the GIL back, if this thread is within a WithoutGil.
class WithGil {
 public:
  WithGil();
  ~WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  bool was_released_;
};

template <typename Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

/// Makes Python's end wait for the threads that are within a WithoutGil.
void wait_for_calls_at_exit();

}  // namespace qfuse::python
