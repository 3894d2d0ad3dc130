#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

namespace qfuse::profile {

/// Fills the start of a buffer and returns how many bytes it wrote. 0 is the end of the input.
using ByteSource = std::function<std::size_t(std::span<char>)>;

/// `bytes` must outlive the source.
ByteSource from_memory(std::string_view bytes);

/// The text in `raw` as UTF-8, without its byte order mark. Throws InputError if `raw` is
/// compressed. The result wants buffers of at least 4 bytes.
ByteSource as_utf8(ByteSource raw);

}  // namespace qfuse::profile
