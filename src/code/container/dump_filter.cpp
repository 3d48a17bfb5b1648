#include "code/container/dump_filter.h"

#include <memory>

#include "code/container/dump_format.h"
#include "code/container/relocated_cubin.h"

namespace cuwarden::code {
namespace {

constexpr size_t kChunkBytes = 64 << 10;
constexpr uint64_t kMaxFilteredCubinBytes = 512 << 20;  // a larger cubin is copied unchanged

class BufferedInput {
 public:
  explicit BufferedInput(const ReadFunction& read) : read_(read) {}

  uint64_t get_position() const { return position_; }

  // Returns `size` bytes, or fewer at EOF. They are valid until the next call.
  Bytes peek_bytes(size_t size) {
    if (size > buffered_.size() && !is_at_end_) fill_buffer(size);
    return buffered_.first(std::min(size, buffered_.size()));
  }

  void skip_bytes(size_t size) {
    buffered_ = buffered_.subspan(size);
    position_ += size;
  }

 private:
  void fill_buffer(size_t size) {
    auto larger_buffer = size > capacity_ ? std::make_unique_for_overwrite<std::byte[]>(size) : nullptr;
    if (!buffered_.empty())
      std::memmove((larger_buffer ? larger_buffer : buffer_).get(), buffered_.data(), buffered_.size());
    if (larger_buffer) buffer_ = std::move(larger_buffer);
    capacity_ = std::max(capacity_, size);
    size_t count = buffered_.size();
    while (count < size && !is_at_end_) {
      const size_t read_count = read_({buffer_.get() + count, size - count});
      is_at_end_ = read_count == 0;
      count += read_count;
    }
    buffered_ = {buffer_.get(), count};
  }

  const ReadFunction& read_;
  std::unique_ptr<std::byte[]> buffer_;
  size_t capacity_ = 0;
  Bytes buffered_;
  uint64_t position_ = 0;
  bool is_at_end_ = false;
};

// In the driver's internal cubins, the section table precedes the data. Other section types may have a size but no
// data.
uint64_t compute_sections_end(const Elf& elf) {
  uint64_t end = elf.get_bytes().size();
  for (uint32_t index = 1; index < elf.get_section_count(); ++index) {
    const Elf64_Shdr header = elf.get_section(index).header;
    const bool has_file_data = header.sh_type < SHT_NOBITS || header.sh_type == SHT_LOPROC;
    if (has_file_data) end = std::max(end, header.sh_offset + header.sh_size);
  }
  return end;
}

class DumpFilter {
 public:
  DumpFilter(const ReadFunction& read, const WriteFunction& write, const CodeBudget& budget)
      : input_(read), write_(write), budget_(budget) {}

  bool filter_stream() {
    const Bytes start = input_.peek_bytes(sizeof(Elf64_Ehdr));
    auto header = read_value<Elf64_Ehdr>(start);
    if (dump_format::is_dump(start) && header.e_shentsize == sizeof(Elf64_Shdr)) {
      copy_bytes(sizeof header);
      filter_input_until(header.e_shoff);
      if (input_.get_position() == header.e_shoff) {
        header.e_shoff = written_bytes_;
        is_ok_ = is_ok_ && write_(0, get_object_bytes(header));
        copy_section_table(get_declared_section_count(
            header, [&](uint64_t) { return read_value<Elf64_Shdr>(input_.peek_bytes(kChunkBytes)); }));
      }
    }
    while (copy_bytes(kChunkBytes)) continue;
    return is_ok_;
  }

 private:
  void write_bytes(Bytes bytes) {
    is_ok_ = is_ok_ && write_(written_bytes_, bytes);
    written_bytes_ += bytes.size();
  }

  bool copy_bytes(size_t size) {
    const Bytes bytes = input_.peek_bytes(size);
    write_bytes(bytes);
    input_.skip_bytes(bytes.size());
    return is_ok_ && !bytes.empty();
  }

  void filter_input_until(uint64_t end) {
    while (is_ok_ && input_.get_position() < end) {
      const uint64_t remaining_bytes = end - input_.get_position();
      const Bytes window = input_.peek_bytes(std::min<uint64_t>(kChunkBytes, remaining_bytes));
      const size_t magic = std::string_view(reinterpret_cast<const char*>(window.data()), window.size()).find(ELFMAG);
      if (magic == 0 && filter_cubin(std::min(remaining_bytes, kMaxFilteredCubinBytes))) continue;
      // The window may end inside the next magic number.
      const size_t copy_size = std::min(magic, window.size() - std::min<size_t>(window.size(), SELFMAG - 1));
      if (!copy_bytes(std::max<size_t>(copy_size, 1))) return;
    }
  }

