// A PrivateUse1 device over host memory, and the calls that control it from Python.
// This is the only translation unit. pybind11 and ATen/ATen.h are left out: they would multiply the build time.
#include <pthread.h>
#include <ATen/ScalarOps.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "operators.h"

namespace npu_sim {
// `usage_path` is empty for a machine that is private to this process.
void start(c10::IntArrayRef physical_cards, int64_t capacity, std::string usage_path) {
  if (!usage_path.empty()) shared_usage.join(usage_path);
  pthread_atfork([] { usage_mutex.lock(); }, [] { usage_mutex.unlock(); },
                 [] { shared_usage.leave(), usage_mutex.unlock(); });
  for (int64_t physical : physical_cards) {
    TORCH_CHECK(physical >= 0 && physical < kMaxCards, "there is no card ", physical);
    Card& card = cards.emplace_back();
    card.physical = physical;
    card.capacity = capacity;
    card.rng = at::make_generator<Rng>(cards.size() - 1);
  }
  c10::SetAllocator(kNpu, &memory);
  c10::impl::registerDeviceGuard(kNpu, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  register_operators();
}

at::Generator default_generator(int64_t index) { return card_at(index).rng; }

// A kernel that is written in Python gets a ReduceOp whose factor it cannot read.
void premul_factor(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const auto op = stack->back().toCustomClass<c10d::ReduceOp>();
  const auto& given = static_cast<const c10d::PreMulSumSupplement&>(*op->supplement_);
  stack->back() = given.tensor_factor.defined() ? given.tensor_factor : c10::scalar_to_tensor(given.double_factor);
}
}  // namespace npu_sim

TORCH_LIBRARY(npu_sim, m) {
  m.def("start", &npu_sim::start);
  m.def("default_generator", &npu_sim::default_generator);
  m.def("premul_factor(Any op) -> Tensor", torch::CppFunction::makeFromBoxedFunction<&npu_sim::premul_factor>());
}

// Called through ctypes, which no dispatch mode can intercept. The caller checks `index`.
extern "C" {
C10_EXPORT double npu_sim_get_fraction(int index) { return npu_sim::cards[index].fraction; }

C10_EXPORT void npu_sim_set_fraction(int index, double fraction) {
  std::lock_guard lock(npu_sim::usage_mutex);
  npu_sim::cards[index].fraction = fraction;
}

C10_EXPORT bool npu_sim_is_poisoned(int index) { return npu_sim::cards[index].poisoned; }

C10_EXPORT void npu_sim_set_poisoned(int index, bool poisoned, bool silent, void (*on_use)()) {
  npu_sim::Card& card = npu_sim::cards[index];
  card.on_poisoned_use = on_use;
  card.error_pending = poisoned && !silent;
  card.poisoned = poisoned;
}
}
