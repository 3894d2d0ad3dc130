#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lib/support/function_ref.h"
#include "lib/trace/tracer.h"
#include "qfuse/context.h"

namespace qfuse::detail {

/// Something built for one key. It never changes once built, and holds nothing of any call.
struct CacheEntry {
  virtual ~CacheEntry() = default;

  std::string implementation;
  std::string post_ops;
  bool reference = false;
  /// Memory beyond a small object, such as generated code.
  std::size_t extra_bytes = 0;
};

/// A least-recently-used cache, bounded in entries and bytes, that all threads share.
class Cache {
 public:
  Cache(std::size_t capacity, std::size_t byte_capacity, const Tracer& tracer);
  ~Cache();

  /// Returns the entry for `key`, which `build` makes if there is none. Threads that miss on one
  /// key share one build, made outside the lock. A build that throws is not cached.
  ///
  /// A key is a struct of integers with a `std::string describe() const`. All its bytes are
  /// compared, so a new field cannot be forgotten.
  template <typename Entry, typename Key, typename Build>
  std::shared_ptr<const Entry> get(const Key& key, const Build& build) {
    const auto build_entry = [&]() -> std::shared_ptr<const CacheEntry> { return build(); };
    const Builder builder = build_entry;
    return std::static_pointer_cast<const Entry>(get_erased(erase(key), &builder));
  }

  /// The same, but returns null and counts no miss if there is none.
  template <typename Entry, typename Key>
  std::shared_ptr<const Entry> find(const Key& key) {
    return std::static_pointer_cast<const Entry>(get_erased(erase(key), nullptr));
  }

  /// Builds an entry ahead of its use, which counts as no miss and evicts nothing. Returns whether
  /// there was room for it.
  template <typename Key, typename Build>
  bool warm(const Key& key, const Build& build) {
    return warm_erased(erase(key), [&]() -> std::shared_ptr<const CacheEntry> { return build(); });
  }

  /// Fills in the fields that the cache knows.
  [[nodiscard]] CacheStats stats() const;
  [[nodiscard]] std::vector<CacheEntryInfo> entries() const;
  void clear();
  void resize(std::size_t capacity, std::size_t byte_capacity);

 private:
  struct ErasedKey {
    std::string_view bytes;
    std::string (*describe)(std::string_view bytes);  // Also tells the types of key apart.

    friend bool operator==(const ErasedKey&, const ErasedKey&) = default;
  };
  class Store;
  using Builder = FunctionRef<std::shared_ptr<const CacheEntry>()>;

  template <typename Key>
  static ErasedKey erase(const Key& key) {
    static_assert(std::has_unique_object_representations_v<Key>, "a key must have no padding");
    return {{reinterpret_cast<const char*>(&key), sizeof(Key)}, describe_as<Key>};
  }

  template <typename Key>
  static std::string describe_as(std::string_view bytes) {
    Key key;
    bytes.copy(reinterpret_cast<char*>(&key), sizeof(Key));
    return key.describe();
  }

  std::shared_ptr<const CacheEntry> get_erased(const ErasedKey& key, const Builder* build);
  bool warm_erased(const ErasedKey& key, Builder build);

  std::unique_ptr<Store> store_;
};

}  // namespace qfuse::detail
