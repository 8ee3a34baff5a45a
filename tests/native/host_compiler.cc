#include "tests/native/host_compiler.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

namespace convxla::testing {
namespace {

constexpr std::string_view kImageMark = "host library ";

// What the kernels' text lacks, as it has no includes.
constexpr char kBefore[] = R"(#include <math.h>
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
namespace convxla {
enum class DType {};
double LoadElement(const void*, DType, long);
void StoreElement(void*, DType, long, double);
}
)";
constexpr char kAfter[] = R"(
extern "C" void body(const Kernel::Arguments* arguments) { Kernel::Run(*arguments); }
extern "C" const unsigned long argument_bytes = sizeof(Kernel::Arguments);
)";

bool Succeeds(std::vector<std::string> command) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t child;
  int status;
  return !posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ) &&
         waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

std::string CompileForHost(const std::string& source) {
  Dl_info self;
  dladdr(kBefore, &self);
  const std::string text = kBefore + source + kAfter;
  const std::string path = std::filesystem::path(self.dli_fname)
                               .replace_filename(std::to_string(std::hash<std::string>()(text)));
  if (!std::filesystem::exists(path)) {
    const std::string draft = path + "-" + std::to_string(gettid()), file = draft + ".cc";
    std::ofstream(file) << text;
    if (!Succeeds({"c++", "-std=c++17", "-O1", "-w", "-ffp-contract=off", "-fno-strict-aliasing",
                   "-shared", "-fPIC", file, self.dli_fname, "-o", draft})) {
      return "";
    }
    std::filesystem::rename(draft, path);
    std::filesystem::remove(file);
  }
  return std::string(kImageMark) + path;
}

std::optional<HostKernel> LoadForHost(const void* image) {
  const char* const text = static_cast<const char*>(image);
  if (std::strncmp(text, kImageMark.data(), kImageMark.size())) return std::nullopt;
  void* const library = dlopen(text + kImageMark.size(), RTLD_NOW);
  if (!library) Fail(ErrorCode::kInternal, dlerror());
  return HostKernel{reinterpret_cast<KernelBody>(dlsym(library, "body")),
                    *static_cast<const size_t*>(dlsym(library, "argument_bytes"))};
}

}  // namespace convxla::testing
