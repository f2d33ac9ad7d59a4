#include "runtime/Files.h"
#include "runtime/ImageCache.h"
#include "runtime/Package.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

using namespace attile;
namespace fs = std::filesystem;

namespace {

class FilesTest : public testing::Test {
protected:
  FilesTest() {
    std::string name = testing::TempDir() + "attile-XXXXXX";
    folder = mkdtemp(name.data());
  }
  ~FilesTest() override { fs::remove_all(folder); }

  static Expected<> write(const fs::path &path, std::string_view text) {
    return replaceFile(path, std::array{text});
  }

  /// Runs `work` as if the disk had room for only a few bytes of each file.
  template <typename Work>
  static void onAFullDisk(Work work, void (*whenFull)(int) = SIG_IGN) {
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    rlimit tight{8, usual.rlim_max};
    std::signal(SIGXFSZ, whenFull);
    setrlimit(RLIMIT_FSIZE, &tight);
    work();
    setrlimit(RLIMIT_FSIZE, &usual);
  }

  void ageFiles() const {
    for (const fs::directory_entry &file : fs::directory_iterator(folder))
      fs::last_write_time(file, file.last_write_time() - std::chrono::hours(2));
  }

  auto filesIn(const fs::path &path) const {
    return std::distance(fs::directory_iterator(path), {});
  }

