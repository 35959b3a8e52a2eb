#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "refusal.h"
#include "temporary_folder.h"

namespace fusible {
namespace {

namespace fs = std::filesystem;

class ReplaceFile : public testing::Test {
 protected:
  static void write(const fs::path& path, std::string_view text) { replace_file(path, std::array{text}); }

  TemporaryFolder folder_;
  fs::path path_ = folder_.path() / "file";
};

TEST_F(ReplaceFile, KeepsALinkAndThePermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  const fs::path link = folder_.path() / "link";
  write(path_, "old");
  fs::permissions(path_, kPrivate);
  fs::create_symlink("file", link);
  write(link, "new");
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(map_file(path_).bytes, "new");
  EXPECT_EQ(fs::status(path_).permissions(), kPrivate);
}

TEST_F(ReplaceFile, WritesIntoAPipe) {
  ASSERT_EQ(mkfifo(path_.c_str(), S_IRUSR | S_IWUSR), 0);
  const int reader = open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  write(path_, "new");
  std::string got(3, ' ');
  EXPECT_EQ(read(reader, got.data(), got.size()), 3);
  close(reader);
  EXPECT_EQ(got, "new");
  EXPECT_TRUE(fs::is_fifo(path_));
}

TEST_F(ReplaceFile, RefusesAFolder) { EXPECT_REFUSAL(write(folder_.path(), "new"), "Is a directory"); }

}  // namespace
}  // namespace fusible
