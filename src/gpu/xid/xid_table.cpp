#include "gpu/xid/xid_table.h"

#include "gpu/scanner.h"

namespace cuwarden::gpu {
namespace {

using enum Action;
using enum XidCause;

constexpr bool kWarning = true;
constexpr XidInfo kLinkFailure{"an NVLink connection failed", hardware, reset_gpu};
constexpr XidInfo kLinkRecovered{"an NVLink connection recovered from an error", hardware, none};

// Classifies by "fatal" or "nonfatal" in `message`. NVML's events have no text, and so contain neither.
XidInfo decode_link_severity(std::string_view message) {
  const size_t offset = message.find("atal");
  if (offset == std::string_view::npos) return {"an NVLink connection reported an error", hardware, none, kWarning};
  const std::string_view before = message.substr(0, offset);
  const bool is_nonfatal =
      before.ends_with("onf") || before.ends_with("onF") || before.ends_with("on-f") || before.ends_with("on-F");
  return is_nonfatal ? kLinkRecovered : kLinkFailure;
}

struct LinkRegisters {
  uint32_t first = 0;
  uint32_t others = 0;  // their bitwise OR
};

// Parses "(0x1, 0x0, ...)", with or without commas. Absent if the list is missing or truncated.
std::optional<LinkRegisters> parse_link_registers(std::string_view message) {
  Scanner scanner(message);
  const auto first = scanner.skip_past_marker("(0x") ? scanner.read_number(16) : std::nullopt;
  if (!first) return std::nullopt;
  LinkRegisters registers{.first = *first};
  while (!scanner.consume_prefix(")")) {
    scanner.consume_prefix(",");
    const auto value = scanner.consume_prefix("0x") ? scanner.read_number(16) : std::nullopt;
    if (!value) return std::nullopt;
    registers.others |= *value;
  }
  return registers;
}

// Xid 74 prints "fatal error" regardless of its registers. The masks are those of NVIDIA's Xid catalog.
XidInfo decode_link_error(std::string_view message) {
  constexpr uint32_t kIgnorableBits = 1U << 0 | 1U << 23 | 1U << 30;
  constexpr uint32_t kSecondaryBits = 1U << 1 | 1U << 20;
  const auto registers = parse_link_registers(message);
  if (!registers || registers->first == 0 || registers->others != 0 ||
      (registers->first & ~(kIgnorableBits | kSecondaryBits)) != 0) {
    return decode_link_severity(message);
  }
  if ((registers->first & kSecondaryBits) == 0) return kLinkRecovered;
  return {"an NVLink connection reported the effect of another error", hardware, none, kWarning};
}

// For two link-down subcodes of Xid 149, in bits 20 to 25 of the first register, the catalog's action is to ignore
// them. The event type in the low bits has two encodings.
XidInfo decode_link_event(std::string_view message) {
  if (const auto registers = parse_link_registers(message)) {
    const bool is_link_down = (registers->first & 0x3ff) == 0x1c6 || (registers->first & 0x7f) == 0x11;
    const uint32_t subcode = registers->first >> 20 & 0x3f;
    if (is_link_down && (subcode == 0x26 || subcode == 0x28))
      return {"an NVLink connection went down for a reason that needs no reset", driver, none, kWarning};
  }
  return decode_link_severity(message);
}

XidInfo decode_recovery_change(std::string_view message) {
  Scanner scanner(message);
  const bool found =
      scanner.skip_past_marker("to ") || scanner.skip_past_marker("to\n") || scanner.skip_past_marker("to\r");
  const auto number = found && scanner.consume_prefix("0x") ? scanner.read_number(16) : std::nullopt;
  if (!number) return {"the driver changed its recovery action for the GPU", unknown, none, kWarning};
  const std::optional<Action> action = decode_recovery_action(*number);
  if (!action) return {};
  switch (*action) {
    case none: return {"the driver no longer asks for any recovery", unknown, none};
    case reset_gpu: return {"the driver asks for a reset of the GPU", unknown, reset_gpu};
    case reboot: return {"the driver asks for a reboot", unknown, reboot};
    default: return {"the driver asks that work between GPUs be stopped", unknown, *action};
  }
}

}  // namespace

// The numbers are those of nverror.h in NVIDIA's open kernel modules, and the actions those of its Xid catalog.
// The catalog has no action above 161: there, an error that the modules call fatal or a halt needs a reset.
XidInfo decode_xid(int code, std::string_view message) {
  switch (code) {
    case 8:
      return {"the GPU stopped a kernel that ran too long, often by the display's watchdog", program, restart_program};
    case 11:
    case 25: return {"the program's command stream was invalid or corrupted", program, restart_program};
    case 13: return {"a kernel hit an exception, such as a bad address or instruction", program, restart_program};
    case 31: return {"a kernel or copy used an address that is not mapped for it", program, restart_program};
    case 32: return {"commands reached the GPU corrupted, often over a poor PCIe link", hardware, restart_program};
    case 37:
    case 38: return {"the driver's firmware reported an error", driver, none};
    case 39 ... 41:
    case 70 ... 72:
    case 75 ... 77:
    case 85:
    case 126 ... 135: return {"a copy engine hit an exception", unknown, restart_program};
    case 43: return {"the driver stopped a program's work after it faulted", program, none};
    case 44: return {"the GPU faulted while switching between programs", driver, none};
    case 45: return {"the driver discarded a program's work, after a kill or an earlier error", earlier_error, none};
    case 46: return {"the GPU stopped processing work", driver, reset_gpu};
    case 48: return {"GPU memory had an error that ECC could not correct", hardware, reset_gpu};
    case 54: return {"the card's auxiliary power is not connected", hardware, none, kWarning};
    case 60: return {"the video processor hit an exception", unknown, restart_program};
    case 61: return {"the power controller's firmware hit a breakpoint", driver, none};
    case 62: return {"the power controller's firmware halted", hardware, reset_gpu};
    case 63: return {"a faulty row of GPU memory will be remapped at the next reset", hardware, none};
    case 64: return {"a faulty row of GPU memory could not be remapped", hardware, reset_gpu};
    case 66:
    case 67: return {"the driver made an illegal access", driver, none};
    case 47:
    case 65:
    case 73:
    case 142: return {"the video encoder hit an exception", unknown, restart_program};
    case 68:
    case 83:
    case 84:
    case 88:
    case 89:
    case 96 ... 98: return {"the video decoder hit an exception", unknown, restart_program};
    case 69: return {"the GPU was sent a command that it does not accept", driver, restart_program};
    case 74: return decode_link_error(message);
    case 144 ... 148:
    case 150: return decode_link_severity(message);
    case 149: return decode_link_event(message);
    case 78: return {"a virtual GPU could not start; its guest and host drivers may not match", driver, none, kWarning};
    case 79: return {"the GPU has fallen off the bus, often from heat, power or a loose card", hardware, reboot};
    case 80: return {"commands reached the GPU with a wrong checksum", hardware, restart_program};
    case 82:
    case 99 ... 105: return {"the JPEG engine hit an exception", unknown, restart_program};
    case 86:
    case 139: return {"the optical flow engine hit an exception", unknown, restart_program};
    case 93: return {"the GPU's InfoROM has reached its write limit", hardware, none};
    case 106:
    case 107: return {"the management interface sent a test message", driver, none};
    case 92: return {"ECC is correcting errors in GPU memory unusually often", hardware, none};
    case 94:
      return {"a memory error was contained, and only the affected program was stopped", hardware, restart_program};
    case 95: return {"a memory error could not be contained, and any program's data may be wrong", hardware, reset_gpu};
    case 109: return {"the GPU timed out while switching between programs", unknown, reset_gpu};
    case 110: return {"the GPU's security hardware reported a fault", hardware, reset_gpu};
    case 119: return {"the GPU's system processor (GSP) stopped responding to the driver", driver, reset_gpu};
    case 120: return {"the GPU's system processor (GSP) crashed", driver, reset_gpu};
    case 121: return {"the link between CPU and GPU corrected an error", hardware, none};
    case 136: return {"an NVLink connection could not be brought up", hardware, reset_gpu};
    case 137: return {"another GPU rejected an access over NVLink", program, none};
    case 140: return {"an ECC error came at a moment when the driver could not handle it", hardware, reset_gpu};
    case 141: return {"CUDA's fast path reported an error", driver, none};
    case 143: return {"the GPU failed to initialise", hardware, reset_gpu};
    case 151: return {"an encryption key could not be rotated, so the virtual machine must restart", driver, reboot};
    case 152:
    case 153: return {"the deep learning accelerator reported an error", unknown, none};
    case kRecoveryActionXid: return decode_recovery_change(message);
    case 155: return {"software took an NVLink connection down", driver, reset_gpu};
    case 156: return {"a faulty part of the GPU will be retired at the next reset", hardware, reset_gpu};
    case 157: return {"a faulty part of the GPU could not be retired", hardware, none};
    case 158: return {"the GPU timed out beyond recovery", hardware, reset_gpu};
    // The catalog asks for a reset where nvidia_uvm is in use, which CUDA always loads.
    case 159: return {"the link between CPU and GPU had a protocol error", hardware, reset_gpu};
    case 160: return {"a faulty memory channel of the GPU is being retired", hardware, none};
    case 161: return {"a faulty memory channel of the GPU could not be retired", hardware, none};
    case 162:
    case 163: return {"the GPU's power smoothing was switched on or off", hardware, none};
    case 164:
    case 165: return {"the GPU's power smoothing is near or at the end of its lifetime", hardware, none, kWarning};
    case 166:
    case 170: return {"an NVLink connection had an error in confidential computing mode", unknown, none, kWarning};
    case 167: return {"a PCIe transaction timed out fatally", hardware, reset_gpu};
    case 168: return {"memory errors have reduced the GPU's memory capacity", hardware, none, kWarning};
    case 169: return {"the security processor's firmware halted", hardware, reset_gpu};
    case 171: return {"the uncorrectable memory error was in the GPU's main memory", hardware, none};
    case 172: return {"the uncorrectable memory error was in a cache or register file", hardware, none};
    case 173: return {"the link between CPU and GPU failed", hardware, reset_gpu};
    case 175: return {"the GPU's memory subsystem timed out", hardware, reset_gpu};
    case 176: return {"the PCIe link is correcting errors unusually often", hardware, none, kWarning};
    case 179: return {"the GPU cut its link to the CPU to contain an error", hardware, reset_gpu};
    case 182: return {"a PCIe reset of the GPU failed", hardware, none, kWarning};
    default: return {};
  }
}

XidMeaning make_xid_meaning(const XidInfo& info) {
  const bool known = !info.text.empty();
  return {known, std::string(known ? info.text : "a code unknown to cuwarden"), info.cause, info.action};
}

XidMeaning get_xid_meaning(int code, std::string_view message) { return make_xid_meaning(decode_xid(code, message)); }

}  // namespace cuwarden::gpu
