#include "runtime/Files.h"

#include "runtime/Format.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

namespace attile {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

static std::unexpected<Failure> cannot(const char *verb,
                                       const std::filesystem::path &path) {
  const char *reason = std::strerror(errno);
  return fail(ErrorKind::File,
              text::format("cannot {} {}: {}", verb, path.string(), reason));
}

static File openToRead(const std::filesystem::path &path, int flags,
                       struct stat &status) {
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | flags);
  File file(descriptor < 0 ? nullptr : fdopen(descriptor, "rb"), std::fclose);
  if (file && fstat(descriptor, &status) != 0)
    file.reset();
  return file;
}

static std::optional<std::string>
readAll(const File &file, std::size_t expected, std::size_t most) {
  // A pipe has no size, so read until a request is cut short.
  std::string contents;
  std::size_t size = 0;
  for (std::size_t room = expected + 1; size == contents.size() && size < most;
       room *= 2) {
    contents.resize(std::min(room, most));
    size += std::fread(contents.data() + size, 1, contents.size() - size,
                       file.get());
  }
  if (std::ferror(file.get()))
    return std::nullopt;
  contents.resize(size);
  return contents;
}

Expected<std::string> readFile(const std::filesystem::path &path,
                               std::size_t most) {
  struct stat status{};
  File file = openToRead(path, 0, status);
  if (auto contents = file ? readAll(file, status.st_size, most) : std::nullopt)
    return std::move(*contents);
  return cannot("read", path);
}

std::optional<std::string> readOwnFile(const std::filesystem::path &path) {
  // The open file is judged, since its name may come to mean another.
  struct stat status{};
  File file = openToRead(path, O_NOFOLLOW | O_NONBLOCK, status);
  if (!file || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)))
    return std::nullopt;
  return readAll(file, status.st_size, SIZE_MAX);
}

/// Writes `parts` to `descriptor`, and closes it.
static bool writeAll(int descriptor, std::span<const std::string_view> parts) {
  File file(fdopen(descriptor, "wb"), std::fclose);
  if (!file)
    return false;
  for (std::string_view part : parts)
    if (!part.empty() &&
        std::fwrite(part.data(), 1, part.size(), file.get()) != part.size())
      return false;
  return std::fclose(file.release()) == 0;
}

Expected<> replaceFile(const std::filesystem::path &path,
                       std::span<const std::string_view> parts, unsigned mode) {
  struct stat old{};
  bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor < 0 || !writeAll(descriptor, parts))
      return cannot("write", path);
    return {};
  }

  // Replace what a link points to, and not the link.
  std::error_code error;
  std::filesystem::path target = std::filesystem::weakly_canonical(path, error);
  if (error)
    target = path;
  std::filesystem::path draft =
      target.parent_path() / text::format("{}{}-{:08x}", DraftPrefix, getpid(),
                                          std::random_device()());
  int descriptor =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0)
    return cannot("write", path);
  if (exists)
    fchmod(descriptor, old.st_mode & mode);
  if (writeAll(descriptor, parts) &&
      std::rename(draft.c_str(), target.c_str()) == 0)
    return {};
  std::unexpected<Failure> failure = cannot("write", path);
  unlink(draft.c_str());
  return failure;
}

} // namespace attile
