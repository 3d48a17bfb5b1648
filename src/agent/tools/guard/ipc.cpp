#include "agent/tools/guard/ipc.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <filesystem>

#include "agent/record/allocations.h"
#include "agent/tools/guard/allocation_table.h"
#include "agent/tools/guard/pytorch_allocator.h"
#include "agent/wait/synchronize.h"
#include "core/descriptor_passing.h"

namespace cuwarden::agent::guard {
namespace {

constexpr uint64_t kMagic = 0x6472617567777563;  // "cuwguard"

struct Handle {
  uint64_t magic = kMagic;
  uint64_t owner = 0;    // names its socket
  uint64_t address = 0;  // with `allocated_time`, which buffer it is
  uint64_t allocated_time = 0;
  uint64_t size = 0;
  uint64_t region_size = 0;
  uint64_t offset = 0;         // of the buffer in its region
  uint64_t leading_bytes = 0;  // the importer is given an address this far before the buffer

  auto operator<=>(const Handle&) const = default;
};
static_assert(sizeof(Handle) == sizeof(CUipcMemHandle));

struct Import {
  Handle handle;
  Region region;
  int open_count = 1;
};

auto& imports = make_immortal<std::map<CUdeviceptr, Import>>();  // under the guard's lock

uint64_t get_owner_id() { return mix_hash(get_process().header.pid, get_process().header.start_time); }

std::string get_socket_name(uint64_t owner) { return "ipc-" + std::to_string(owner); }

// In the abstract namespace, which processes share unless their network namespaces differ.
std::string get_abstract_address(uint64_t owner) { return '\0' + ("cuwarden-" + get_socket_name(owner)); }

// Returns a socket on which `attach` (bind or connect) succeeded for `address`, or -1.
int open_socket(const std::string& address, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{AF_UNIX};
  if (address.size() >= sizeof name.sun_path) return -1;
  address.copy(name.sun_path, address.size());
  const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (fd < 0 || attach(fd, reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0) return fd;
  close(fd);
  return -1;
}

// The owner also listens in its session's directory. That is this session or a sibling of it, usually in /dev/shm.
int connect_to_owner(uint64_t owner) {
  int server = open_socket(get_abstract_address(owner), connect);
  std::error_code error;
  const auto sessions = std::filesystem::path(get_process().session).parent_path().parent_path();
  for (std::filesystem::directory_iterator entry(sessions, error), end; server < 0 && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().native().starts_with("cuwarden-session-"))
      server = open_socket(entry->path() / get_socket_name(owner), connect);
  }
  return server;
}

int export_descriptor(const Handle& handle) {
  const std::lock_guard lock(get_allocation_table().mutex);
  Slot* slot = get_allocation_table().find_slot(handle.address);
  const bool is_live = slot != nullptr && slot->exported && slot->buffer.allocated_time == handle.allocated_time;
  // A transport that does not see tensors being freed offers the same handle for the region's next tensor.
  const std::optional<Region> region = is_live ? slot->block->region : find_registered_region(handle.address);
  if (!region) return -1;
  if (is_live && std::exchange(slot->awaits_import, false)) ++get_process().header.guard.ipc_opened;
  int descriptor = -1;
  const auto is_on_device = [&](const auto& entry) { return entry.first->device == region->device; };
  const auto heap = std::ranges::find_if(get_allocation_table().heaps, is_on_device);
  if (heap == get_allocation_table().heaps.end()) return -1;
  const ScopedContext current(heap->first->handle);
  DRIVER(cuMemExportToShareableHandle)(&descriptor, region->memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  return descriptor;
}

void serve_client(int client) {
  ucred peer{};
  socklen_t peer_size = sizeof peer;
  Handle handle;
  if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) != 0 || peer.uid != geteuid() ||
      recv(client, &handle, sizeof handle, 0) != sizeof handle) {
    return;
  }
  const int descriptor = export_descriptor(handle);
  if (descriptor < 0) return;
  std::array<char, 1> payload{};
  send_descriptor(client, payload, descriptor);
  close(descriptor);
}

bool start_ipc_server(const std::string& address) {
  const int listener = open_socket(address, bind);
  if (listener < 0 || listen(listener, SOMAXCONN) != 0) return false;
  start_thread("cuwarden-share", [listener] {
    const ScopedRelaxedCaptureMode relaxed;
    while (true) {
      const int client = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
      if (client < 0 && (errno == EBADF || errno == ENOTSOCK)) return;
      if (client < 0) {
        sleep_for(kMillisecond);
        continue;
      }
      serve_client(client);
      close(client);
    }
  });
  return true;
}

int fetch_descriptor(const Handle& handle) {
  const int server = connect_to_owner(handle.owner);
  if (server < 0) return -1;
  std::array<char, 1> payload{};
  const bool is_sent = send(server, &handle, sizeof handle, MSG_NOSIGNAL) == sizeof handle;
  const int descriptor = is_sent ? receive_descriptor(server, payload) : -1;
  close(server);
  return descriptor;
}

}  // namespace

