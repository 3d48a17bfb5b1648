// Rewrites the kernels of cubins and libraries as `run --sanitize` does, and verifies the results without a GPU.
//   rewrite-bench [--every N] [--nvdisasm-every N] [--verbose] [--exit-barriers] PATH...
// Each PATH is a cubin, a host ELF file with fatbins, or a directory of those. --every rewrites each Nth kernel of an
// architecture, and --nvdisasm-every disassembles each Nth result. Exits with 1 after a hazard or a rejection.
// --exit-barriers rewrites as `run --guard` does instead. The two strides then count cubins.
#include <ctime>
#include <map>

#include "base/files.h"
#include "base/print.h"
#include "code/transform/checked_kernel.h"
#include "code/transform/exit_barrier.h"
#include "core/round_up.h"
#include "support/temporary_directory.h"
#include "unit/code/transform/hazard_checker.h"

namespace cuwarden::code {
namespace {

struct BenchOptions {
  size_t kernel_stride = 1, nvdisasm_stride = 200;
  bool is_verbose = false, adds_exit_barriers = false;
};

struct BarrierTotals {
  size_t seen_count = 0, cubin_count = 0, grown_count = 0, hazardous_count = 0;
  size_t disassembled_count = 0, rejected_count = 0, byte_count = 0;
  BarrierCounts kernels;
  std::clock_t cpu_time = 0;
};

struct Totals {
  size_t seen_count = 0, kernel_count = 0, rewritten_count = 0, hazardous_count = 0;
  size_t disassembled_count = 0, rejected_count = 0;
  size_t instruction_count = 0, site_count = 0, lookup_count = 0, called_count = 0, skipped_count = 0;
  std::clock_t cpu_time = 0;
  std::map<RewriteError, size_t> error_counts;
};

std::string_view get_error_name(RewriteError error) {
  using enum RewriteError;
  switch (error) {
    case unsupported_architecture: return "unsupported architecture";
    case unsupported_format: return "unsupported format";
    case unresolved_variable: return "unresolved variable";
    case function_addresses: return "function addresses";
    case indirect_branch: return "indirect branch";
    case no_registers: return "no registers";
    case no_parameter_space: return "no parameter space";
  }
  return "";
}

bool is_accepted_by_nvdisasm(Bytes cubin) {
  const testing::TemporaryDirectory directory;
  replace_file(directory / "cubin", {reinterpret_cast<const char*>(cubin.data()), cubin.size()});
  const std::string command =
      std::format("cd '{}' && '" NVDISASM "' -c cubin >listing 2>&1 && ! grep -E 'INVALID|\\?\\?\\?|^nvdisasm' listing",
                  directory.get_path().string());
  return std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor)
}

// Assumes that only the allocation unit of 8 registers is free, which makes most kernels spill.
CheckOptions make_check_options(const Cubin& cubin, const Function& kernel) {
  CubinEditor editor(cubin);
  editor.add_section(cubin.find_section(".nv.info").value_or(Section()).index);
  editor.get_sections()[kernel.section].header = cubin.get_section(kernel.section).header;
  const uint32_t count = std::max<uint32_t>(round_up(editor.get_register_count(kernel), 8), 32);
  return {.gpu_sm = cubin.get_sm(), .max_register_count = count, .checks = {.uninit = true, .index_overflow = true}};
}

class RewriteBench {
 public:
  explicit RewriteBench(BenchOptions options) : options_(options) {}

