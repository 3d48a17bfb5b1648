#include "selftest/images.h"

extern "C" const char selftest_fatbin_75[], selftest_ptx_75[], selftest_fatbin_80[], selftest_ptx_80[],
    selftest_fatbin_89[], selftest_ptx_89[], selftest_fatbin_90a[], selftest_ptx_90a[];

namespace cuwarden::selftest {

std::string Image::get_portable_ptx() const {
  std::string text = ptx;
  const size_t version = text.find(' ', text.find("\n.version")) + 1;
  return text.replace(version, text.find('\n', version) - version, oldest_ptx_version);
}

std::vector<Image> list_images(int capability) {
  std::vector<Image> images;
  if (capability == 90) images.push_back({selftest_fatbin_90a, selftest_ptx_90a, "8.0"});
  if (capability >= 89) images.push_back({selftest_fatbin_89, selftest_ptx_89, "8.4"});
  if (capability >= 80) images.push_back({selftest_fatbin_80, selftest_ptx_80, "7.0"});
  if (capability >= 75) images.push_back({selftest_fatbin_75, selftest_ptx_75, "7.0"});
  return images;
}

}  // namespace cuwarden::selftest
