#pragma once

#include <bit>
#include <set>
#include <vector>

#include "agent/runtime/agent_state.h"

namespace cuwarden::agent {

// A hash table by address, with predecessor lookup. Allocators return the same addresses repeatedly, so a removed entry
// keeps its bucket, and the usual insertion or removal touches one cache line. A value that converts to false means
// none.
template <class Value>
class AddressTable {
 public:
  Value get_value(uint64_t address) const { return buckets_[find_bucket_index(address)].value; }

  // Returns the previous value.
  Value exchange_value(uint64_t address, const Value& value) {
    Bucket* bucket = &buckets_[find_bucket_index(address)];
    if (!bucket->ordered) [[unlikely]] {
      if (!value || address == kUnused) return {};
      bucket = &add_bucket(address);
    }
    return std::exchange(bucket->value, value);
  }

  Value take_value(uint64_t address) { return exchange_value(address, {}); }

  // The last value at or before `address`.
  Value find_last_up_to(uint64_t address) {
    for (const auto next = ordered_.upper_bound(address); next != ordered_.begin();) {
      Bucket& last = buckets_[find_bucket_index(*std::prev(next))];
      if (last.value) return last.value;
      last.ordered = false;
      ordered_.erase(std::prev(next));
    }
    return {};
  }

  // In the order of their addresses.
  void for_each(const auto& visit) const {
    for (const uint64_t address : ordered_) {
      if (const Value value = get_value(address)) visit(value);
    }
  }

 private:
  static constexpr uint64_t kUnused = UINT64_MAX;
  static constexpr size_t kInitialBucketCount = 64;
  static constexpr size_t kPruneBucketCount = 8192;

  struct Bucket {
    uint64_t address = kUnused;
    bool ordered = false;
    Value value{};
  };

  // The index of the bucket of `address`, or of an unused one.
  size_t find_bucket_index(uint64_t address) const {
    size_t index = mix_hash(address, 0) & mask_;
    while (buckets_[index].address != address && buckets_[index].address != kUnused) index = (index + 1) & mask_;
    return index;
  }

  [[gnu::noinline]] Bucket& add_bucket(uint64_t address) {
    if (2 * used_bucket_count_ > buckets_.size()) rehash_buckets();
    ordered_.insert(ordered_.end(), address);  // where a growing heap's next address goes
    Bucket& bucket = buckets_[find_bucket_index(address)];
    used_bucket_count_ += bucket.address == kUnused;
    return bucket = {address, true};
  }

  void rehash_buckets() {
    if (buckets_.size() >= kPruneBucketCount) {
      for (Bucket& bucket : buckets_) {
        if (!bucket.value && std::exchange(bucket.ordered, false)) ordered_.erase(bucket.address);
      }
    }
    const std::vector<Bucket> old =
        std::exchange(buckets_, std::vector<Bucket>(std::bit_ceil(std::max(3 * ordered_.size(), kInitialBucketCount))));
    mask_ = buckets_.size() - 1;
    used_bucket_count_ = ordered_.size();
    for (const Bucket& bucket : old) {
      if (bucket.ordered) buckets_[find_bucket_index(bucket.address)] = bucket;
    }
  }

  std::vector<Bucket> buckets_ = std::vector<Bucket>(kInitialBucketCount);
  size_t mask_ = kInitialBucketCount - 1;
  size_t used_bucket_count_ = 0;
  std::set<uint64_t> ordered_;
};

}  // namespace cuwarden::agent
