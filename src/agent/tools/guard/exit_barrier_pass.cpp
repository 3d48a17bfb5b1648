#include "agent/tools/guard/exit_barrier_pass.h"

#include <malloc.h>

#include <map>

#include "agent/modules/jit_linker.h"
#include "code/container/cubin.h"
#include "code/transform/exit_barrier.h"

namespace cuwarden::agent::guard {
namespace {

using code::ImageKind;

constexpr size_t kLargeImage = 4 * trace::kMiB;

struct InstrumentedImage {
  code::Buffer bytes;  // empty if the original image is to be loaded
  code::BarrierCounts kernels;
};

// The linker makes calls follow the ABI, which takes more registers. A launch must not fail for lack of them.
bool has_safe_register_count(Bytes bytes) {
  constexpr uint32_t kMaxSafeRegisterCount = 64;
  const auto cubin = code::Cubin::parse_image(bytes);
  if (!cubin) return false;
  const auto is_within_limit = [](const code::Attribute& attribute) {
    return attribute.id != code::attribute::kRegisterCount ||
           code::read_value<uint32_t>(attribute.value, 4) <= kMaxSafeRegisterCount;
  };
  return std::ranges::all_of(cubin->list_functions(), &code::Function::is_kernel) ||
         std::ranges::all_of(code::parse_attributes(cubin->find_section(".nv.info").value_or(code::Section{}).bytes),
                             is_within_limit);
}

code::Buffer compile_ptx(Bytes image, CUjitInputType type, const JitOptions& options) {
  code::Buffer cubin = get_architectures().size() == 1 ? link_cubin(image, type, options) : code::Buffer();
  return has_safe_register_count(cubin) ? std::move(cubin) : code::Buffer();
}

InstrumentedImage instrument_cubin(code::Buffer cubin) {
  const int sm = get_architectures().size() == 1 ? *get_architectures().begin() : 0;
  const code::BarrierCounts kernels = code::add_exit_barriers(cubin, sm);
  return {std::move(cubin), kernels};
}

InstrumentedImage instrument_fatbin(Bytes fatbin, const JitOptions& options) {
  const auto entries = code::parse_fatbin_entries(fatbin);
  std::map<const code::FatbinEntry*, int> cubins;  // with the GPU that each is for, or 0 for several
  for (const int sm : get_architectures()) {
    const auto* cubin = code::select_entry(entries, ImageKind::cubin, sm);
    if (cubin == nullptr) {
      if (code::select_entry(entries, ImageKind::ptx, sm) == nullptr) return {};
      return instrument_cubin(compile_ptx(fatbin, CU_JIT_INPUT_FATBINARY, options));
    }
    if (!cubins.emplace(cubin, sm).second) cubins[cubin] = 0;
  }

  InstrumentedImage image;
  for (const auto& [entry, sm] : cubins) {
    auto cubin = code::decompress_entry(*entry);
    if (!cubin || cubin->empty()) return {};
    const code::BarrierCounts kernels = code::add_exit_barriers(*cubin, sm);
    image.kernels.instrumented_count += kernels.instrumented_count;
    image.kernels.skipped_count += kernels.skipped_count;
    code::append_entry(image.bytes, *entry, *cubin);
  }
  return image;
}

InstrumentedImage instrument_image(Bytes image, const JitOptions& options) {
  switch (code::get_image_kind(image)) {
    case ImageKind::cubin: return instrument_cubin({image.begin(), image.end()});
    case ImageKind::fatbin: return instrument_fatbin(image, options);
    case ImageKind::ptx: return instrument_cubin(compile_ptx(image, CU_JIT_INPUT_PTX, options));
    default: return {};
  }
}

void count_instrumented_kernels(const InstrumentedImage& image, bool loaded) {
  trace::RewriteCounters& counts = get_process().header.rewrite_counters;
  if (loaded) {
    std::atomic_ref(counts.instrumented_kernels) += image.kernels.instrumented_count;
    std::atomic_ref(counts.uninstrumented_kernels) += image.kernels.skipped_count;
  } else {
    ++std::atomic_ref(counts.uninstrumented_modules);
  }
}

}  // namespace

CUresult load_with_exit_barriers(Bytes image, const JitOptions& options, const LoadImage& next) {
  InstrumentedImage rewritten = instrument_image(image, options);
  const bool is_replaced = rewritten.kernels.instrumented_count != 0 && next(rewritten.bytes) == CUDA_SUCCESS;
  const CUresult result = is_replaced ? CUDA_SUCCESS : next(image);
  if (result != CUDA_SUCCESS) return result;
  const bool is_data_only = !rewritten.bytes.empty() && rewritten.kernels == code::BarrierCounts();
  if (!is_data_only) count_instrumented_kernels(rewritten, is_replaced);
  // The copy fragments the heap, between the driver's long-lived allocations.
  if (std::exchange(rewritten, {}).bytes.size() > kLargeImage) malloc_trim(0);
  return result;
}

}  // namespace cuwarden::agent::guard