  void rewrite_path(const fs::path& path) {
    if (fs::is_directory(path)) {
      for (const fs::path& child : list_directory_or_throw(path)) rewrite_path(child);
      return;
    }
    const MappedFile file(path);
    if (const auto cubin = Cubin::parse_image(file.get_bytes())) return rewrite_cubin(*cubin, path);
    const auto library = Elf::parse_image(file.get_bytes());
    const auto section = library ? library->find_section(".nv_fatbin") : std::nullopt;
    for (Bytes rest = section ? section->bytes : Bytes(); !rest.empty();) {
      const std::vector<FatbinEntry> entries =
          get_image_kind(rest.first(std::min<size_t>(rest.size(), 4))) == ImageKind::fatbin
              ? parse_fatbin_entries(rest)
              : std::vector<FatbinEntry>();
      for (const FatbinEntry& entry : entries) {
        const Buffer image = entry.kind == ImageKind::cubin ? decompress_entry(entry).value_or(Buffer()) : Buffer();
        if (const auto cubin = Cubin::parse_image(image)) rewrite_cubin(*cubin, path);
      }
      const size_t size = entries.empty() ? 8 : round_up(get_image_bytes(rest.data()).size(), 8);
      rest = rest.subspan(std::min(size, rest.size()));
    }
  }

  // Returns true if every result passed both checks.
  bool print_totals() const {
    bool has_passed = true;
    for (const auto& [sm, totals] : totals_) {
      const auto compute_percentage = [](size_t part, size_t whole) {
        return 100.0 * part / std::max(whole, size_t{1});
      };
      const double seconds = static_cast<double>(totals.cpu_time) / CLOCKS_PER_SEC;
      print_formatted("sm_{}: {} of {} kernels tried, {} rewritten ({:.2f}%), {} with hazards, ", sm,
                      totals.kernel_count, totals.seen_count, totals.rewritten_count,
                      compute_percentage(totals.rewritten_count, totals.kernel_count), totals.hazardous_count);
      print_formatted("nvdisasm rejects {} of {}\n", totals.rejected_count, totals.disassembled_count);
      for (const auto& [error, count] : totals.error_counts)
        print_formatted("  {}: {}\n", get_error_name(error), count);
      print_formatted(
          "  {} sites: {:.1f}% have no known origin, {:.1f}% always call the routine, and {:.1f}% have no probe\n",
          totals.site_count, compute_percentage(totals.lookup_count, totals.site_count),
          compute_percentage(totals.called_count, totals.site_count),
          compute_percentage(totals.skipped_count, totals.site_count));
      print_formatted("  {} instructions in {:.1f} s of CPU time, {:.2f} us each\n", totals.instruction_count, seconds,
                      1e6 * seconds / std::max(totals.instruction_count, size_t{1}));
      has_passed &= totals.hazardous_count + totals.rejected_count == 0;
    }
    for (const auto& [sm, totals] : barrier_totals_) {
      const auto [instrumented_count, skipped_count] = totals.kernels;
      print_formatted("sm_{}: {} of {} kernels have all barriers, in {:.2f} ms of CPU time for each MiB\n", sm,
                      instrumented_count, instrumented_count + skipped_count,
                      1e3 * totals.cpu_time / CLOCKS_PER_SEC * (1 << 20) / totals.byte_count);
      print_formatted("  {} cubins: {} grew, {} have hazards, and nvdisasm rejects {} of {}\n", totals.cubin_count,
                      totals.grown_count, totals.hazardous_count, totals.rejected_count, totals.disassembled_count);
      has_passed &= totals.hazardous_count + totals.rejected_count == 0;
    }
    return has_passed;
  }

 private:
  void rewrite_cubin(const Cubin& cubin, const fs::path& path) {
    if (!can_decode(cubin.get_sm())) return;
    if (options_.adds_exit_barriers) return add_barriers(cubin, path);
    Totals& totals = totals_[cubin.get_sm()];
    for (const Function& kernel : cubin.list_functions()) {
      if (!kernel.is_kernel || totals.seen_count++ % options_.kernel_stride != 0) continue;
      const std::string remark = rewrite_kernel(cubin, kernel, totals);
      if (!remark.empty()) print_formatted("{} {:.80}: {}\n", path.string(), kernel.name, remark);
    }
  }

