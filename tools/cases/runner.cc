#include "tools/cases/runner.h"

#include <new>
#include <utility>

#include "tools/tf_ops/ops.h"

namespace qfuse::cases {

Runner::Runner(ContextOptions options) : context_(observed(std::move(options))) {}

ContextOptions Runner::observed(ContextOptions options) {
  options.observer = [this](const Event& event) {
    if (event.kind == EventKind::kRun) implementation_ = event.implementation;
  };
  return options;
}

std::string Runner::take_implementation() { return std::exchange(implementation_, "none"); }

Result Runner::run(const CaseFile& file, const Case& test_case) {
  Result result;
  try {
    Call call(context_, test_case.fields);
    tf_ops::find_op(file.op)->run(call);
    result.outputs = call.finish();
  } catch (const Error& error) {
    result.error = error;
  } catch (const std::bad_alloc&) {
    result.error = Error(ErrorCode::kOutOfMemory, "", "not enough memory for the case's tensors");
  }
  result.implementation = take_implementation();
  return result;
}

}  // namespace qfuse::cases
