// Accesses just outside a buffer of each kind of memory. All of them stay in mapped pages.
// every case: block=6 thread=9 width=4
#include "kernels.cuh"

static __device__ int device_table[101];

static __global__ void store_to_device_table(long long index) {
  device_table[select_index(index)] = 1;  // @store_to_device_table
}

// Each row is reached only through a pointer that the kernel loads. The index comes first, or else nvcc's line table
// attributes the store to select_index().
static __global__ void store_to_row(int* const* rows, long long index) {
  const long long column = select_index(index);
  rows[blockIdx.x % 2][column] = 1;  // @store_to_row
}

template <typename Element>
static Element* allocate_between_neighbors(size_t count) {
  get_output<Element>();
  Element* buffer = NEW(Element, count);  // @allocated
  CHECK(cudaMemset(buffer, 0, count * sizeof(Element)));
  allocate_zeros();
  return buffer;
}

static int** upload_rows(int* even_row, int* odd_row) {
  int* const rows[] = {even_row, odd_row};
  int** table = NEW(int*, 2);
  CHECK(cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice));
  return table;
}

// expect out-of-bounds kernel=load_at access=read width=1
CASE(load_byte_past) {
  char* in = allocate_between_neighbors<char>(1001);
  print_expected_fault_at(in, 1001, 1001);
  load_at<<<8, 128>>>(in, get_output<char>(), 1001);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_at access=read width=1
CASE(load_byte_before) {
  char* in = allocate_between_neighbors<char>(1001);
  print_expected_fault_at(in, 1001, -1);
  load_at<<<8, 128>>>(in, get_output<char>(), -1);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write width=1
CASE(store_byte_past) {
  char* out = allocate_between_neighbors<char>(37);
  print_expected_fault_at(out, 37, 37);
  store_at<<<8, 128>>>(out, 37, 'x');  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write width=1
CASE(store_byte_before) {
  char* out = allocate_between_neighbors<char>(37);
  print_expected_fault_at(out, 37, -1);
  store_at<<<8, 128>>>(out, -1, 'x');  // @launched
  wait_for_device();
}

// Only the access's last byte is outside.
// expect out-of-bounds kernel=add_at access=atomic
CASE(atomic_straddles_end) {
  char* bytes = allocate_between_neighbors<char>(403);
  print_expected_fault_at(bytes, 403, 400);
  add_at<<<8, 128>>>(reinterpret_cast<int*>(bytes), 100);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=add_at access=atomic
CASE(atomic_before) {
  int* counts = allocate_between_neighbors<int>(101);
  print_expected_fault_at(counts, 101, -1);
  add_at<<<8, 128>>>(counts, -1);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write
CASE(store_into_live_neighbor) {
  int* out = allocate_between_neighbors<int>(101);
  const long long index = NEW(int, 101) + 50 - out;
  print_expected_fault_at(out, 101, index);
  store_at<<<8, 128>>>(out, index, 1);  // @launched
  wait_for_device();
}

// Natively, the first of the new buffers has the freed one's address.
// expect use-after-free kernel=store_at access=write spread=64 block=0|1|2|3|4|5|6|7 counts=store_at:1024
CASE(store_after_address_reuse) {
  int* stale = allocate_between_neighbors<int>(101);
  CHECK(cudaFree(stale));  // @freed
  for (int i = 0; i < 50; ++i) NEW(int, 101);
  print_expected_fault_at(stale, 101, 0);
  store_at<<<8, 128>>>(stale, 0, 1);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write
CASE(store_past_pool_memory) {
  int* out = nullptr;
  CHECK(cudaMallocAsync(&out, 101 * sizeof(int), nullptr));  // @allocated
  print_expected_fault_at(out, 101, 101);
  store_at<<<8, 128>>>(out, 101, 1);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write
CASE(store_past_managed_memory) {
  int* out = nullptr;
  CHECK(cudaMallocManaged(&out, 101 * sizeof(int)));  // @allocated
  print_expected_fault_at(out, 101, 101);
  store_at<<<8, 128>>>(out, 101, 1);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_at access=read
CASE(load_past_pinned_memory) {
  int* in = nullptr;
  CHECK(cudaMallocHost(&in, 101 * sizeof(int)));  // @allocated
  print_expected_fault_at(in, 101, 101);
  load_at<<<8, 128>>>(in, get_output<int>(), 101);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_to_device_table access=write message=device_table optional=allocated
CASE(store_past_device_variable) {
  void* table = nullptr;
  CHECK(cudaGetSymbolAddress(&table, device_table));
  print_expected_fault_at(static_cast<int*>(table), 101, 101);
  store_to_device_table<<<8, 128>>>(101);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_to_row access=write
CASE(store_past_loaded_pointer) {
  int* row = allocate_between_neighbors<int>(101);
  int** table = upload_rows(row, get_output<int>());
  print_expected_fault_at(row, 101, 101);
  store_to_row<<<8, 128>>>(table, 101);  // @launched
  wait_for_device();
}

// Every even block uses the freed row.
// expect use-after-free kernel=store_to_row access=write block=0|2|4|6 spread=64 counts=store_to_row:512
CASE(store_to_freed_loaded_pointer) {
  int* row = allocate_between_neighbors<int>(101);
  int** table = upload_rows(row, get_output<int>());
  CHECK(cudaFree(row));  // @freed
  print_expected_fault_at(row, 101, 0);
  store_to_row<<<8, 128>>>(table, 0);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_at access=read counts=load_at:3,store_at:1,add_at:20
CASE(several_findings) {
  int* values = allocate_between_neighbors<int>(101);
  print_expected_fault_at(values, 101, 101);
  for (int i = 0; i < 3; ++i) load_at<<<8, 128>>>(values, get_output<int>(), 101);  // @launched
  wait_for_device();
  store_at<<<8, 128>>>(values, -1, 1);
  for (int i = 0; i < 20; ++i) add_at<<<8, 128>>>(values, 102);
  wait_for_device();
}
