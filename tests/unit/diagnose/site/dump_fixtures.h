// The core dumps in tests/fixtures/dumps.
#pragma once

#include "base/files.h"
#include "dump/dump.h"

namespace cuwarden::diagnose {

inline dump::State read_dump_state(const std::string& name) {
  return dump::read_dump(MappedFile("dumps/" + name + ".core").get_bytes());
}

}  // namespace cuwarden::diagnose
