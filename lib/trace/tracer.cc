#include "lib/trace/tracer.h"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <functional>
#include <iterator>
#include <string_view>
#include <thread>

#include "lib/support/atomic_file.h"
#include "lib/support/fail.h"
#include "lib/support/hash.h"
#include "lib/support/integers.h"
#include "lib/support/text_file.h"
#include "lib/trace/json_text.h"
#include "qfuse/info.h"

namespace qfuse {
namespace detail {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::array kEventNames = {"hit", "miss",  "evict",  "pack", "repack",
                                    "run", "clear", "resize", "warm"};
constexpr std::size_t kLongestLayerName = 256;

struct LayerName {
  std::array<char, kLongestLayerName> text;
  std::size_t size;
};
thread_local LayerName layer_of_thread{};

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

std::size_t bound_on_file(std::size_t option) {
  const std::string text = option_or_variable("", "QFUSE_TRACE_BYTES");
  if (option != 0 || text.empty()) return option;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), option);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("QFUSE_TRACE_BYTES", "is {}, expected a whole number of bytes", in_quotes(text));
  }
  return option;
}

// Keys and implementations are made of names and numbers, so they need no escaping.
std::string line_of(std::string_view kind, std::string_view context_id, const Event& event,
                    std::string_view more = {}) {
  std::string line =
      fmt::format(R"({{"event":"{}","context":"{}","time_us":{:.3f},"duration_us":{:.3f},)"
                  R"("thread":{},"bytes":{},"reference":{},"key":"{}","implementation":"{}")",
                  kind, context_id, event.time_us, event.duration_us, event.thread, event.bytes,
                  event.reference, event.key, event.implementation);
  if (event.op != 0) fmt::format_to(std::back_inserter(line), R"(,"op":{})", event.op);
  if (!event.layer.empty()) line.append(R"(,"layer":)").append(json_string(event.layer));
  if (event.repeated) line += R"(,"repeated":true)";
  return line.append(more).append("}\n");
}

}  // namespace

Tracer::Tracer(const ContextOptions& options, int threads)
    : observer_(options.observer),
      totals_(options.keep_totals ? std::make_unique<Totals>() : nullptr),
      threads_(threads),
      cache_capacity_(options.cache_capacity),
      cache_bytes_(options.cache_bytes) {
  const std::string path = option_or_variable(options.trace_file, "QFUSE_TRACE");
  wants_file_ = !path.empty();
  streams_ = wants_file_ || observer_;
  enabled_ = streams_ || totals_;
  if (!wants_file_) return;
  file_bound_ = bound_on_file(options.trace_bytes);
  file_ = TraceFile::open(path);
  announce();
}

std::string Tracer::header(std::string_view context_id) const {
  return fmt::format(
      R"({{"format":"qfuse-trace","version":{},"context":"{}","qfuse":"{}","threads":{},)"
      R"("cache_capacity":{},"cache_bytes":{},"process":{},"start_us":{:.3f}}})"
      "\n",
      kFormatVersion, context_id, version(), threads_, cache_capacity_.load(), cache_bytes_.load(),
      ::getpid(), microseconds(origin_.time_since_epoch()));
}

void Tracer::announce() const {
  const unsigned process = process_generation() + 1;
  if (announced_.load(std::memory_order_acquire) == process) return;
  const std::lock_guard lock(mutex_);
  if (announced_ == process) return;
  context_id_ = fmt::format("{}-{:x}", thread_id(), Clock::now().time_since_epoch().count());
  write(header(context_id_));
  announced_.store(process, std::memory_order_release);
}

void Tracer::write(std::string_view line) const {
  using enum TraceFile::Appended;
  const TraceFile::Appended result = file_ ? file_->append(line, file_bound_) : kFailed;
  if (result == kFull) is_full_ = true;
  if (result != kWritten) ++lost_events_;
}

