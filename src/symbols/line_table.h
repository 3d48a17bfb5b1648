// Parses a cubin's .debug_line. NVIDIA marks an inlined row with the number of its caller's row within the same
// sequence. libdw counts those numbers from the start of the whole sorted table, which gives wrong callers in any cubin
// with two or more functions, so it cannot be used.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "symbols/frame.h"

namespace cuwarden::symbols {

class LineTable {
 public:
  // Keeps the sequences of loaded code: those that start at 0 belong to functions that were never loaded.
  // `strings` is .debug_str, and must outlive this object.
  LineTable(std::string_view section, std::string_view strings);

  // Empty if no row covers the address. The outermost frame has no function name.
  std::vector<Frame> resolve_frames(uint64_t address) const;

 private:
  struct Row {
    uint64_t address = 0;
    uint64_t file = 1;
    uint32_t line = 1;
    uint64_t caller = 0;    // a row's number, from 1; 0 if this one is not inlined
    uint64_t function = 0;  // an offset in `strings_`
  };
  struct Sequence {
    size_t unit = 0;
    uint64_t end = 0;
    std::vector<Row> rows;
  };
  struct File {
    std::string_view directory, name;
  };
  class Reader;

  void parse_unit(Reader unit);

  std::string_view strings_;
  std::vector<std::vector<File>> files_;  // for each unit
  std::vector<Sequence> sequences_;
};

}  // namespace cuwarden::symbols
