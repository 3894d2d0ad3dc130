#include "lib/store/weight_archive.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "lib/support/atomic_file.h"
#include "lib/support/fail.h"
#include "lib/support/hash.h"
#include "lib/support/integers.h"
#include "lib/support/text_file.h"
#include "lib/trace/json_text.h"
#include "qfuse/info.h"

namespace qfuse::detail {
namespace {

using Json = nlohmann::json;

constexpr std::array<char, 16> kArchiveMagic{"qfuse-weights\n"};
constexpr std::uint64_t kArchiveVersion = 1;
/// Raise it when a layout or a fact about weights changes its meaning.
constexpr int kPackingRevision = 2;

struct ArchiveHeader {
  std::array<char, 16> magic = kArchiveMagic;
  std::uint64_t version = kArchiveVersion;
  /// The index is JSON, and ends the file.
  std::uint64_t index_offset = 0;
  std::uint64_t index_bytes = 0;
  std::uint64_t index_checksum = 0;
};

std::string packed_for() {
  const SystemInfo system = system_info();
  return fmt::format("{} {}, qfuse {}/{}, oneDNN {}", system.onednn_isa, system.highway_target,
                     version(), kPackingRevision, system.onednn_version);
}

// Checking takes most of the time of loading, so threads can share it.
std::uint64_t hash_in_pieces(const Executor& executor, std::span<const std::byte> bytes) {
  constexpr std::int64_t kPiece = 128 << 10;
  std::vector<std::uint64_t> hashes(divide_up(std::ssize(bytes), kPiece));
  executor.for_ranges(std::ssize(hashes), 2, [&](std::int64_t piece, std::int64_t end) {
    for (; piece < end; ++piece) {
      const std::span<const std::byte> rest = bytes.subspan(piece * kPiece);
      hashes[piece] = hash_values(rest.first(std::min(std::ssize(rest), kPiece)));
    }
  });
  return hash_values(hashes);
}

// With the name in it, one array cannot pass for another.
std::uint64_t checksum_of(std::string_view name, std::uint64_t hash) {
  return hash_values(name, hash);
}

using WriteAt = FunctionRef<void(std::size_t offset, const void* data, std::size_t bytes)>;

/// Appends arrays to a file, and equal ones once.
class ArrayWriter {
 public:
  explicit ArrayWriter(WriteAt write) : write_(write), pending_(kCacheLine) {}

  Json add(std::string_view name, std::span<const std::byte> bytes) {
    const std::uint64_t hash = hash_in_pieces(Executor::serial(), bytes);
    const auto [place, is_new] = offsets_.try_emplace(hash, written_ + pending_.size());
    if (is_new) append(bytes);
    return {place->second, bytes.size(), checksum_of(name, hash)};
  }

  /// Returns the file's size.
  std::uint64_t flush() {
    write_(written_, pending_.data(), pending_.size());
    written_ += pending_.size();
    pending_.clear();
    return written_;
  }

 private:
  // Linux caches what is written in whole huge pages as such, and maps those far faster.
  void append(std::span<const std::byte> bytes) {
    constexpr std::size_t kHugePage = 2 << 20;
    while (!bytes.empty()) {
      const auto part = bytes.first(std::min(bytes.size(), kHugePage - pending_.size()));
      pending_.insert(pending_.end(), part.begin(), part.end());
      bytes = bytes.subspan(part.size());
      pending_.resize(round_up(std::ssize(pending_), kCacheLine));
      if (pending_.size() == kHugePage) flush();
    }
  }

