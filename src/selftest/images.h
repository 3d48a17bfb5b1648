// The embedded kernel images.
#pragma once

#include <string>
#include <vector>

namespace cuwarden::selftest {

struct Image {
  const char* machine_code;  // a fatbin; a driver older than the compiler rejects it
  const char* ptx;
  const char* oldest_ptx_version;  // the oldest that has every instruction used

  // Returns `ptx` with `oldest_ptx_version` instead of nvcc's own version, which an older driver would reject.
  std::string get_portable_ptx() const;
};

// Lists the images that run on `capability` (90 for sm_90), those with the most tests first.
std::vector<Image> list_images(int capability);

}  // namespace cuwarden::selftest