void Tracer::emit(EventKind kind, Clock::time_point start, Elapsed elapsed,
                  const EventOrigin& origin, FunctionRef<EventSubject()> describe) const noexcept {
  std::string_view layer = origin.name.substr(0, kLongestLayerName);
  const bool has_layer = kind != EventKind::kHit && kind != EventKind::kEvict;
  if (layer.empty() && has_layer) layer = layer_name();
  try {
    if (totals_ && kind != EventKind::kClear && kind != EventKind::kResize) {
      const std::uint64_t identity =
          mix_into_hash(hash_values(origin.key) + 3 * (layer.empty() ? 0 : hash_values(layer)),
                        2 * static_cast<int>(kind) + origin.repeated);
      totals_->add(kind, identity, elapsed, [&] {
        EventSubject subject = describe();
        return EventTotal{kind,
                          std::move(subject.key),
                          std::string(layer),
                          std::move(subject.implementation),
                          subject.reference,
                          origin.repeated};
      });
    }
    if (!streams_) return;
    const bool writes = wants_file_ && !is_full_.load(std::memory_order_relaxed);
    if (wants_file_ && !writes) ++lost_events_;
    if (!writes && !observer_) return;
    const EventSubject subject = describe();
    const Event event{.kind = kind,
                      .key = subject.key,
                      .implementation = subject.implementation,
                      .reference = subject.reference,
                      .time_us = microseconds(start - origin_),
                      .duration_us = microseconds(elapsed.time),
                      .bytes = subject.bytes,
                      .thread = thread_id(),
                      .post_ops = subject.post_ops,
                      .op = origin.op,
                      .layer = layer,
                      .repeated = origin.repeated};
    if (writes) {
      announce();
      write(line_of(kEventNames[static_cast<std::size_t>(kind)], context_id_, event));
    }
    if (observer_) observer_(event);
  } catch (...) {
    ++lost_events_;
  }
}

void Tracer::note_bounds(std::size_t capacity, std::size_t bytes) const {
  cache_capacity_ = capacity;
  cache_bytes_ = bytes;
}

void Tracer::note_dropped(std::uint64_t source) const noexcept try {
  if (!enabled_) return;
  // Weights that change with each request would fill any set.
  constexpr std::size_t kMostDropped = 1 << 14;
  const std::lock_guard lock(mutex_);
  if (dropped_.size() == kMostDropped) dropped_.clear();
  dropped_.insert(source);
} catch (...) {
  ++lost_events_;
}

bool Tracer::was_dropped(std::uint64_t source) const {
  if (!enabled_) return false;
  const std::lock_guard lock(mutex_);
  return dropped_.contains(source);
}

std::vector<EventTotal> Tracer::totals() const {
  if (!totals_) fail("keep_totals", "is not set, expected it in the context's options");
  return totals_->read();
}

void Tracer::write_totals(const std::string& path) const {
  const std::string id = fmt::format("{}-{:x}", ::getpid(), origin_.time_since_epoch().count());
  std::string text = header(id);
  for (const EventTotal& total : totals()) {
    const Event event{.key = total.key,
                      .implementation = total.implementation,
                      .reference = total.reference,
                      .duration_us = total.seconds * 1e6,
                      .layer = total.layer,
                      .repeated = total.repeated};
    text += line_of("total", id, event,
                    fmt::format(R"(,"of":"{}","count":{})",
                                kEventNames[static_cast<std::size_t>(total.kind)], total.count));
  }
  AtomicFile file(path);
  file.write(0, text.data(), text.size());
  file.commit();
}

}  // namespace detail

std::string_view layer_name() noexcept {
  const detail::LayerName& name = detail::layer_of_thread;
  return {name.text.data(), name.size};
}

void set_layer_name(std::string_view name) noexcept {
  detail::LayerName& kept = detail::layer_of_thread;
  name = name.substr(0, kept.text.size());
  kept.size = name.size();
  // The name may be a part of the one that is kept.
  std::char_traits<char>::move(kept.text.data(), name.data(), name.size());
}

}  // namespace qfuse