CUresult export_buffer(CUipcMemHandle& handle, CUdeviceptr address) {
  static const bool serving = [] {
    const bool serves_session = start_ipc_server(get_process().session + get_socket_name(get_owner_id()));
    return start_ipc_server(get_abstract_address(get_owner_id())) || serves_session;
  }();
  const std::optional<SharedTensor> tensor = find_shared_tensor(address);
  const std::lock_guard lock(get_allocation_table().mutex);
  Slot* slot = get_allocation_table().find_containing_slot(tensor ? tensor->address : address);
  if (slot == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!serving) return CUDA_ERROR_OPERATING_SYSTEM;
  const Region& region = slot->block->region;
  // A transport makes handles that it may never use.
  if (!std::exchange(slot->exported, true) && !is_region_registered(region)) {
    slot->awaits_import = true;
    ++get_process().header.guard.ipc_exported;
  }
  handle = std::bit_cast<CUipcMemHandle>(Handle{.owner = get_owner_id(),
                                                .address = slot->buffer.address,
                                                .allocated_time = slot->buffer.allocated_time,
                                                .size = slot->buffer.size,
                                                .region_size = region.size,
                                                .offset = slot->buffer.address - region.base,
                                                .leading_bytes = tensor ? tensor->offset : 0});
  return CUDA_SUCCESS;
}

std::optional<CUresult> import_buffer(Call& call, CUdeviceptr& address, const CUipcMemHandle& opaque) {
  const auto handle = std::bit_cast<Handle>(opaque);
  if (handle.magic != kMagic) return std::nullopt;
  if (call.get_context() == nullptr || handle.owner == get_owner_id()) return CUDA_ERROR_INVALID_CONTEXT;
  const CUdevice device = call.get_context()->device;
  if (const std::lock_guard lock(get_allocation_table().mutex); !imports.empty()) {
    for (auto& [imported_address, import] : imports) {
      if (import.handle != handle || import.region.device != device) continue;
      ++import.open_count;
      address = imported_address;
      return CUDA_SUCCESS;
    }
  }

  const int descriptor = fetch_descriptor(handle);
  if (descriptor < 0) return CUDA_ERROR_INVALID_HANDLE;
  const std::lock_guard lock(get_allocation_table().mutex);
  const std::optional<Region> region = import_region(device, handle.region_size, descriptor);
  close(descriptor);
  if (!region) return CUDA_ERROR_MAP_FAILED;
  address = region->base + handle.offset - handle.leading_bytes;
  imports[address] = {handle, *region};
  record_allocation(call, trace::MemoryKind::imported, region->base + handle.offset, handle.size);
  return CUDA_SUCCESS;
}

std::optional<CUresult> close_import(Call& call, CUdeviceptr address) {
  std::unique_lock lock(get_allocation_table().mutex);
  const auto found = imports.find(address);
  if (found == imports.end()) return std::nullopt;
  if (--found->second.open_count > 0) return CUDA_SUCCESS;
  const Import import = imports.extract(found).mapped();
  lock.unlock();
  const CUresult result = call.get_context() != nullptr ? wait_for_all_work(call, *call.get_context()) : CUDA_SUCCESS;
  if (result != CUDA_SUCCESS) return result;
  PendingFree(address + import.handle.leading_bytes).commit_free(call.get_stack_id());
  lock.lock();
  destroy_region(import.region);
  return CUDA_SUCCESS;
}

}  // namespace cuwarden::agent::guard