  WriteAt write_;
  std::vector<std::byte> pending_;  // It starts with room for the header.
  std::uint64_t written_ = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> offsets_;
};

Json checked_text(std::string_view argument, std::string_view value) {
  Json parsed = Json::parse(json_string(value));
  if (parsed != Json(value)) fail(argument, "is {}, expected UTF-8", in_quotes(value));
  return parsed;
}

/// `root` is the index but for its ops.
void write_archive(Json root, std::span<const OpToSave> ops, WriteAt write) {
  Json& entries = root["ops"] = Json::array();
  ArrayWriter arrays(write);
  for (const OpToSave& op : ops) {
    Json entry{{"kind", op.kind}, {"name", checked_text("name", op.name)}, {"source", op.source}};
    for (const auto& [field, value] : op.numbers) entry["numbers"][field] = value;
    entry["arrays"] = Json::object();
    for (const auto& [name, bytes] : op.arrays) entry["arrays"][name] = arrays.add(name, bytes);
    entries.push_back(std::move(entry));
  }
  // The plain weights come last and apart, so that their pages are not read along with the others.
  arrays.flush();
  for (std::size_t i = 0; i < ops.size(); ++i) {
    if (!ops[i].plain) continue;
    const Buffer plain = ops[i].plain();
    entries[i]["arrays"][std::string(kPlainArray)] =
        arrays.add(kPlainArray, {plain.data(), plain.size()});
  }
  const std::string index = root.dump(-1, ' ', false, Json::error_handler_t::replace);
  const ArchiveHeader header{.index_offset = arrays.flush(),
                             .index_bytes = index.size(),
                             .index_checksum = hash_values(index)};
  write(header.index_offset, index.data(), index.size());
  write(0, &header, sizeof(header));
}

}  // namespace

std::int64_t SavedOp::number(std::string_view field, std::int64_t least, std::int64_t most) const {
  const auto found = numbers.find(field);
  if (found == numbers.end() || found->second < least || found->second > most)
    fail_as_damaged(field);
  return found->second;
}

bool SavedOp::is_intact(std::string_view array, const Executor& executor) const {
  const auto found = arrays.find(array);
  return found != arrays.end() &&
         checksum_of(array, hash_in_pieces(executor, found->second.bytes)) ==
             found->second.checksum;
}

std::span<const std::byte> SavedOp::bytes(std::string_view array) const {
  if (!is_intact(array, Executor::serial())) fail_as_damaged(array);
  return arrays.find(array)->second.bytes;
}

void SavedOp::fail_as_damaged(std::string_view field) const {
  fail("weight_file", "is damaged in \"{}\" of the op {}; save it again", field, in_quotes(name));
}

WeightArchive::WeightArchive(std::string_view argument, std::string label,
                             std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : owner_(std::move(owner)), label_(std::move(label)) {
  const auto refuse = [&](std::string_view why) { fail(argument, "is {}, {}", label_, why); };
  ArchiveHeader header;
  if (!bytes.empty()) std::memcpy(&header, bytes.data(), std::min(bytes.size(), sizeof(header)));
  if (header.magic != kArchiveMagic) refuse("which is no weight file of qfuse");
  if (header.version != kArchiveVersion) {
    unsupported(argument, "is {}, which has format version {}; this qfuse reads version {}", label_,
                header.version, kArchiveVersion);
  }
  if (bytes.size() < sizeof(header) || header.index_offset > bytes.size() ||
      header.index_bytes > bytes.size() - header.index_offset) {
    refuse(fmt::format("which is cut off after {} bytes", bytes.size()));
  }
  const std::string_view index(reinterpret_cast<const char*>(bytes.data()) + header.index_offset,
                               header.index_bytes);
  try {
    if (hash_values(index) == header.index_checksum) {
      read_index(index, bytes);
      return;
    }
  } catch (const Json::exception& error) {
    refuse(fmt::format("whose index is malformed: {}", in_quotes(error.what())));
  }
  refuse("whose index is damaged");
}

void WeightArchive::read_index(std::string_view index, std::span<const std::byte> bytes) {
  const Json root = Json::parse(index);
  model_ = root.at("model");
  if (const std::string found = root.at("packed_for"); found != packed_for()) {
    mismatch_ =
        fmt::format("it was packed for {}, and this is \"{}\"", in_quotes(found), packed_for());
  }
  for (const Json& entry : root.at("ops")) {
    SavedOp& op = ops_.emplace_back(SavedOp{entry.at("kind"), entry.at("name"), 0, {}, {}});
    op.source = entry.at("source").get_ref<const std::uint64_t&>();
    op.is_current = mismatch_.empty();
    for (const auto& [field, value] : entry.at("numbers").items()) {
      if (value.is_number_integer()) op.numbers[field] = value;
    }
    for (const auto& [name, place] : entry.at("arrays").items()) {
      const auto part = [&, &list = place](int i) {
        return list.at(i).get_ref<const std::uint64_t&>();
      };
      if (part(0) <= bytes.size() && part(1) <= bytes.size() - part(0))
        op.arrays[name] = {bytes.subspan(part(0), part(1)), part(2)};
    }
  }
  for (const SavedOp& op : ops_) by_source_.emplace(op.source, &op);
}

std::shared_ptr<const WeightArchive> WeightArchive::map(std::string_view argument,
                                                        const std::string& path) {
  const std::string label = '"' + path + '"';
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  struct stat status{};
  const bool is_open = descriptor >= 0 && ::fstat(descriptor, &status) == 0;
  const auto size = static_cast<std::size_t>(status.st_size);
  const bool has_bytes = is_open && S_ISREG(status.st_mode) && size > 0;
  void* data = has_bytes ? ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0) : nullptr;
  const int cause = errno;
  ::close(descriptor);
  if (!is_open || data == MAP_FAILED) {
    fail(argument, "is {}, which cannot be read: {}", label,
         std::generic_category().message(cause));
  }
  if (!S_ISREG(status.st_mode)) fail(argument, "is {}, expected a regular file", label);
  std::shared_ptr<void> mapping(data, [size](void* mapped) { ::munmap(mapped, size); });
  return std::make_shared<const WeightArchive>(
      argument, label, std::span(static_cast<const std::byte*>(data), size), std::move(mapping));
}

void WeightArchive::write(const std::string& path, std::string_view model,
                          std::span<const OpToSave> ops) {
  Json root{
      {"model", checked_text("model", model)}, {"cpu", cpu_name()}, {"packed_for", packed_for()}};
  // Writing into it, as cp would, pulls the weights from under every process that has it mapped.
  AtomicFile file(path, AtomicFile::Mode::kReadOnly);
  write_archive(std::move(root), ops, [&](std::size_t offset, const void* data, std::size_t bytes) {
    file.write(offset, data, bytes);
  });
  file.commit();
}

std::vector<std::byte> WeightArchive::portable_bytes(std::vector<OpToSave> ops) {
  for (OpToSave& op : ops) {
    std::erase_if(op.arrays,
                  [](const auto& each) { return each.first.starts_with(kPackedPrefix); });
    op.numbers.erase("first_layout");
    op.numbers.erase("first_size");
  }
  std::vector<std::byte> file;
  write_archive({{"model", ""}, {"cpu", ""}, {"packed_for", ""}}, ops,
                [&](std::size_t offset, const void* data, std::size_t bytes) {
                  file.resize(std::max(file.size(), offset + bytes));
                  std::copy_n(static_cast<const std::byte*>(data), bytes, file.data() + offset);
                });
  return file;
}

std::vector<std::shared_ptr<const SavedOp>> WeightArchive::with_source(std::uint64_t source) const {
  std::vector<std::shared_ptr<const SavedOp>> found;
  for (auto [each, end] = by_source_.equal_range(source); each != end; ++each)
    found.push_back(share(*each->second));
  return found;
}

}  // namespace qfuse::detail
