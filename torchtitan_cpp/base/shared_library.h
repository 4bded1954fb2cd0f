// A library that few jobs need. Linking it would cost every rank time and memory, and the offline
// bundle its size.
#pragma once

#include <dlfcn.h>

#include <string>
#include <utility>

#include "torchtitan_cpp/base/error.h"

namespace titan {

// Stays loaded.
class SharedLibrary {
 public:
  // `purpose` begins a message: "downloading".
  SharedLibrary(std::string name, const char* purpose)
      : name_(std::move(name)), purpose_(purpose), handle_(dlopen(name_.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) refuse("{} needs {}, which cannot be loaded: {}", purpose_, name_, dlerror());
  }

  template <typename Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    if (address == nullptr) refuse("{} needs a newer {}: this one lacks {}", purpose_, name_, symbol);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string name_;
  const char* purpose_;
  void* handle_;
};

// The library's function, with the type that its header declares.
#define TITAN_FIND_FUNCTION(library, function) (library).find<decltype(function)>(#function)

}  // namespace titan
