// Reads and trims the CUDA driver's core dumps. Pass a MappedFile's bytes: only the required pages are accessed.
#pragma once

#include <string>

#include "code/container/elf.h"
#include "dump/state.h"

namespace cuwarden::dump {

using format::is_dump;

// For a corrupted dump, returns the readable part and sets State::corruption_message. If nothing is readable, throws
// std::runtime_error with the cause; the caller adds the file name.
State read_dump(Bytes bytes);

// Returns a small dump that reads back to the same state: every thread's position, the faulting warps' registers, the
// parameters and the running code. It has no memory contents. Throws like read_dump().
std::string trim_dump(Bytes bytes);

}  // namespace cuwarden::dump
