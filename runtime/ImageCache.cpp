// An entry is one line, which holds the format's version, the key and a
// checksum, and then the image in CBOR.

#include "runtime/ImageCache.h"

#include "runtime/Files.h"
#include "runtime/Format.h"
#include "runtime/ImageJson.h"

#include <zlib.h>

#include <algorithm>
#include <cstdlib>

namespace fs = std::filesystem;

namespace attile {

/// The user may name a folder that holds other files too.
constexpr std::string_view Extension = ".attile-image";

static std::string headerOf(std::string_view key, std::string_view body) {
  return text::format(
      "attile-image 1 {} {:08x}\n", key,
      crc32_z(0, reinterpret_cast<const Bytef *>(body.data()), body.size()));
}

fs::path ImageCache::defaultFolder() {
  if (const char *chosen = std::getenv("ATTILE_CACHE_DIR"))
    return chosen;
  if (const char *caches = std::getenv("XDG_CACHE_HOME"); caches && *caches)
    return fs::path(caches) / "attile";
  if (const char *home = std::getenv("HOME"); home && *home)
    return fs::path(home) / ".cache" / "attile";
  return {};
}

fs::path ImageCache::pathOf(std::string_view key) const {
  return folder / std::string(key).append(Extension);
}

void ImageCache::prune() const {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  auto abandoned = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end;
       file.increment(error)) {
    // Another process may have just removed it.
    std::uintmax_t bytes = file->file_size(error);
    if (error)
      continue;
    fs::file_time_type used = file->last_write_time(error);
    std::string name = file->path().filename();
    if (name.ends_with(Extension))
      entries.emplace_back(used, bytes, file->path());
    else if (name.starts_with(DraftPrefix) && used < abandoned)
      fs::remove(file->path(), error);
  }
  std::ranges::sort(entries, std::greater());
  std::uintmax_t total = 0;
  for (const auto &[used, bytes, path] : entries)
    if (total += bytes; total > capacity)
      fs::remove(path, error);
}

std::optional<KernelImage> ImageCache::find(std::string_view key) const {
  fs::path path = pathOf(key);
  std::optional<std::string> entry =
      folder.empty() ? std::nullopt : readOwnFile(path);
  if (!entry)
    return std::nullopt;
  std::string_view text = *entry;
  std::size_t split = text.find('\n') + 1;
  std::string_view body = text.substr(split);
  if (text.substr(0, split) != headerOf(key, body))
    return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return nlohmann::json::from_cbor(body).get<KernelImage>();
}

void ImageCache::insert(std::string_view key, const KernelImage &image) const {
  if (folder.empty())
    return;
  std::error_code error;
  if (fs::create_directories(folder, error))
    fs::permissions(folder, fs::perms::owner_all, error);
  // Whatever is there was a miss. It may be a link, which must not be followed.
  fs::remove(pathOf(key), error);
  std::string body;
  nlohmann::json::to_cbor(nlohmann::json(image), body);
  std::string header = headerOf(key, body);
  (void)replaceFile(pathOf(key), std::array<std::string_view, 2>{header, body},
                    0600);
  prune();
}

} // namespace attile
