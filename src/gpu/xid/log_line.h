// Parses one driver line of a kernel log. The header of an Xid is parsed strictly, and the remainder leniently, because
// firmware writes most of it.
#pragma once

#include <optional>
#include <string_view>

#include "gpu/scanner.h"
#include "gpu/xid/xid_table.h"

namespace cuwarden::gpu {

struct Timestamp {
  std::optional<double> uptime;
  std::optional<double> time_of_day;
  std::string_view text;
};

// `prefix` is the text before "NVRM:" on the line.
Timestamp parse_timestamp(std::string_view prefix);

// An Xid, or a fatal state without one. The views point into the log.
struct XidLogEntry {
  std::optional<int> code;
  std::optional<PciAddress> pci;
  XidInfo info;
  bool lost = false;
  bool initialization_failed = false;
  bool in_mig_instance = false;
  std::optional<int> pid;
  std::string_view process;
  std::string_view message;  // including any wrapped continuation lines
};

// Failures that the driver reports without an Xid.
enum class FatalState { off_the_bus, initialization_failed, firmware_still_running, firmware_unresponsive, uvm_failed };

std::optional<FatalState> find_fatal_state(std::string_view line);

// `body` is the text after "NVRM:".
std::optional<XidLogEntry> parse_xid(std::string_view body);
std::optional<XidLogEntry> parse_fatal_state(std::string_view body);

// Fields of an Xid 31 or Xid 13 message.
std::optional<uint64_t> parse_fault_address(std::string_view message);
std::optional<bool> parse_fault_is_write(std::string_view message);
std::string_view parse_fault_unit(std::string_view message);

}  // namespace cuwarden::gpu
