#include "api/BuildId.h"

#include <link.h>

#include <span>

/// The linker defines this at the start of each file that it makes.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;

namespace attile {

std::string_view buildId() {
  const auto *base = reinterpret_cast<const char *>(&__ehdr_start);
  std::span segments(
      reinterpret_cast<const ElfW(Phdr) *>(base + __ehdr_start.e_phoff),
      __ehdr_start.e_phnum);
  for (const ElfW(Phdr) &segment : segments) {
    if (segment.p_type != PT_NOTE)
      continue;
    auto padded = [&](std::size_t size) {
      return (size + segment.p_align - 1) / segment.p_align * segment.p_align;
    };
    for (std::size_t at = 0; at < segment.p_memsz;) {
      const char *start = base + segment.p_vaddr + at;
      const auto *note = reinterpret_cast<const ElfW(Nhdr) *>(start);
      std::size_t contents = padded(sizeof(*note) + note->n_namesz);
      if (note->n_type == NT_GNU_BUILD_ID)
        return {start + contents, note->n_descsz};
      at += contents + padded(note->n_descsz);
    }
  }
  return {};
}

} // namespace attile