  void add_barriers(const Cubin& cubin, const fs::path& path) {
    BarrierTotals& totals = barrier_totals_[cubin.get_sm()];
    if (totals.seen_count++ % options_.kernel_stride != 0) return;
    Buffer image(cubin.get_bytes().begin(), cubin.get_bytes().end());
    const std::clock_t start = std::clock();
    const BarrierCounts kernels = add_exit_barriers(image, cubin.get_sm());
    totals.cpu_time += std::clock() - start;
    totals.kernels.instrumented_count += kernels.instrumented_count;
    totals.kernels.skipped_count += kernels.skipped_count;
    totals.byte_count += cubin.get_bytes().size();
    totals.grown_count += image.size() != cubin.get_bytes().size();
    if (++totals.cubin_count % options_.nvdisasm_stride == 0) {
      ++totals.disassembled_count;
      totals.rejected_count += !is_accepted_by_nvdisasm(image);
    }
    const std::vector<std::string> hazards = find_exit_barrier_hazards(cubin, Cubin::parse_image(image).value());
    totals.hazardous_count += !hazards.empty();
    if (!hazards.empty()) print_formatted("{}: {} hazards, first at {}\n", path.string(), hazards.size(), hazards[0]);
  }

  // Returns what to print about the kernel.
  std::string rewrite_kernel(const Cubin& cubin, const Function& kernel, Totals& totals) const {
    const CheckOptions options = make_check_options(cubin, kernel);
    const std::clock_t start = std::clock();
    const auto checked =
        build_checked_kernel(cubin, kernel, options, [](std::string_view) { return 0x7f00'0000'0000; });
    totals.cpu_time += std::clock() - start;
    ++totals.kernel_count;
    totals.instruction_count += kernel.code.size() / kInstructionSize;
    if (!checked) {
      ++totals.error_counts[checked.error()];
      return std::string(options_.is_verbose ? get_error_name(checked.error()) : "");
    }
    const size_t called_count = checked->called_site_count;
    totals.site_count += checked->sites.size();
    totals.lookup_count += std::ranges::count(checked->sites, 0U, &AccessSite::source);
    totals.called_count += called_count;
    totals.skipped_count += checked->skipped_site_count;
    if (++totals.rewritten_count % options_.nvdisasm_stride == 0) {
      ++totals.disassembled_count;
      if (!is_accepted_by_nvdisasm(checked->cubin)) {
        ++totals.rejected_count;
        return "nvdisasm rejects it";
      }
    }
    const std::vector<std::string> hazards = find_hazards(cubin, kernel, Cubin::parse_image(checked->cubin).value());
    if (!hazards.empty()) {
      ++totals.hazardous_count;
      return std::format("{} hazards, first at {}", hazards.size(), hazards[0].substr(hazards[0].rfind('+') + 1));
    }
    if (!options_.is_verbose || called_count == 0) return "";
    return std::format("{} of {} sites always call the routine", called_count, checked->sites.size());
  }

  const BenchOptions options_;
  std::map<int, Totals> totals_;
  std::map<int, BarrierTotals> barrier_totals_;
};

}  // namespace
}  // namespace cuwarden::code

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed write to standard error can still throw
int main(int argc, char** argv) try {
  cuwarden::code::BenchOptions options;
  std::vector<std::string> paths;
  for (int index = 1; index < argc; ++index) {
    const std::string argument = argv[index];
    if ((argument == "--every" || argument == "--nvdisasm-every") && index + 1 < argc) {
      (argument == "--every" ? options.kernel_stride : options.nvdisasm_stride) = std::max(std::stoi(argv[++index]), 1);
    } else if (argument == "--verbose") {
      options.is_verbose = true;
    } else if (argument == "--exit-barriers") {
      options.adds_exit_barriers = true;
    } else {
      paths.push_back(argument);
    }
  }
  if (paths.empty())
    throw std::invalid_argument("usage: [--every N] [--nvdisasm-every N] [--verbose] [--exit-barriers] PATH...");
  cuwarden::code::RewriteBench bench(options);
  for (const std::string& path : paths) bench.rewrite_path(path);
  return bench.print_totals() ? 0 : 1;
} catch (const std::exception& error) {
  cuwarden::print_formatted(stderr, "rewrite-bench: {}\n", error.what());
  return 2;
}