  bool filter_cubin(uint64_t limit) {
    const auto header = read_value<Elf64_Ehdr>(input_.peek_bytes(sizeof(Elf64_Ehdr)));
    if (header.e_machine != EM_CUDA || header.e_shoff > limit) return false;
    const auto parse_cubin = [&](uint64_t size) {
      return size <= limit ? Cubin::parse_image(input_.peek_bytes(size)) : std::nullopt;
    };
    const auto read_section_header = [&](uint64_t offset) {
      return read_value<Elf64_Shdr>(input_.peek_bytes(offset + kChunkBytes), offset);
    };
    std::optional<Cubin> cubin = parse_cubin(compute_file_size(header, read_section_header));
    if (cubin) cubin = parse_cubin(compute_sections_end(*cubin));
    if (!cubin) return false;

    const std::set<uint32_t> kept_sections = select_code_sections(*cubin);
    const std::string stripped =
        kept_sections.empty() ? "" : strip_cubin(*cubin, kept_sections, [](std::string_view) { return true; });
    if (code_bytes_ + stripped.size() <= budget_.max_bytes) {
      write_bytes(std::as_bytes(std::span(stripped)));
      code_bytes_ += stripped.size();
    }
    input_.skip_bytes(cubin->get_bytes().size());
    output_offsets_[input_.get_position()] = written_bytes_;
    return true;
  }

  std::set<uint32_t> select_code_sections(const Cubin& cubin) const {
    std::vector<Function> functions = cubin.list_functions();
    std::erase_if(functions, [&](const Function& entry) { return !is_loaded_code(cubin.get_section(entry.section)); });
    std::set<uint32_t> sections;
    uint64_t bytes = code_bytes_;
    for (const Function& function : functions) {
      sections.insert(function.section);
      bytes += function.code.size() + function.name.size();
    }
    if (bytes <= budget_.unfiltered_bytes) return sections;

    bool any_running = false;
    for (const Function& function : functions) {
      const bool running = function.is_kernel && budget_.may_be_running(function.name);
      if (function.is_kernel && !running) sections.erase(function.section);
      any_running |= running;
    }
    return any_running ? sections : std::set<uint32_t>();
  }

  // Maps the input offset of a section's start or end to its output offset.
  uint64_t get_output_offset(uint64_t offset) const {
    const auto& [input_offset, output_offset] = *std::prev(output_offsets_.upper_bound(offset));
    return output_offset + (offset - input_offset);
  }

  void copy_section_table(uint64_t section_count) {
    for (std::vector<Elf64_Shdr> headers; is_ok_ && section_count != 0; section_count -= headers.size()) {
      const Bytes bytes =
          input_.peek_bytes(std::min<uint64_t>(section_count, kChunkBytes / sizeof(Elf64_Shdr)) * sizeof(Elf64_Shdr));
      headers.resize(bytes.size() / sizeof(Elf64_Shdr));
      if (headers.empty()) return;
      std::memcpy(headers.data(), bytes.data(), std::span(headers).size_bytes());
      for (Elf64_Shdr& header : headers) {
        if (header.sh_type == SHT_NULL || header.sh_type == SHT_NOBITS) continue;
        const uint64_t end = get_output_offset(header.sh_offset + header.sh_size);
        header.sh_offset = get_output_offset(header.sh_offset);
        header.sh_size = end - header.sh_offset;
      }
      write_bytes(std::as_bytes(std::span(headers)));
      input_.skip_bytes(std::span(headers).size_bytes());
    }
  }

  BufferedInput input_;
  const WriteFunction& write_;
  const CodeBudget& budget_;
  std::map<uint64_t, uint64_t> output_offsets_ = {{0, 0}};  // by input offset, for the end of each cubin
  uint64_t written_bytes_ = 0;
  uint64_t code_bytes_ = 0;
  bool is_ok_ = true;
};

}  // namespace

bool filter_dump(const ReadFunction& read, const WriteFunction& write, const CodeBudget& budget) {
  return DumpFilter(read, write, budget).filter_stream();
}

bool has_assertion_exception(Bytes dump) {
  using namespace dump_format;
  const auto elf = Elf::parse_image(dump);
  for (uint32_t index = 1; elf && index < elf->get_section_count(); ++index) {
    const Section lanes = elf->get_section(index);
    if (SectionType{lanes.header.sh_type} != SectionType::lanes || lanes.header.sh_entsize == 0) continue;
    for (uint64_t offset = 0; offset < lanes.bytes.size(); offset += lanes.header.sh_entsize) {
      if (read_value<Lane>(lanes.bytes, offset).exception == Exception::assertion) return true;
    }
  }
  return false;
}

}  // namespace cuwarden::code
