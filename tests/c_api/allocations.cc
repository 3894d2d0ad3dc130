// Replaces the program's operator new with one that counts, and fails on request.

#include <cstdlib>
#include <limits>
#include <new>

#include "tests/c_api/fixtures.h"

namespace {

constexpr std::size_t kNever = std::numeric_limits<std::size_t>::max();
thread_local std::size_t calls = 0;
thread_local std::size_t last_success = kNever;

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return ++calls > last_success ? nullptr : std::malloc(bytes == 0 ? 1 : bytes);
}

void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace qfuse::test {

std::size_t allocations() { return calls; }

FailingAllocations::FailingAllocations(std::size_t successes) { last_success = calls + successes; }
FailingAllocations::~FailingAllocations() { last_success = kNever; }

}  // namespace qfuse::test
