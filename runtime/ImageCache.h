// Keeps compiled kernels on disk between processes.

#ifndef ATTILE_RUNTIME_IMAGECACHE_H
#define ATTILE_RUNTIME_IMAGECACHE_H

#include "runtime/KernelImage.h"

#include <filesystem>
#include <string_view>

namespace attile {

/// The cache is disposable, so it never fails: an entry that is damaged, or
/// that another user could have written, is a miss, and one that cannot be
/// written is dropped. Any number of processes may share it.
class ImageCache {
public:
  /// With an empty `folder`, nothing is kept.
  explicit ImageCache(std::filesystem::path folder = defaultFolder(),
                      std::uintmax_t capacity = 512 << 20)
      : folder(std::move(folder)), capacity(capacity) {}

  /// $ATTILE_CACHE_DIR, or else `attile` among the user's caches.
  static std::filesystem::path defaultFolder();

  /// `key` is a digest, fit for a file's name, of all that the image depends
  /// on.
  std::optional<KernelImage> find(std::string_view key) const;
  void insert(std::string_view key, const KernelImage &image) const;

private:
  std::filesystem::path pathOf(std::string_view key) const;
  /// Removes the entries that were used longest ago, down to `capacity` bytes,
  /// and the drafts of processes that were killed.
  void prune() const;

  std::filesystem::path folder;
  std::uintmax_t capacity;
};

} // namespace attile

#endif // ATTILE_RUNTIME_IMAGECACHE_H
