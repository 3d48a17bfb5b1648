// Calls into the driver's libraries, which are loaded at run time. For helper processes only: any call may block.
#pragma once

#include <dlfcn.h>

namespace cuwarden::gpu {

// Returns `missing_status` if `library` is null or lacks the function `name`, as an older driver may.
template <class Function, class Status, class... Arguments>
Status call_library(void* library, const char* name, Status missing_status, Arguments... arguments) {
  auto* function = library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  return function != nullptr ? function(arguments...) : missing_status;
}

}  // namespace cuwarden::gpu

// The vendor's headers map each name to its current version by a macro, which has to expand before it is quoted.
#define CUWARDEN_QUOTE(name) #name
#define CUWARDEN_CALL(library, missing, function, ...)                                 \
  ::cuwarden::gpu::call_library<decltype(function)>(library, CUWARDEN_QUOTE(function), \
                                                    missing __VA_OPT__(, ) __VA_ARGS__)
