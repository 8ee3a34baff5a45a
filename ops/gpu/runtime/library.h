// A vendor's library, opened at run time.
#ifndef OPS_GPU_RUNTIME_LIBRARY_H_
#define OPS_GPU_RUNTIME_LIBRARY_H_

#include <string>
#include <type_traits>

namespace convxla::gpu {

// Folders are searched in the order of these calls, before the loader's own path.
void AddLibraryFolder(const std::string& folder);

// The handle, or null. A copy that the process already has comes first, so there are never two.
void* OpenLibrary(const std::string& file);

// A subclass lists its functions with CONVXLA_FUNCTION. Making one throws, with the advice, if the
// file or a function is missing.
class Library {
 public:
  Library(const std::string& file, const std::string& advice);

 protected:
  void* Symbol(const char* name) const;

 private:
  std::string file_, advice_;
  void* handle_;
};

// The headers rename some functions to their later versions with macros, so the name is expanded
// first.
#define CONVXLA_QUOTE(name) #name
#define CONVXLA_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(Symbol(CONVXLA_QUOTE(name)))
// For a name that the header overloads.
#define CONVXLA_OVERLOAD(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = reinterpret_cast<decltype(name)>(Symbol(#name))

[[noreturn]] void FailCall(bool out_of_memory, const char* what, const std::string& message);

}  // namespace convxla::gpu

#endif  // OPS_GPU_RUNTIME_LIBRARY_H_
