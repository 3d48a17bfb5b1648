#include "gpu/device/inventory.h"

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <stdexcept>

#include "base/text.h"
#include "core/environment.h"
#include "gpu/device/cuda_devices.h"
#include "gpu/scanner.h"

namespace cuwarden::gpu {
namespace {

std::optional<int> parse_gpu_index(std::string_view text) {
  Scanner scanner(text);
  const auto index = scanner.read_number<int>();
  return scanner.read_token().empty() ? index : std::nullopt;
}

bool is_uuid_prefix(std::string_view id, std::string_view uuid) {
  const auto has_prefix = [&](std::string_view text) {
    return text.size() >= id.size() && strncasecmp(std::string(id).c_str(), std::string(text).c_str(), id.size()) == 0;
  };
  // PyTorch prints a UUID without its "GPU-".
  return (id.size() > 4 && has_prefix(uuid)) || (id.size() >= 8 && uuid.size() > 4 && has_prefix(uuid.substr(4)));
}

std::vector<const Gpu*> find_matching_gpus(const std::vector<Gpu>& gpus, std::string_view text) {
  Scanner scanner(text);
  const std::string_view id = scanner.read_token();
  if (!scanner.read_token().empty()) return {};
  const std::string pci = normalize_pci_address(id);
  std::vector<const Gpu*> matches;
  for (const Gpu& gpu : gpus) {
    if (parse_gpu_index(id) == gpu.index || (!pci.empty() && pci == gpu.pci) || is_uuid_prefix(id, gpu.uuid))
      matches.push_back(&gpu);
  }
  return matches;
}

// Parses CUDA_VISIBLE_DEVICES. CUDA uses the entries before the first invalid one, and rejects a list with a duplicate.
std::vector<Gpu> select_listed_gpus(std::string_view list, const std::vector<Gpu>& gpus) {
  std::vector<Gpu> selected;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = list.find(',', start);
    const std::string_view entry = Scanner(list.substr(start, end - start)).read_token();
    const std::vector<const Gpu*> matches = find_matching_gpus(gpus, entry);
    if (matches.size() != 1 || !(parse_gpu_index(entry) || entry.starts_with("GPU-"))) break;
    if (std::ranges::count(selected, matches[0]->index, &Gpu::index) > 0) return {};
    selected.push_back(*matches[0]);
  }
  return selected;
}

}  // namespace

const Gpu& find_gpu(const std::vector<Gpu>& gpus, std::string_view id) {
  const std::vector<const Gpu*> matches = find_matching_gpus(gpus, id);
  if (matches.size() == 1) return *matches[0];
  std::vector<std::string> labels(gpus.size());
  std::ranges::transform(gpus, labels.begin(), [](const Gpu& gpu) { return format_gpu_label(gpu); });
  throw std::invalid_argument(
      std::format("{} GPU matches '{}'. Give an index, UUID or PCI address; this machine has {}",
                  matches.empty() ? "no" : "more than one", escape_control_characters(id),
                  gpus.empty() ? "none" : join_nonempty(labels, ", ")));
}

std::vector<Gpu> list_visible_gpus(const std::vector<Gpu>& gpus) {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string_view entries = list != nullptr ? list : "";
  const bool in_pci_order = get_environment_variable("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" ||
                            std::ranges::all_of(gpus, [&](const Gpu& gpu) { return gpu.name == gpus[0].name; });
  // NVML also counts a GPU that is lost or that the caller may not open, and CUDA numbers the others without it.
  const bool may_skip_gpu =
      !entries.empty() && std::ranges::any_of(gpus, [](const Gpu& gpu) { return !gpu.error.empty(); });
  if (entries.starts_with("MIG-") || ((!in_pci_order || may_skip_gpu) && !entries.starts_with("GPU-"))) {
    std::vector<Gpu> visible;
    for (const CudaDevice& device : enumerate_cuda_devices(Visibility::from_environment).devices) {
      const auto gpu = std::ranges::find(gpus, device.pci, &Gpu::pci);
      if (gpu != gpus.end() && std::ranges::count(visible, device.pci, &Gpu::pci) == 0) visible.push_back(*gpu);
    }
    if (!visible.empty()) return visible;
  }
  return list != nullptr ? select_listed_gpus(entries, gpus) : gpus;
}

}  // namespace cuwarden::gpu
