// The one boxed kernel that serves nearly every operator: the CPU's kernel, run on twins.
#pragma once
#include <ATen/SDPBackend.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/transformers/attention.h>
#include <torch/library.h>

#include "runtime.h"
#include "twins.h"

namespace npu_sim {
using c10::IValue;

template <class F>
void map_tensors(IValue& value, const F& f) {
  if (value.isTensor()) {
    value = f(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList mapped(value.toList().elementType());  // a new list: the caller still owns the old one
    for (const IValue& e : value.toListRef()) mapped.push_back(e.isTensor() ? IValue(f(e.toTensor())) : e);
    value = std::move(mapped);
  }
}

bool is_generator(const c10::TypePtr& type) {
  auto* maybe = type->castRaw<c10::OptionalType>();
  return (maybe ? maybe->getElementType() : type)->kind() == c10::TypeKind::GeneratorType;
}

bool is_view(const c10::FunctionSchema& schema) {
  return !schema.is_mutable() && schema.returns().size() == 1 && schema.returns()[0].alias_info();
}

at::Generator host_generator(const IValue& given, Device device) {
  const bool named = given.isGenerator() && given.toGenerator().defined();
  at::Generator generator = named ? given.toGenerator() : card_at(device.index()).rng;
  TORCH_CHECK(generator.device().type() == kNpu, "Expected a 'npu' device type for generator but found '",
              generator.device().type(), "'");
  return generator.get<Rng>()->host;
}

void call_cpu_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  try {
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  } catch (const c10::Error& e) {
    const bool host_had_room = e.msg().find("DefaultCPUAllocator") == std::string::npos;
    TORCH_CHECK_WITH(OutOfMemoryError, host_had_room, "NPU out of memory. ", e.msg());
    throw;
  }
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  if (is_view(schema)) return op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);  // metadata only
  const auto& parameters = schema.arguments();
  const bool is_copy = schema.name() == "aten::copy_";  // the only operator that may cross devices
  IValue* arguments = stack->data() + stack->size() - parameters.size();
  IValue destination = is_copy ? arguments[0] : IValue();
  IValue* generator = nullptr;
  Twins twins;
  for (size_t i = 0; i < parameters.size(); ++i) {
    IValue& value = arguments[i];
    if (value.isDevice() && value.toDevice().type() == kNpu) {
      twins.saw(Device(kNpu, resolve(value.toDevice().index())));
      value = Device(c10::kCPU);
    } else if (value.isStorage()) {
      value = twins.to_host(value.toStorage());
    } else if (is_generator(parameters[i].type())) {
      generator = &value;
    } else {
      const bool written = parameters[i].alias_info() && parameters[i].alias_info()->isWrite();
      const bool is_index = value.isOptionalTensorList();
      map_tensors(value, [&](const Tensor& t) { return twins.to_host(t, written, is_index); });
    }
  }
  const Device device = twins.device.value_or(Device(kNpu, current));
  TORCH_CHECK(is_copy || !twins.stray, "Expected all tensors to be on the same device, but found at least two devices, ",
              device, " and ", *twins.stray, "! (in ", schema.name(), ")");
  if (generator) *generator = host_generator(*generator, device);
  const bool is_transfer = is_copy && twins.stray;  // transfers bypass the task queue, so they survive poison
  if (!accepts_work(device.index()) && !is_transfer) twins.drop_results();

  c10::DeviceGuard on_card(device);
  call_cpu_kernel(op, stack);
  twins.write_back();
  if (is_copy) {
    stack->back() = std::move(destination);
    return;
  }
  for (size_t i = stack->size() - schema.returns().size(); i < stack->size(); ++i)
    map_tensors((*stack)[i], [&](const Tensor& t) { return twins.to_card(t); });
}

// Without this, attention always takes the math path and the fused operator in kernels.py is never reached.
int64_t choose_attention(const Tensor& q, const Tensor& k, const Tensor& v, const optional<Tensor>& mask, double dropout,
                         bool, optional<double>, bool) {
  const bool fused = !mask && dropout == 0 && q.dim() == 4 && q.sym_numel() > 0 && q.sym_sizes() == k.sym_sizes() &&
                     q.sym_sizes() == v.sym_sizes() && q.scalar_type() != at::kDouble;
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

void register_operators() {
  const auto host_kernel = [] { return torch::CppFunction::makeFromBoxedFunction<&run_on_host>(); };
  const auto library = [](const char* name) {
    return new torch::Library(torch::Library::IMPL, name, DispatchKey::PrivateUse1, __FILE__, __LINE__);
  };
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_attention);
  library("_")->fallback(host_kernel());
  auto* aten = library("aten");
  aten->impl("empty.memory_format", &empty);
  aten->impl("empty_strided", &empty_strided);
  aten->impl("copy_", host_kernel());
  aten->impl("addr_", host_kernel());  // addr.out recognises it by the address of an argument, which boxing changes
  // A fallback loses to a composite kernel, so claim by name each operator that has both that and a CPU kernel.
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || !op->hasKernelForDispatchKey(DispatchKey::CPU)) continue;
    if (op->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
        op->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) ||
        op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd))
      aten->impl(c10::toString(name).c_str(), host_kernel());
  }
}
}  // namespace npu_sim
