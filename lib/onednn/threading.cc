#include "lib/onednn/threading.h"

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include "lib/threads/fork.h"

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_THREADPOOL
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#elif DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
#include <omp.h>
#endif

namespace qfuse::detail {
namespace {

using Stream = std::unique_ptr<dnnl_stream, decltype(&dnnl_stream_destroy)>;

Stream own_stream(FunctionRef<dnnl_status_t(dnnl_stream_t*)> create) {
  dnnl_stream_t stream = nullptr;
  dnnl::error::wrap_c_api(create(&stream), "could not create a stream");
  return {stream, dnnl_stream_destroy};
}

/// Sets a thread-local thread count, and gives the host's value back afterwards.
class ScopedThreadCount {
 public:
  ScopedThreadCount(void (*set)(int), int previous, int threads) : set_(set), previous_(previous) {
    set_(threads);
  }
  ~ScopedThreadCount() { set_(previous_); }
  ScopedThreadCount(const ScopedThreadCount&) = delete;
  ScopedThreadCount& operator=(const ScopedThreadCount&) = delete;

 private:
  void (*set_)(int);
  int previous_;
};

}  // namespace

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_THREADPOOL

namespace {

// While it runs, oneDNN keeps a thread-local pointer to the pool, which an exception leaves
// dangling. An empty GEMM is the one public call that resets it and allocates nothing.
void forget_active_pool(void* pool) {
  dnnl_threadpool_interop_sgemm('N', 'N', 0, 0, 0, 0, nullptr, 0, nullptr, 0, 0, nullptr, 0, pool);
}

/// The executor, as oneDNN sees it during one call.
class ExecutorPool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  ExecutorPool(const Executor& executor, int threads) : executor_(executor), threads_(threads) {}

  [[nodiscard]] int get_num_threads() const override { return threads_; }
  [[nodiscard]] bool get_in_parallel() const override { return in_parallel_; }
  [[nodiscard]] std::uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    if (failed_) return;
    in_parallel_ = true;
    delay_.reset();
    holding_failure([&] {
      executor_.run(count, [&](int index) {
        const ForkDelay delay;
        call_onednn([&] { task(index, count); });
      });
    });
    delay_.emplace();
    in_parallel_ = false;
  }

  void call_onednn(FunctionRef<void()> call) {
    if (!holding_failure(call)) forget_active_pool(this);
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  // Neither oneDNN nor the host's threads expect exceptions, so the first is kept for later.
  bool holding_failure(FunctionRef<void()> work) {
    try {
      work();
      return true;
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
      return false;
    }
  }

  const Executor& executor_;
  int threads_;
  bool in_parallel_ = false;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  // Some primitives generate code in their first run, under oneDNN's own locks.
  std::optional<ForkDelay> delay_{std::in_place};
};

}  // namespace

const char* dnnl_runtime_name() { return "threadpool"; }

int dnnl_threads_for(const Executor& /*executor*/, int wanted) { return wanted; }

void create_with_threads(const Executor& /*executor*/, int threads, FunctionRef<void()> create) {
  int previous = 0;
  dnnl_threadpool_interop_get_max_concurrency(&previous);
  const ScopedThreadCount count([](int n) { dnnl_threadpool_interop_set_max_concurrency(n); },
                                previous, threads);
  create();
}

void execute_with_threads(const Executor& executor, int threads, const dnnl::engine& engine,
                          FunctionRef<dnnl_status_t(dnnl_stream_t)> execute) {
  ExecutorPool pool(executor, threads);
  const Stream stream = own_stream([&](dnnl_stream_t* created) {
    return dnnl_threadpool_interop_stream_create(created, engine.get(), &pool);
  });
  dnnl_status_t status = dnnl_success;
  // If the host's callback runs another op on this thread, oneDNN falls back on this count.
  create_with_threads(executor, threads,
                      [&] { pool.call_onednn([&] { status = execute(stream.get()); }); });
  pool.rethrow_failure();
  dnnl::error::wrap_c_api(status, "could not execute a primitive");
}

#else

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP

const char* dnnl_runtime_name() { return "openmp"; }

// A host that lends its threads, or forbids them, must not get an OpenMP team beside them.
int dnnl_threads_for(const Executor& executor, int wanted) {
  return executor.pool().threading() == Threading::kOwnArena ? wanted : 1;
}

void create_with_threads(const Executor& /*executor*/, int threads, FunctionRef<void()> create) {
  const ScopedThreadCount count([](int n) { omp_set_num_threads(n); }, omp_get_max_threads(),
                                threads);
  create();
}

#elif DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_TBB

const char* dnnl_runtime_name() { return "tbb"; }

// This runtime takes the whole arena that it finds itself in.
int dnnl_threads_for(const Executor& executor, int wanted) {
  return wanted > 1 ? std::min(executor.pool().arena_size(), executor.concurrency()) : 1;
}

void create_with_threads(const Executor& executor, int threads, FunctionRef<void()> create) {
  executor.pool().in_arena(threads, create);
}

#else

const char* dnnl_runtime_name() { return "sequential"; }

int dnnl_threads_for(const Executor& /*executor*/, int /*wanted*/) { return 1; }

void create_with_threads(const Executor& /*executor*/, int /*threads*/,
                         FunctionRef<void()> create) {
  create();
}

#endif

void execute_with_threads(const Executor& executor, int threads, const dnnl::engine& engine,
                          FunctionRef<dnnl_status_t(dnnl_stream_t)> execute) {
  const Stream stream = own_stream([&](dnnl_stream_t* created) {
    return dnnl_stream_create(created, engine.get(), dnnl_stream_default_flags);
  });
  dnnl_status_t status = dnnl_success;
  create_with_threads(executor, threads, [&] { status = execute(stream.get()); });
  dnnl::error::wrap_c_api(status, "could not execute a primitive");
}

#endif

}  // namespace qfuse::detail
