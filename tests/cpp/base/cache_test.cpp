#include "base/cache.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "base/hash.h"
#include "temporary_folder.h"

namespace fusible {
namespace {

namespace fs = std::filesystem;

class CacheTest : public testing::Test {
 protected:
  CacheTest() { setenv("FUSIBLE_CACHE_DIR", folder_.c_str(), 1); }
  ~CacheTest() override { unsetenv("FUSIBLE_CACHE_DIR"); }

  TemporaryFolder root_;
  fs::path folder_ = root_.path() / "nested/cache";
};

TEST(Hash, IsXxh3Of128Bits) { EXPECT_EQ(hash_of(""), "99aa06d3014798d86001c324468d497f"); }

TEST_F(CacheTest, KeepsAnyBytesInAPrivateFolder) {
  const std::string value("a\0\xff", 3);
  Cache().store("key", value);
  Cache().store("empty", "");
  EXPECT_EQ(Cache().find("key"), value);
  EXPECT_EQ(Cache().find("empty"), "");
  EXPECT_EQ(Cache().find("other"), std::nullopt);
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(folder_ / hash_of("key")).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(CacheTest, PrefersCarriedEntriesAndCountsTheirMisses) {
  Cache().store("a", "from the folder");
  Cache().store("b", "from the folder");
  Cache cache({{hash_of("a"), "carried"}});
  EXPECT_EQ(cache.find("a"), "carried");
  EXPECT_EQ(cache.carried_misses(), 0);
  EXPECT_EQ(cache.find("b"), "from the folder");
  EXPECT_EQ(cache.carried_misses(), 1);
  EXPECT_EQ(cache.entries().size(), 2);
}

TEST_F(CacheTest, MissesOnADamagedEntry) {
  for (const char* key : {"longer", "shorter", "moved"}) Cache().store(key, "value");
  std::ofstream(folder_ / hash_of("longer"), std::ios::app) << "x";
  fs::resize_file(folder_ / hash_of("shorter"), 5);
  fs::rename(folder_ / hash_of("moved"), folder_ / hash_of("renamed"));
  for (const char* key : {"longer", "shorter", "renamed"}) EXPECT_EQ(Cache().find(key), std::nullopt) << key;
}

TEST_F(CacheTest, IgnoresAFolderThatOthersCanWrite) {
  Cache().store("old", "value");
  for (const fs::perms others : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(folder_, fs::perms::owner_all | others);
    Cache().store("new", "value");
    EXPECT_EQ(Cache().find("old"), std::nullopt);
    EXPECT_FALSE(fs::exists(folder_ / hash_of("new")));
  }
}

TEST_F(CacheTest, WorksFromMemoryWhereTheFolderCannotBeMade) {
  std::ofstream(root_.path() / "nested") << "a file";
  Cache cache;
  cache.store("key", "value");
  EXPECT_EQ(cache.find("key"), "value");
  EXPECT_EQ(Cache().find("key"), std::nullopt);
}

}  // namespace
}  // namespace fusible
