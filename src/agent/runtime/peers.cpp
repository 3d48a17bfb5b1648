#include "agent/runtime/peers.h"

#include <atomic>

#include "trace/mpi_environment.h"

namespace cuwarden::agent {
namespace {

std::atomic<bool> has_peers = false;
std::atomic<bool> has_exported_allocation = false;

}  // namespace

void record_peers() { has_peers = true; }

bool is_sharing_gpu_resources() { return has_peers; }

bool may_have_peers() { return has_peers || trace::is_mpi_rank(); }

void record_exported_allocation() { has_peers = has_exported_allocation = true; }

bool has_exported_allocations() { return has_exported_allocation; }

}  // namespace cuwarden::agent
