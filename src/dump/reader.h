#pragma once

#include "dump/section_index.h"

namespace cuwarden::dump {

// Opens only the sections that the state depends on, which are those that trim_dump() keeps.
State read_state(SectionIndex& sections);

}  // namespace cuwarden::dump
