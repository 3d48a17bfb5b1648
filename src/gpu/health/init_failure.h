// Classifies why CUDA cannot initialize on this machine, and gives the remediation.
#pragma once

#include <optional>
#include <string>

#include "base/enum_names.h"
#include "gpu/device/cuda_devices.h"
#include "gpu/device/inventory.h"

namespace cuwarden::gpu {

// Host state from /sys, /proc and /dev, independent of the driver's libraries.
struct HostConfiguration {
  bool has_gpu = false;           // an NVIDIA GPU is on the PCI bus
  bool is_module_loaded = false;  // the kernel module is loaded
  bool is_nouveau_loaded = false;
  bool is_uvm_loaded = false;  // nvidia_uvm is loaded
  bool in_container = false;
  bool has_control_device = false;  // /dev/nvidiactl exists
  bool can_open_control_device = false;
  bool has_uvm_fatal_error = false;  // from the kernel log
};

HostConfiguration read_host_configuration();

struct InitFailure {
  enum class Kind {
    // CUDA is not configured on this machine, or not for this user.
    no_gpu = 0,
    not_loaded = 1,
    no_library = 2,
    not_in_container = 3,
    no_permission = 4,
    // CUDA is configured, but has stopped working.
    mismatch = 5,
    container_lost = 6,
    fabric = 7,
    mps = 8,
    uvm = 9,
    uvm_fatal = 10,
    hung = 11,
    unexplained = 12,
  };

  Kind kind = Kind::unexplained;
  std::string cause;
  std::string remediation;

  bool is_malfunction() const { return kind >= Kind::mismatch; }
};

inline constexpr auto kInitFailureNames = std::to_array<EnumName<InitFailure::Kind>>({
    {InitFailure::Kind::no_gpu, "no-card"},
    {InitFailure::Kind::not_loaded, "not-loaded"},
    {InitFailure::Kind::no_library, "no-library"},
    {InitFailure::Kind::not_in_container, "not-in-container"},
    {InitFailure::Kind::no_permission, "no-permission"},
    {InitFailure::Kind::mismatch, "version-mismatch"},
    {InitFailure::Kind::container_lost, "container-lost"},
    {InitFailure::Kind::fabric, "fabric"},
    {InitFailure::Kind::mps, "mps"},
    {InitFailure::Kind::uvm, "uvm"},
    {InitFailure::Kind::uvm_fatal, "uvm-fatal"},
    {InitFailure::Kind::hung, "hung"},
    {InitFailure::Kind::unexplained, "unexplained"},
});
inline std::string_view to_string(InitFailure::Kind kind) { return get_enum_name(kInitFailureNames, kind); }

std::optional<InitFailure> find_init_failure(const Inventory& inventory, const CudaEnumeration& cuda,
                                             const HostConfiguration& host);

}  // namespace cuwarden::gpu