  fs::path folder;
  KernelImage image{
      "k",
      "ptx \xC3\xA9\xFF",
      384,
      1024,
      true,
      true,
      true,
      {{2, {{1, MapDimension::Extent::Window, 1LL << 33, 64}}, false, true}},
      {{ErrorKind::Index, "{}", "i", {{"a.tile", 3, 5}}}}};
};

TEST_F(FilesTest, AFailedWriteLeavesTheOldFileAndNoOther) {
  ASSERT_TRUE(write(folder / "a", "old"));
  Expected<> result;
  onAFullDisk([&] { result = write(folder / "a", "more than eight bytes"); });
  EXPECT_THAT(result.error().message, testing::HasSubstr("cannot write"));
  EXPECT_EQ(readFile(folder / "a"), "old");
  EXPECT_EQ(filesIn(folder), 1);
}

TEST_F(FilesTest, ReplacingKeepsLinksAndPermissions) {
  ASSERT_TRUE(write(folder / "a", "old"));
  fs::permissions(folder / "a", fs::perms(0640));
  fs::create_symlink("a", folder / "link");
  ASSERT_TRUE(write(folder / "link", "new"));
  EXPECT_EQ(readFile(folder / "a"), "new");
  EXPECT_EQ(fs::status(folder / "a").permissions(), fs::perms(0640));
}

TEST_F(FilesTest, ReadingSaysWhyItCannot) {
  EXPECT_THAT(readFile(folder / "none").error().message,
              testing::EndsWith("none: No such file or directory"));
  EXPECT_THAT(readFile(folder).error().message,
              testing::EndsWith("Is a directory"));
}

TEST_F(FilesTest, AnEndlessFileIsReadInPart) {
  EXPECT_EQ(readFile("/dev/zero", 100), std::string(100, '\0'));
}

TEST_F(FilesTest, TheCacheKeepsEveryField) {
  ImageCache cache(folder / "deep" / "cache");
  EXPECT_FALSE(cache.find("key"));
  cache.insert("key", image);
  KernelImage found = cache.find("key").value();
  EXPECT_EQ(found.name, "k");
  EXPECT_EQ(found.ptx, image.ptx);
  EXPECT_EQ(found.threads, 384);
  EXPECT_EQ(found.sharedBytes, 1024);
  EXPECT_TRUE(found.persistent && found.drawsWork);
  EXPECT_THAT(found.maps.at(0),
              testing::FieldsAre(2, testing::SizeIs(1), false, true));
  EXPECT_THAT(
      found.maps[0].dimensions[0],
      testing::FieldsAre(1, MapDimension::Extent::Window, 1LL << 33, 64));
  EXPECT_THAT(found.sites.at(0),
              testing::FieldsAre(
                  ErrorKind::Index, "{}", "i",
                  testing::ElementsAre(testing::FieldsAre("a.tile", 3, 5))));
}

TEST_F(FilesTest, ADamagedEntryIsAMissAndIsReplaced) {
  ImageCache cache(folder);
  cache.insert("key", image);
  std::string entry = readFile(folder / "key.attile-image").value();
  for (std::size_t size = 0; size < entry.size(); ++size) {
    ASSERT_TRUE(write(folder / "key.attile-image", entry.substr(0, size)));
    EXPECT_FALSE(cache.find("key"));
    std::string flipped = entry;
    flipped[size] ^= 1;
    ASSERT_TRUE(write(folder / "key.attile-image", flipped));
    EXPECT_FALSE(cache.find("key"));
  }
  cache.insert("key", image);
  EXPECT_TRUE(cache.find("key"));
}

TEST_F(FilesTest, TheCacheIsPrivate) {
  ImageCache cache(folder / "cache");
  cache.insert("key", image);
  EXPECT_EQ(fs::status(folder / "cache").permissions(), fs::perms(0700));
  EXPECT_EQ(fs::status(folder / "cache/key.attile-image").permissions(),
            fs::perms(0600));
  fs::rename(folder / "cache/key.attile-image", folder / "moved");
  fs::create_symlink(folder / "moved", folder / "cache/key.attile-image");
  EXPECT_FALSE(cache.find("key"));
  cache.insert("key", image);
  ASSERT_TRUE(cache.find("key"));
  fs::permissions(folder / "cache/key.attile-image", fs::perms(0666));
  EXPECT_FALSE(cache.find("key"));
}

TEST_F(FilesTest, ACacheThatCannotBeWrittenStaysEmpty) {
  ImageCache cache(folder);
  onAFullDisk([&] { cache.insert("key", image); });
  EXPECT_EQ(filesIn(folder), 0);

  ASSERT_TRUE(write(folder / "file", ""));
  ImageCache blocked(folder / "file" / "cache");
  blocked.insert("key", image);
  EXPECT_FALSE(blocked.find("key"));
}

TEST_F(FilesTest, AWriterThatIsKilledLeavesNoEntryAndItsDraftIsSwept) {
  ImageCache cache(folder);
  EXPECT_EXIT(onAFullDisk([&] { cache.insert("key", image); },
                          [](int) { raise(SIGKILL); }),
              testing::KilledBySignal(SIGKILL), "");
  EXPECT_FALSE(cache.find("key"));
  // A young draft may have a living writer.
  cache.insert("key", image);
  EXPECT_TRUE(cache.find("key"));
  EXPECT_EQ(filesIn(folder), 2);
  ageFiles();
  cache.insert("key", image);
  EXPECT_EQ(filesIn(folder), 1);
}

TEST_F(FilesTest, AFullCacheDropsWhatWasUsedLongestAgoAndNoOtherFile) {
  image.ptx.assign(10'000, 'x');
  ASSERT_TRUE(write(folder / "the user's", std::string(100'000, 'x')));
  ImageCache cache(folder, 25'000);
  for (const char *key : {"first", "second"}) {
    cache.insert(key, image);
    ageFiles();
  }
  EXPECT_TRUE(cache.find("first"));
  cache.insert("third", image);
  EXPECT_TRUE(cache.find("first") && cache.find("third"));
  EXPECT_FALSE(cache.find("second"));
  EXPECT_EQ(filesIn(folder), 3);
}

TEST_F(FilesTest, WritersAtOnceLeaveOneWholeEntry) {
  image.ptx.assign(1 << 16, 'x');
  auto work = [&] {
    for (int i = 0; i < 20; ++i)
      ImageCache(folder).insert("key", image);
  };
  {
    std::jthread first(work), second(work);
  }
  EXPECT_EQ(ImageCache(folder).find("key").value().ptx, image.ptx);
  EXPECT_EQ(filesIn(folder), 1);
}

Package smallPackage(const KernelImage &image) {
  Plan plan{.constants = {1},
            .instructions = {{Plan::Opcode::Extent}},
            .allocations = {{.shape = {1}}}};
  plan.launches = {
      {.operands = {3, {.kind = Plan::Value::Kind::Input}}, .points = 1}};
  Package::Variant variant{
      .inputs = {{0}}, .plan = plan, .launches = {{{"sm_80", {0}, image}}}};
  return {"k", {"sm_80"}, {{}}, {variant}};
}

TEST_F(FilesTest, ADamagedLibraryIsRefused) {
  std::string whole = smallPackage(image).encode();
  ASSERT_TRUE(Package::decode(whole));
  EXPECT_FALSE(Package::decode(whole.substr(0, whole.size() - 1)));
  using Variant = Package::Variant;
  for (auto damage : std::initializer_list<void (*)(Variant &)>{
           [](Variant &v) { v.inputs[0].field = 1; },
           [](Variant &v) { v.fieldOfAllocation = {{0, 0}}; },
           [](Variant &v) { v.plan.instructions[0].b = MaxRank; },
           [](Variant &v) { v.plan.instructions[0].opcode = Plan::Opcode{99}; },
           [](Variant &v) { v.plan.allocations[0].shape[0] = 2; },
           [](Variant &v) { v.plan.launches[0].operands[0].index = 1; },
           [](Variant &v) { v.launches[0][0].image.maps[0].operand = 3; },
           [](Variant &v) { v.launches.clear(); }}) {
    Package package = smallPackage(image);
    damage(package.variants[0]);
    EXPECT_EQ(Package::decode(package.encode()).error().message,
              "this compiled library is damaged");
  }
}

TEST_F(FilesTest, ALibrarysCodeRunsOnlyWhereItFits) {
  Package::Code code{"sm_80", {}, image};
  EXPECT_TRUE(code.runsOn(120, 1024));
  EXPECT_FALSE(code.runsOn(120, 1023) || code.runsOn(75, 1024));
  code.image.ptx = "\177ELF";
  EXPECT_TRUE(code.runsOn(86, 1024));
  EXPECT_FALSE(code.runsOn(90, 1024));
  code = {"sm_90a", {}, image};
  EXPECT_TRUE(code.runsOn(90, 1024));
  EXPECT_FALSE(code.runsOn(100, 1024));
}

} // namespace
