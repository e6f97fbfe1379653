// What PyTorch asks of a device's runtime: generators, the current card, streams and events.
#pragma once
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include <chrono>

#include "memory.h"

namespace npu_sim {
struct Rng final : c10::GeneratorImpl {  // A CPU generator wearing a device label.
  at::Generator host = at::detail::createCPUGenerator();

  explicit Rng(DeviceIndex i) : GeneratorImpl(Device(kNpu, i), c10::DispatchKeySet(DispatchKey::PrivateUse1)) {}
  void set_current_seed(uint64_t seed) override { host.set_current_seed(seed); }
  uint64_t current_seed() const override { return host.current_seed(); }
  uint64_t seed() override { return host.seed(); }
  void set_offset(uint64_t offset) override { TORCH_CHECK(offset == 0, "a simulated npu generator has no offset"); }
  uint64_t get_offset() const override { return 0; }
  void set_state(const c10::TensorImpl& state) override { host.unsafeGetGeneratorImpl()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return host.unsafeGetGeneratorImpl()->get_state(); }
  Rng* clone_impl() const override {
    auto* copy = new Rng(device_.index());
    copy->host = host.clone();
    return copy;
  }
};

thread_local c10::StreamId current_stream[kMaxCards] = {};

// All work is synchronous, so a stream is a number and an event is a timestamp.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Clock = std::chrono::steady_clock;
  static Stream stream(Device d, c10::StreamId id) { return Stream(Stream::UNSAFE, {kNpu, resolve(d.index())}, id); }
  static Clock::time_point& time_of(void* event) { return *static_cast<Clock::time_point*>(event); }

  c10::DeviceType type() const override { return kNpu; }
  DeviceIndex deviceCount() const noexcept override { return cards.size(); }
  Device getDevice() const override { return {kNpu, current}; }
  void setDevice(Device d) const override { current = resolve(d.index()); }
  void uncheckedSetDevice(Device d) const noexcept override {
    if (d.has_index()) current = d.index();
  }
  Device exchangeDevice(Device d) const override { return {kNpu, std::exchange(current, resolve(d.index()))}; }
  Stream getStream(Device d) const override { return stream(d, current_stream[resolve(d.index())]); }
  Stream getDefaultStream(Device d) const override { return stream(d, 0); }
  Stream getNewStream(Device d, int) const override {
    static std::atomic<int> made;
    return stream(d, ++made);
  }
  Stream getStreamFromGlobalPool(Device d, bool) const override { return getNewStream(d, 0); }
  Stream exchangeStream(Stream s) const override {
    return stream(s.device(), std::exchange(current_stream[resolve(s.device_index())], s.id()));
  }
  void record(void** event, const Stream& stream, DeviceIndex card, c10::EventFlag) const override {
    TORCH_CHECK(card == -1 || card == stream.device_index(), "The event was recorded on another device than this stream's");
    if (!*event) *event = new Clock::time_point;
    time_of(*event) = Clock::now();
  }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(time_of(end) - time_of(start)).count();
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override { delete static_cast<Clock::time_point*>(event); }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream& s) const override { accepts_work(s.device_index()); }
  void synchronizeEvent(void*) const override { accepts_work(current); }
  void synchronizeDevice(DeviceIndex i) const override { accepts_work(i); }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return !cards.empty(); }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return cards.size(); }
  DeviceIndex getCurrentDevice() const override { return current; }
  void setCurrentDevice(DeviceIndex i) const override { current = resolve(i); }
  DeviceIndex exchangeDevice(DeviceIndex i) const override { return std::exchange(current, resolve(i)); }
  DeviceIndex maybeExchangeDevice(DeviceIndex i) const override { return exchangeDevice(i); }
  const at::Generator& getDefaultGenerator(DeviceIndex i) const override { return card_at(i).rng; }
  at::Generator getNewGenerator(DeviceIndex i) const override { return at::make_generator<Rng>(resolve(i)); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* allocator = new PinnedMemory;
    return allocator;
  }
  bool isPinnedPtr(const void* data) const override {
    std::lock_guard lock(usage_mutex);
    return pinned_blocks.count(data);
  }
  void resizePrivateUse1Bytes(const Storage& storage, size_t n) const override {
    auto fresh = charge(storage.device().index(), n);
    if (size_t keep = std::min(n, storage.nbytes())) std::memcpy(fresh.get(), storage.data(), keep);
    storage.set_data_ptr_noswap(std::move(fresh));
    storage.set_nbytes(n);
  }
};
}  // namespace npu_sim
