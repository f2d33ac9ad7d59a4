// An entry is one line, which holds the format's version, the key and a
// checksum, and then the image in CBOR.

#include "runtime/ImageCache.h"

#include "runtime/Files.h"
#include "runtime/ImageJson.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdlib>

namespace attile {

static std::string headerOf(std::string_view key, std::string_view body) {
  return fmt::format(
      "attile-image 1 {} {:08x}\n", key,
      crc32_z(0, reinterpret_cast<const Bytef *>(body.data()), body.size()));
}

std::filesystem::path ImageCache::defaultFolder() {
  if (const char *chosen = std::getenv("ATTILE_CACHE_DIR"))
    return chosen;
  if (const char *caches = std::getenv("XDG_CACHE_HOME"); caches && *caches)
    return std::filesystem::path(caches) / "attile";
  if (const char *home = std::getenv("HOME"); home && *home)
    return std::filesystem::path(home) / ".cache" / "attile";
  return {};
}

std::optional<KernelImage> ImageCache::find(std::string_view key) const {
  std::filesystem::path path = folder / key;
  struct stat status{};
  if (folder.empty() || lstat(path.c_str(), &status) != 0 ||
      !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return std::nullopt;
  Expected<std::string> entry = readFile(path);
  if (!entry)
    return std::nullopt;
  std::string_view text = *entry;
  std::size_t split = text.find('\n') + 1;
  std::string_view body = text.substr(split);
  if (text.substr(0, split) != headerOf(key, body))
    return std::nullopt;
  return nlohmann::json::from_cbor(body).get<KernelImage>();
}

void ImageCache::insert(std::string_view key, const KernelImage &image) const {
  if (folder.empty())
    return;
  std::error_code error;
  if (std::filesystem::create_directories(folder, error))
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all,
                                 error);
  // Whatever is there was a miss. It may be a link, which must not be followed.
  std::filesystem::remove(folder / key, error);
  std::string body;
  nlohmann::json::to_cbor(nlohmann::json(image), body);
  std::string header = headerOf(key, body);
  (void)replaceFile(folder / key, std::array<std::string_view, 2>{header, body},
                    0600);
}

} // namespace attile
