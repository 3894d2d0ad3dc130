// Replaces operator new, to count qfuse's allocations and to fail each of them in turn.

#include <execinfo.h>
#include <gtest/gtest.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <new>
#include <optional>

#include "qfuse/qfuse.h"
#include "tests/host/process.h"
#include "tests/host/workloads.h"

namespace qfuse::test {
namespace {

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();

struct Addresses {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

// Empty if oneDNN is not a library of its own.
Addresses onednn_code() {
  Addresses found;
  const auto visit = [](dl_phdr_info* library, std::size_t, void* result) {
    if (std::strstr(library->dlpi_name, "libdnnl") == nullptr) return 0;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
      const std::uintptr_t begin = library->dlpi_addr + segment.p_vaddr;
      *static_cast<Addresses*>(result) = {begin, begin + segment.p_memsz};
    }
    return 1;
  };
  dl_iterate_phdr(visit, &found);
  return found;
}

enum class Owner : std::uint8_t { kQfuse, kOneDnn };

/// While it lives, counts one owner's allocations on all threads, and fails those
/// whose number is from `first` to `last`.
class Allocations {
 public:
  explicit Allocations(Owner owner, std::int64_t first = kNever, std::int64_t last = kNever)
      : owner_(owner), first_(first), last_(last) {
    current = this;
  }
  ~Allocations() { current = nullptr; }
  Allocations(const Allocations&) = delete;
  Allocations& operator=(const Allocations&) = delete;

  [[nodiscard]] std::int64_t count() const { return count_; }

  static void* allocate(std::size_t bytes, std::size_t alignment) {
    void* memory = nullptr;
    Allocations* active = current;
    if ((active != nullptr && active->fails()) ||
        posix_memalign(&memory, alignment, std::max<std::size_t>(bytes, 1)) != 0) {
      throw std::bad_alloc();
    }
    return memory;
  }

 private:
  [[nodiscard]] Owner caller() const {
    std::array<void*, 24> frames{};
    for (void* frame : std::span(frames.data(), backtrace(frames.data(), frames.size()))) {
      const auto address = reinterpret_cast<std::uintptr_t>(frame);
      if (address >= onednn_.begin && address < onednn_.end) return Owner::kOneDnn;
    }
    return Owner::kQfuse;
  }

  bool fails() {
    if (Workload::is_allocating || caller() != owner_) return false;
    const std::int64_t number = count_++;
    return number >= first_ && number <= last_;
  }

  static inline std::atomic<Allocations*> current = nullptr;
  const Addresses onednn_ = onednn_code();
  const Owner owner_;
  const std::int64_t first_;
  const std::int64_t last_;
  std::atomic<std::int64_t> count_ = 0;
};

class Allocation : public testing::TestWithParam<Route> {
  void SetUp() override {
    if (GetParam() != Route::kHighway && onednn_code().end == 0) {
      GTEST_SKIP() << "the allocations of a static oneDNN cannot be told from qfuse's";
    }
  }
};

TEST_P(Allocation, NoneIsMadeAfterWarmUp) {
  for (const int threads : {1, 2}) {
    const Context context({.threads = threads, .route = GetParam()});
    for (const Workload& workload : workloads()) {
      const Workload::Call call = workload.prepare(context);
      const GuardedTensor output = workload.make_output();
      call(output.view);
      const auto count = [&] {
        const Allocations allocations(Owner::kQfuse);
        for (int i = 0; i < 3; ++i) call(output.view);
        return allocations.count();
      };
      EXPECT_EQ(count(), 0) << workload.name;
    }
  }
}

// Returns whether `work` made that many allocations.
bool fail_allocations(std::int64_t first, std::int64_t last, const GuardedTensor& output,
                      const std::function<void()>& work) {
  std::optional<Error> failure;
  std::int64_t count = 0;
  {
    const Allocations allocations(Owner::kQfuse, first, last);
    try {
      work();
    } catch (const Error& error) {
      failure = error;
    }
    count = allocations.count();
  }
  EXPECT_EQ(failure.has_value(), count > first);
  if (failure) {
    EXPECT_EQ(failure->code(), ErrorCode::kOutOfMemory) << failure->what();
    EXPECT_TRUE(output.untouched());
  }
  return count > first;
}

TEST_P(Allocation, EachThatFailsIsAnErrorAndLeavesTheContextUsable) {
  std::int64_t failures = 0;
  for (const Workload& workload : workloads()) {
    for (const bool for_good : {false, true}) {
      for (std::int64_t number = 0; !HasFailure(); ++number, ++failures) {
        SCOPED_TRACE(workload.name + ", allocation " + std::to_string(number));
        const GuardedTensor output = workload.make_output();
        std::optional<Context> context;
        Workload::Call call;
        const ContextOptions options{.threading = Threading::kCallingThread, .route = GetParam()};
        const auto finish = [&] {
          if (!context) context.emplace(options);
          if (!call) call = workload.prepare(*context);
          call(output.view);
        };
        if (!fail_allocations(number, for_good ? kNever : number, output, finish)) break;
        finish();
        EXPECT_TRUE(workload.check(call));
      }
    }
  }
  EXPECT_GT(failures, 100);
}

TEST_P(Allocation, ThatFailsInTheTraceFailsNoCall) {
  const Workload& workload = products().front();
  const Context context({.route = GetParam(), .trace_file = "/dev/null"});
  const Workload::Call call = workload.prepare(context);
  ASSERT_TRUE(workload.check(call));
  EXPECT_TRUE(workload.check([&](const TensorView& output) {
    const Allocations none(Owner::kQfuse, 0, kNever);
    call(output);
  }));
  EXPECT_EQ(context.cache_stats().lost_events, 2U);
}

INSTANTIATE_TEST_SUITE_P(EachRoute, Allocation, testing::ValuesIn(kRoutes));

TEST(OneDnnAllocation, ThatFailsInARunIsABackendErrorAndLeavesTheThreadUsable) {
  if (onednn_code().end == 0 || system_info().onednn_runtime != "threadpool") {
    GTEST_SKIP() << "other runtimes may not survive an exception in their tasks";
  }
  const auto parallel_for = [](int count, void (*task)(void*, int), void* data) noexcept {
    while (count > 0) task(data, --count);
  };
  const Context context({.threads = 2,
                         .threading = Threading::kHostCallback,
                         .parallel_for = parallel_for,
                         .route = Route::kOneDnn});
  for (const Workload& workload : products()) {
    const Workload::Call call = workload.prepare(context);
    const GuardedTensor output = workload.make_output();
    call(output.view);
    for (std::int64_t number = 0;; ++number) {
      try {
        const Allocations allocations(Owner::kOneDnn, number);
        call(output.view);
        EXPECT_GT(number, 0);
        break;
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::kBackend);
      }
      EXPECT_TRUE(workload.check(call));
    }
  }
}

}  // namespace
}  // namespace qfuse::test

using qfuse::test::Allocations;

void* operator new(std::size_t bytes) {
  return Allocations::allocate(bytes, alignof(std::max_align_t));
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return Allocations::allocate(bytes, static_cast<std::size_t>(alignment));
}
// A sanitizer's own version would not call the one above.
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t, std::align_val_t) noexcept {
  std::free(memory);
}
