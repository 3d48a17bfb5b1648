// Writes just outside a buffer. Small buffers share a page, so natively these access an adjacent buffer.
// every case: kernel=store_at access=write block=6 thread=9 width=4
#include "kernels.cuh"

template <typename Element = float>
static void write_outside(size_t count, long long index) {
  allocate_zeros();
  Element* out = NEW(Element, count);  // @allocated
  allocate_zeros();
  print_expected_fault_at(out, count, index);
  store_at<<<8, 128>>>(out, index, Element{1});  // @launched
  wait_for_device();
  CHECK(cudaFree(out));
}

// expect out-of-bounds
CASE(write_one_past) { write_outside(kCount, kCount); }

// expect out-of-bounds options=--guard=front
CASE(write_one_before) { write_outside(kCount, -1); }

// expect out-of-bounds evidence=canary
CASE(write_one_before_unfenced) { write_outside(kCount, -1); }

// expect out-of-bounds evidence=canary options=--guard=front
CASE(write_one_past_unfenced) { write_outside(kCount, kCount); }

// expect out-of-bounds evidence=canary
CASE(write_into_slack) { write_outside(1001, 1001); }

// expect out-of-bounds width=1 evidence=canary
CASE(terminator_past_string) { write_outside<char>(37, 37); }

// expect out-of-bounds
CASE(write_into_neighbour) { write_outside(kCount, kCount + 5000); }

// expect out-of-bounds width=8
CASE(write_past_tiny_buffer) { write_outside<double>(64, 64); }

// A large buffer is rounded up to whole pages.
// expect out-of-bounds
CASE(write_past_large_buffer) { write_outside((16 << 20) + 128, (16 << 20) + 128); }
