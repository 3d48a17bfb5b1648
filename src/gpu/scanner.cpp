#include "gpu/scanner.h"

#include <format>

namespace cuwarden::gpu {

std::string PciAddress::to_string() const { return std::format("{:04x}:{:02x}:{:02x}", domain, bus, device); }

std::optional<PciAddress> parse_pci_address(Scanner& scanner) {
  scanner.consume_prefix("PCI:");
  PciAddress address;
  int part_count = 0;
  for (Scanner lookahead = scanner; part_count < 3 && (part_count == 0 || lookahead.consume_prefix(":"));
       ++part_count) {
    const auto part = lookahead.read_number(16);
    if (!part) break;
    address = {address.bus, address.device, *part};
    scanner = lookahead;
  }
  if (part_count < 2 || address.bus > 0xff || address.device > 0x1f) return std::nullopt;
  if (Scanner lookahead = scanner; lookahead.consume_prefix(".") && lookahead.read_number()) scanner = lookahead;
  return address;
}

}  // namespace cuwarden::gpu
