#include "tools/profile/read/byte_source.h"

#include <fmt/format.h>
#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "tools/profile/read/event.h"

namespace qfuse::profile {
namespace {

using namespace std::string_view_literals;

struct Archive {
  std::string_view magic;
  std::string_view name;
  std::string_view unpacker;
};

constexpr std::array<Archive, 7> kArchives{{
    {"\x1f\x8b"sv, "gzip", "gzip -dc"},
    {"\x28\xb5\x2f\xfd"sv, "zstd", "zstd -dc"},
    {"\xfd\x37zXZ"sv, "xz", "xz -dc"},
    {"BZh"sv, "bzip2", "bzip2 -dc"},
    {"\x04\x22\x4d\x18"sv, "lz4", "lz4 -dc"},
    {"PK\x03\x04"sv, "zip", "unzip -p"},
    {"7z\xbc\xaf"sv, "7-Zip", "7z x -so"},
}};

struct Encoding {
  std::string_view mark;
  const char* name;
  std::size_t unit_bytes;
};

// UTF-32LE comes first, since its mark starts with that of UTF-16LE.
constexpr std::array<Encoding, 4> kWideEncodings{{
    {"\xff\xfe\0\0"sv, "UTF-32LE", 4},
    {"\0\0\xfe\xff"sv, "UTF-32BE", 4},
    {"\xff\xfe"sv, "UTF-16LE", 2},
    {"\xfe\xff"sv, "UTF-16BE", 2},
}};

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr std::size_t kHeadBytes = 8;
constexpr std::size_t kBlockBytes = std::size_t{64} << 10;

/// Reads up to `count` bytes onto the end of `text`. False at the end of the input.
bool append(const ByteSource& source, std::string& text, std::size_t count) {
  const std::size_t size = text.size();
  text.resize(size + count);
  text.resize(size + source({text.data() + size, count}));
  return text.size() > size;
}

class Transcoder {
 public:
  Transcoder(const Encoding& encoding, std::string head, ByteSource rest)
      : converter_(iconv_open("UTF-8", encoding.name)),
        unit_bytes_(encoding.unit_bytes),
        pending_(std::move(head)),
        rest_(std::move(rest)) {
    if (reinterpret_cast<std::intptr_t>(converter_) == -1) {
      throw InputError(
          fmt::format("this system's iconv cannot read {}; save the file as UTF-8", encoding.name));
    }
  }
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;
  ~Transcoder() { iconv_close(converter_); }

  std::size_t read(std::span<char> buffer) {
    char* out = buffer.data();
    std::size_t out_left = buffer.size();
    do {
      char* in = pending_.data();
      std::size_t in_left = pending_.size();
      // An invalid character is dropped: it is no part of an event.
      while (iconv(converter_, &in, &in_left, &out, &out_left) == static_cast<std::size_t>(-1) &&
             errno == EILSEQ && in_left >= unit_bytes_) {
        in += unit_bytes_;
        in_left -= unit_bytes_;
      }
      pending_.erase(0, pending_.size() - in_left);
    } while (out == buffer.data() && append(rest_, pending_, kBlockBytes));
    return buffer.size() - out_left;
  }

 private:
  iconv_t converter_;
  std::size_t unit_bytes_;
  std::string pending_;
  ByteSource rest_;
};

}  // namespace

ByteSource from_memory(std::string_view bytes) {
  return [bytes](std::span<char> buffer) mutable {
    const std::size_t count = bytes.copy(buffer.data(), buffer.size());
    bytes.remove_prefix(count);
    return count;
  };
}

ByteSource as_utf8(ByteSource raw) {
  std::string head;
  while (head.size() < kHeadBytes && append(raw, head, kHeadBytes - head.size())) {
  }
  for (const Archive& archive : kArchives) {
    if (head.starts_with(archive.magic)) {
      throw InputError(
          fmt::format("the file is compressed ({}). Unpack it: {} FILE | qfuse profile -",
                      archive.name, archive.unpacker));
    }
  }
  for (const Encoding& encoding : kWideEncodings) {
    if (head.starts_with(encoding.mark)) {
      const auto transcoder =
          std::make_shared<Transcoder>(encoding, head.substr(encoding.mark.size()), std::move(raw));
      return [transcoder](std::span<char> buffer) { return transcoder->read(buffer); };
    }
  }
  if (head.starts_with(kUtf8Mark)) head.erase(0, kUtf8Mark.size());
  return [head, rest = std::move(raw)](std::span<char> buffer) mutable {
    if (head.empty()) return rest(buffer);
    const std::size_t count = head.copy(buffer.data(), buffer.size());
    head.erase(0, count);
    return count;
  };
}

}  // namespace qfuse::profile
