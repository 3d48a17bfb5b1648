// The identity and readings of one GPU, as plain data, and their formatting.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/xid/xid.h"

namespace cuwarden::gpu {

// A process that has a GPU open.
struct GpuProcess {
  int pid = 0;
  std::string name;  // empty if the process is outside this PID namespace
  std::optional<unsigned> uid;
  std::string user;
  std::string service;  // the systemd service that it belongs to, if any
  std::optional<uint64_t> memory;
  uint64_t start_time = 0;       // clock ticks after boot; with `pid`, identifies the process
  bool uses_cuda = false;        // as opposed to only monitoring or graphics
  bool stopped = false;          // by Ctrl+Z or a debugger
  bool orphaned = false;         // its original parent has exited
  bool uninterruptible = false;  // blocked in the kernel, so signals may have no effect
};

// Values that the GPU does not report are absent.
struct Gpu {
  int index = 0;             // nvidia-smi's
  std::string uuid;          // "GPU-..."
  std::string pci;           // "0000:3b:00"
  std::string name;          // "NVIDIA H100 80GB HBM3"
  std::optional<int> minor;  // of /dev/nvidiaN
  bool lost = false;         // fallen off the bus
  std::string error;         // why the query failed; empty on success

  std::optional<bool> display;
  std::optional<bool> persistence;
  std::optional<bool> mig;
  std::optional<int> compute_capability;  // 90 for sm_90
  std::optional<bool> nvlink;             // some link is up

  std::optional<int> temperature;           // degrees Celsius
  std::optional<int> slowdown_temperature;  // the thermal throttling threshold
  std::optional<double> power;              // watts
  std::optional<double> power_limit;
  std::optional<int> utilization;       // percent
  std::vector<std::string> throttling;  // "power-cap" (normal under load), "thermal", "power-brake", "hardware"
  std::optional<uint64_t> memory_total;
  std::optional<uint64_t> memory_used;

  std::optional<uint64_t> ecc_corrected;  // since the driver loaded
  std::optional<uint64_t> ecc_uncorrected;
  std::optional<bool> remap_pending;  // a faulty row or page is retired at the next reset
  std::optional<bool> remap_failed;
  std::optional<Action> recovery_action;            // the driver's own, from driver 570 on
  std::optional<unsigned> unknown_recovery_action;  // its number instead, if this version does not know it
  double query_uptime = 0;                          // get_uptime() just before the readings were taken

  std::vector<GpuProcess> processes;
};

// Converts any notation of a PCI address to "0000:3b:00". Returns "" if `text` is not an address.
std::string normalize_pci_address(std::string_view text);

// Formats the 16 `bytes` of a CUuuid as "GPU-...".
std::string format_uuid(const void* bytes);

std::string format_gpu_label(const Gpu& gpu);                 // "GPU 1 (NVIDIA H100 80GB HBM3, 0000:3b:00)"
std::string format_process_label(const GpuProcess& process);  // "4410 python3 (alice, 2 GiB, stopped)"

}  // namespace cuwarden::gpu
