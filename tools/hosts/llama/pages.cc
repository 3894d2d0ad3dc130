#include "tools/hosts/llama/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <limits>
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

void* first_page_of(const void* address) {
  return const_cast<char*>(static_cast<const char*>(address)) - offset_in_page(address);
}

// With an old size of 0, Linux maps shared pages a second time, and refuses private ones.
void* map_again(void* page, std::size_t bytes) { return mremap(page, 0, bytes, MREMAP_MAYMOVE); }

}  // namespace

std::size_t Pages::page_bytes() { return sysconf(_SC_PAGESIZE); }

std::size_t Pages::room_for(std::size_t bytes) {
  return (bytes + 2 * page_bytes() - 1) / page_bytes() * page_bytes();
}

Pages::Pages(std::size_t bytes) : bytes_(room_for(bytes)), start_(map_zeros(nullptr, bytes_)) {}

Pages::~Pages() { munmap(start_, bytes_); }

void* empty_room(void* place, std::size_t bytes) {
  return map_zeros(first_page_of(place), Pages::room_for(bytes));
}

void* mirror_mapping(const void* source, std::size_t bytes, void* room) {
  const std::size_t offset = offset_in_page(source);
  const std::size_t length = offset + bytes;
  // A refusal may unmap a fixed target, so the copy is moved there only once it exists.
  void* copy = map_again(first_page_of(source), length);
  if (copy == MAP_FAILED) return nullptr;
  if (mremap(copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, room) == MAP_FAILED) {
    munmap(copy, length);
    throw std::bad_alloc();
  }
  // A fault maps up to 2 MiB around it, but never across a change of advice. So reading a small
  // tensor next to this one does not bring its pages back.
  if (length > 2 * Pages::page_bytes()) {
    madvise(static_cast<char*>(first_page_of(source)) + Pages::page_bytes(),
            (length / Pages::page_bytes() - 1) * Pages::page_bytes(), MADV_RANDOM);
  }
  release_if_shared(source, bytes);
  return static_cast<char*>(room) + offset;
}

void release_if_shared(const void* start, std::size_t bytes) {
  void* probe = map_again(first_page_of(start), 1);
  if (probe == MAP_FAILED) return;
  munmap(probe, 1);
  // Shared pages keep their contents.
  madvise(first_page_of(start), offset_in_page(start) + bytes, MADV_DONTNEED);
}

void release_mapping_around(const void* address) {
  const auto place = reinterpret_cast<std::uintptr_t>(address);
  std::ifstream mappings("/proc/self/maps");
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  for (char dash = 0; mappings >> std::hex >> start >> dash >> end;) {
    if (start <= place && place < end)
      return release_if_shared(static_cast<const char*>(address) - (place - start), end - start);
    mappings.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
}

}  // namespace qfuse::llama
