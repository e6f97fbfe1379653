// The cards that this process sees, and which of them is current.
#pragma once
#include <ATen/core/Generator.h>

#include <deque>
#include <mutex>

#include "shared_usage.h"

namespace npu_sim {
using at::Tensor;
using c10::Device;
using c10::DeviceIndex;
using c10::DispatchKey;
using c10::Storage;
using c10::Stream;
using std::optional;
constexpr auto kNpu = c10::DeviceType::PrivateUse1;

struct Card {
  int physical = 0;
  int64_t capacity = 0, used = 0, peak = 0, blocks = 0, blocks_ever = 0;
  double fraction = 1.0;
  at::Generator rng;
  std::atomic<bool> poisoned{false};
  std::atomic<bool> error_pending{false};
  void (*on_poisoned_use)() = nullptr;
};

// Never destroyed: tensors are still being freed while the process exits.
auto& cards = *new std::deque<Card>;
auto& usage_mutex = *new std::mutex;  // guards the memory figures of `cards`, and the usage file
auto& shared_usage = *new SharedUsage;
thread_local DeviceIndex current = 0;

DeviceIndex resolve(int64_t index) {
  if (index < 0) index = current;
  TORCH_CHECK(index < static_cast<int64_t>(cards.size()), "invalid device ordinal npu:", index, " (", cards.size(),
              " cards are visible)");
  return index;
}

Card& card_at(int64_t index) { return cards[resolve(index)]; }
}  // namespace npu_sim
