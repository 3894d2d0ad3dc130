#include "tools/hosts/llama/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <new>

namespace qfuse::llama {
namespace {

void* map_zeros(void* place, std::size_t bytes) {
  const int flags =
      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place == nullptr ? 0 : MAP_FIXED);
  void* start = mmap(place, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return start;
}

std::size_t offset_in_page(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % Pages::page_bytes();
}

}  // namespace

std::size_t Pages::page_bytes() { return sysconf(_SC_PAGESIZE); }

std::size_t Pages::room_for(std::size_t bytes) {
  return (bytes + 2 * page_bytes() - 1) / page_bytes() * page_bytes();
}

Pages::Pages(std::size_t bytes) : bytes_(room_for(bytes)), start_(map_zeros(nullptr, bytes_)) {}

Pages::~Pages() { munmap(start_, bytes_); }

void* empty_room(void* place, std::size_t bytes) {
  return map_zeros(static_cast<char*>(place) - offset_in_page(place), Pages::room_for(bytes));
}

void* mirror_mapping(const void* source, std::size_t bytes, void* room) {
  const std::size_t offset = offset_in_page(source);
  const std::size_t length = offset + bytes;
  void* first_page = const_cast<char*>(static_cast<const char*>(source)) - offset;
  // With an old size of 0, Linux maps shared pages a second time, and refuses private ones. A
  // refusal may unmap a fixed target, so the copy is moved there only once it exists.
  void* copy = mremap(first_page, 0, length, MREMAP_MAYMOVE);
  if (copy == MAP_FAILED) return nullptr;
  if (mremap(copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, room) == MAP_FAILED) {
    munmap(copy, length);
    throw std::bad_alloc();
  }
  // Shared pages keep their contents.
  madvise(first_page, length, MADV_DONTNEED);
  return static_cast<char*>(room) + offset;
}

}  // namespace qfuse::llama
