// NumPy's .npz format: a ZIP archive of .npy files.

#include "tools/attile/TensorFiles.h"

#include <zip.h>

#include <deque>
#include <utility>

namespace attile::cli {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t *)>;
using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t *)>;

static Source bufferOf(std::string_view bytes) {
  Source source(
      zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr),
      zip_source_free);
  if (!source)
    throw std::bad_alloc();
  return source;
}

static Archive open(const Source &source, int flags, const std::string &path) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr),
                  zip_discard);
  if (!archive)
    refuse(path, "this is not a whole .npz file; is it truncated?");
  zip_source_keep(source.get());
  return archive;
}

static std::string extract(zip_t *archive, const std::string &member,
                           const std::string &label) {
  std::unique_ptr<zip_file_t, int (*)(zip_file_t *)> file(
      zip_fopen(archive, member.c_str(), 0), zip_fclose);
  if (!file)
    refuse(label, zip_strerror(archive));
  // Reading to the end checks the checksum, and trusts no declared size.
  std::string bytes, block(1 << 20, '\0');
  while (zip_int64_t count =
             zip_fread(file.get(), block.data(), block.size())) {
    if (count < 0)
      refuse(label, zip_file_strerror(file.get()));
    bytes.append(block, 0, count);
  }
  return bytes;
}

TensorFile openNpz(std::string bytes, const std::string &path) {
  auto kept = std::make_shared<std::string>(std::move(bytes));
  std::shared_ptr<zip_t> archive = open(bufferOf(*kept), ZIP_RDONLY, path);
  TensorFile file;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i)
    if (const char *name = zip_get_name(archive.get(), i, 0);
        name && std::string_view(name).ends_with(".npy"))
      file.names.emplace_back(name, std::string_view(name).size() - 4);
  file.read = [kept, archive, path](const std::string &name) {
    std::string label = path + ":" + name;
    return readNpy(extract(archive.get(), name + ".npy", label), label);
  };
  return file;
}

void writeNpz(const std::string &path, const NamedTensors &tensors) {
  if (tensors.empty())
    refuse(path, "the kernel has no tensor to write");
  std::deque<std::string> members;
  Source whole = bufferOf({});
  Archive archive = open(whole, ZIP_TRUNCATE, path);
  for (const auto &[name, tensor] : tensors) {
    Source member = bufferOf(members.emplace_back(formatNpy(tensor)));
    zip_int64_t index = zip_file_add(archive.get(), (name + ".npy").c_str(),
                                     member.get(), ZIP_FL_ENC_UTF_8);
    if (index < 0)
      refuse(path, zip_strerror(archive.get()));
    zip_source_keep(member.get());
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  // Closing frees the archive, unless it fails.
  if (zip_t *closing = archive.release(); zip_close(closing) != 0) {
    archive.reset(closing);
    refuse(path, zip_strerror(closing));
  }

  zip_stat_t status;
  if (zip_source_stat(whole.get(), &status) != 0 ||
      zip_source_open(whole.get()) != 0)
    refuse(path, zip_error_strerror(zip_source_error(whole.get())));
  members.clear();
  std::string bytes(status.size, '\0');
  if (std::cmp_not_equal(
          zip_source_read(whole.get(), bytes.data(), bytes.size()),
          bytes.size()))
    refuse(path, zip_error_strerror(zip_source_error(whole.get())));
  writeFile(path, {bytes});
}

} // namespace attile::cli
