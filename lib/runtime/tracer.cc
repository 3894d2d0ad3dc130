#include "lib/runtime/tracer.h"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <string_view>
#include <thread>

#include "qfuse/info.h"

namespace qfuse::detail {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::array kEventNames = {"hit",    "miss", "evict", "pack",
                                    "repack", "run",  "clear", "resize"};

double microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

std::uint64_t thread_id() {
#if defined(__linux__)
  return static_cast<std::uint64_t>(::syscall(SYS_gettid));
#else
  return std::hash<std::thread::id>()(std::this_thread::get_id());
#endif
}

}  // namespace

Tracer::Tracer(const ContextOptions& options, int threads) : observer_(options.observer) {
  std::string path = options.trace_file;
  if (const char* variable = std::getenv("QFUSE_TRACE"); path.empty() && variable) path = variable;
  wants_file_ = !path.empty();
  enabled_ = wants_file_ || observer_;
  if (!wants_file_) return;

  context_id_ = fmt::format("{}-{:x}", thread_id(), origin_.time_since_epoch().count());
  const std::string header = fmt::format(
      R"({{"format":"qfuse-trace","version":{},"context":"{}","qfuse":"{}","threads":{},)"
      R"("cache_capacity":{},"cache_bytes":{}}})"
      "\n",
      kFormatVersion, context_id_, version(), threads, options.cache_capacity, options.cache_bytes);
  file_ = TraceFile::open(path);
  if (!file_ || !file_->append(header)) ++lost_events_;
}

bool Tracer::write(const Event& event) const {
  // Keys and implementations are made of names and numbers, so they need no escaping.
  return file_ && file_->append(fmt::format(
                      R"({{"event":"{}","context":"{}","time_us":{:.3f},"duration_us":{:.3f},)"
                      R"("thread":{},"bytes":{},"reference":{},"key":"{}","implementation":"{}"}})"
                      "\n",
                      kEventNames[static_cast<std::size_t>(event.kind)], context_id_, event.time_us,
                      event.duration_us, event.thread, event.bytes, event.reference, event.key,
                      event.implementation));
}

void Tracer::emit(EventKind kind, Clock::time_point start, Clock::duration duration,
                  FunctionRef<EventSubject()> describe) const noexcept {
  try {
    const EventSubject subject = describe();
    const Event event{.kind = kind,
                      .key = subject.key,
                      .implementation = subject.implementation,
                      .reference = subject.reference,
                      .time_us = microseconds(start - origin_),
                      .duration_us = microseconds(duration),
                      .bytes = subject.bytes,
                      .thread = thread_id(),
                      .post_ops = subject.post_ops};
    if (wants_file_ && !write(event)) ++lost_events_;
    if (observer_) observer_(event);
  } catch (...) {
    ++lost_events_;
  }
}

}  // namespace qfuse::detail
