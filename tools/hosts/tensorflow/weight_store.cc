#include "tools/hosts/tensorflow/weight_store.h"

#include <algorithm>
#include <list>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

namespace qfuse::tensorflow {

struct StoredWeights {
  /// The op, its attributes, its context, and all weights but the large tensor's elements.
  std::string key;
  std::string elements;
  tf_ops::Prepared prepared;
};

namespace {

using Entry = std::shared_ptr<const StoredWeights>;

class Store {
 public:
  Entry find(const std::string& key, std::string_view elements) {
    std::vector<Entry> candidates;
    std::unique_lock lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry->key == key) candidates.push_back(entry);
    }
    lock.unlock();
    const auto found = std::ranges::find_if(
        candidates, [&](const Entry& entry) { return entry->elements == elements; });
    if (found == candidates.end()) return nullptr;
    lock.lock();
    if (const auto place = std::ranges::find(entries_, *found); place != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, place);
    }
    return *found;
  }

  void add(const Entry& entry) {
    if (bytes_of(entry) > kMostBytes) return;
    const std::scoped_lock lock(mutex_);
    entries_.push_front(entry);
    bytes_ += bytes_of(entry);
    while (bytes_ > kMostBytes || entries_.size() > kMostEntries) {
      bytes_ -= bytes_of(entries_.back());
      entries_.pop_back();
    }
  }

 private:
  static constexpr std::size_t kMostBytes = std::size_t{256} << 20;
  static constexpr std::size_t kMostEntries = 1024;

  // The prepared op has a copy of its own.
  static std::size_t bytes_of(const Entry& entry) {
    return 2 * (entry->key.size() + entry->elements.size());
  }

  std::mutex mutex_;
  /// The most recently used comes first.
  std::list<Entry> entries_;
  std::size_t bytes_ = 0;
};

Store& store() {
  // Never destroyed, since TensorFlow's threads may outlive the plug-in's statics.
  static auto* const instance = new Store;
  return *instance;
}

template <typename T>
void append(std::string& key, const T& value) {
  if constexpr (std::is_scalar_v<T>) {
    key.append(reinterpret_cast<const char*>(&value), sizeof(T));
  } else {
    const std::span items(value.begin(), value.end());
    append(key, items.size());
    key.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
  }
}

std::string_view elements_of(const ConstTensorView& tensor) {
  return {static_cast<const char*>(tensor.data), tensor.shape.elements() * size_of(tensor.type)};
}

}  // namespace

NodeWeights::NodeWeights(const tf_ops::Signature& signature, const tf_ops::Attributes& attributes,
                         bool are_constant)
    : signature_(signature), are_constant_(are_constant) {
  append(op_key_, signature.op->name);
  for (const auto& [name, value] : attributes) {
    append(op_key_, name);
    std::visit([&](const auto& each) { append(op_key_, each); }, value);
  }
}

std::shared_ptr<const tf_ops::Prepared> NodeWeights::prepared_for(tf_ops::Call& call) {
  std::string key = op_key_;
  append(key, &call.context());
  std::string_view elements;
  bool is_large = true;
  for (const tf_ops::Signature::Input& input : signature_.inputs) {
    if (!input.is_weight) continue;
    const ConstTensorView tensor = call.input(input.name);
    append(key, tensor.type);
    append(key, tensor.shape);
    if (!std::exchange(is_large, false)) {
      key += elements_of(tensor);
    } else if (are_constant_) {
      append(key, tensor.data);
    } else {
      elements = elements_of(tensor);
    }
  }

  std::unique_lock lock(mutex_);
  Entry entry = last_;
  lock.unlock();
  if (entry == nullptr || entry->key != key || entry->elements != elements) {
    // Threads that come with the same new weights wait for one of them to prepare those.
    lock.lock();
    const bool is_prepared = last_ != entry && last_->key == key && last_->elements == elements;
    entry = is_prepared ? last_ : are_constant_ ? nullptr : store().find(key, elements);
    if (entry == nullptr) {
      entry = std::make_shared<const StoredWeights>(
          StoredWeights{std::move(key), std::string(elements), signature_.op->prepare(call)});
      if (!are_constant_) store().add(entry);
    }
    last_ = entry;
  }
  return {entry, &entry->prepared};
}

}  // namespace qfuse::tensorflow
