// Card memory: host memory that is charged to a card.
#pragma once
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <map>

#include "poison.h"

namespace npu_sim {
int64_t free_bytes(const Card& card) {
  return std::max<int64_t>(card.capacity - card.used - shared_usage.held_by_others(card.physical), 0);
}

struct Block {  // One charge against one card, and the host memory behind it.
  Card& card;
  const int64_t bytes;
  Storage host;

  Block(DeviceIndex index, int64_t n) : card(card_at(index)), bytes(n) {
    if (n == 0) return;
    std::lock_guard lock(usage_mutex);
    const int64_t allowed = card.fraction * card.capacity;
    const bool fits =
        n <= allowed - card.used && shared_usage.grow(card.physical, card.used, card.used + n, card.capacity);
    TORCH_CHECK_WITH(OutOfMemoryError, fits, "NPU out of memory. Tried to allocate ", n, " bytes (NPU ",
                     static_cast<int>(index), "; ", card.capacity, " bytes total capacity; ", card.used,
                     " already allocated; ", free_bytes(card), " free; ", allowed, " allowed)");
    card.peak = std::max(card.peak, card.used += n);
    ++card.blocks;
    ++card.blocks_ever;
  }
  ~Block() {
    if (bytes == 0) return;
    std::lock_guard lock(usage_mutex);
    shared_usage.shrink(card.physical, card.used -= bytes);
    --card.blocks;
  }
};

// Charge `n` bytes to a card. They are new bytes, or those of `host`, which is adopted without a copy.
c10::DataPtr charge(DeviceIndex card, size_t n, Storage host = {}) {
  auto block = std::make_unique<Block>(card, n);
  block->host = host ? std::move(host) : Storage(Storage::use_byte_size_t(), n, c10::GetCPUAllocator());
  void* data = block->host.mutable_data();
  return {data, block.release(), [](void* p) { delete static_cast<Block*>(p); }, Device(kNpu, card)};
}

struct Memory final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t n) override { return charge(current, n); }
  void copy_data(void* to, const void* from, size_t n) const override { default_copy_data(to, from, n); }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, Stream) override {}
  void resetAccumulatedStats(DeviceIndex) override {}
  void resetPeakStats(DeviceIndex index) override {
    std::lock_guard lock(usage_mutex);
    card_at(index).peak = card_at(index).used;
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
    std::lock_guard lock(usage_mutex);
    const Card& card = card_at(index);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0].current = stats.reserved_bytes[0].current = card.used;
    stats.allocated_bytes[0].peak = stats.reserved_bytes[0].peak = card.peak;
    stats.allocation[0].current = card.blocks;
    stats.allocation[0].allocated = card.blocks_ever;
    return stats;
  }
  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) override {
    std::lock_guard lock(usage_mutex);
    return {free_bytes(card_at(index)), card_at(index).capacity};
  }
};
auto& memory = *new Memory;

auto& pinned_blocks = *new std::map<const void*, c10::DataPtr>;
struct PinnedMemory final : c10::Allocator {
  static void release(void* data) {
    std::lock_guard lock(usage_mutex);
    pinned_blocks.erase(data);
  }
  c10::DataPtr allocate(size_t n) override {
    auto host = c10::GetCPUAllocator()->allocate(std::max<size_t>(n, 1));
    void* data = host.get();
    std::lock_guard lock(usage_mutex);
    pinned_blocks.emplace(data, std::move(host));
    return {data, data, &release, Device(c10::kCPU)};
  }
  void copy_data(void* to, const void* from, size_t n) const override { default_copy_data(to, from, n); }
};

// Reused host memory may hold the right answer, which would let a dropped operator pass a health probe.
Tensor garbage_if_poisoned(Tensor fresh) {
  if (cards[current].poisoned) fill_with_garbage(fresh.storage(), fresh.scalar_type());
  return fresh;
}

// Allocation is native so that a request which cannot fit fails before the host is asked for it.
Tensor empty(c10::IntArrayRef size, optional<at::ScalarType> dtype, optional<at::Layout>, optional<Device> device,
             optional<bool> pin, optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pin.value_or(false), "Only dense CPU tensors can be pinned");
  c10::OptionalDeviceGuard on_card(device);
  return garbage_if_poisoned(at::detail::empty_generic(size, &memory, c10::DispatchKeySet(DispatchKey::PrivateUse1),
                                                       c10::dtype_or_default(dtype), format));
}

Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, optional<at::ScalarType> dtype,
                     optional<at::Layout>, optional<Device> device, optional<bool>) {
  c10::OptionalDeviceGuard on_card(device);
  return garbage_if_poisoned(at::detail::empty_strided_generic(
      size, stride, &memory, c10::DispatchKeySet(DispatchKey::PrivateUse1), c10::dtype_or_default(dtype)));
}
}  // namespace npu_sim
