// Twins: CPU-labelled tensors over the very bytes of device tensors, which a CPU kernel can work on.
#pragma once
#include "memory.h"

namespace npu_sim {
Tensor relabel(const Tensor& like, Storage storage, DispatchKey key) {
  c10::DispatchKeySet keys(key);
  if (like._is_zerotensor()) keys = keys.add(DispatchKey::ZeroTensor);  // it has no memory to read
  Tensor t = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  auto* impl = t.unsafeGetTensorImpl();
  impl->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  impl->_set_conj(like.is_conj());
  impl->_set_neg(like.is_neg());
  if (like.unsafeGetTensorImpl()->is_wrapped_number()) impl->set_wrapped_number(true);
  return t;
}

// The twins of one call. There is one per tensor and per storage, so the kernel's overlap checks still work.
class Twins {
 public:
  optional<Device> device;  // the first card among the arguments
  optional<Device> stray;   // any other device among them

  void saw(Device d) {
    if (d.type() == kNpu && !device) device = d;
    else if (d != device) stray = d;
  }

  Storage to_host(const Storage& s) {
    saw(s.device());
    if (s.device_type() != kNpu) return s;
    for (auto& twin : storages_)
      if (twin.npu.is_alias_of(s)) return twin.cpu;
    c10::DataPtr borrowed(const_cast<void*>(s.data()), Device(c10::kCPU));
    Storage cpu(Storage::use_byte_size_t(), s.nbytes(), std::move(borrowed), c10::GetCPUAllocator(), s.resizable());
    storages_.push_back({s, cpu});
    return cpu;
  }

  Tensor to_host(const Tensor& t, bool written, bool is_index) {
    if (!t.defined()) return t;
    if (!t.is_privateuseone()) {  // An accelerator takes CPU tensors only as indices and as read-only scalars.
      if (!(t.is_cpu() && (is_index || (t.dim() == 0 && !written)))) stray = t.device();
      return t;
    }
    for (auto& twin : tensors_) {
      if (!twin.npu.is_same(t)) continue;
      twin.written |= written;
      return twin.cpu;
    }
    tensors_.push_back({t, relabel(t, to_host(t.storage()), DispatchKey::CPU), written});
    return tensors_.back().cpu;
  }

  Tensor to_card(const Tensor& t) {
    if (!t.defined()) return t;
    for (auto& twin : tensors_)
      if (twin.cpu.is_same(t)) return twin.npu;
    TORCH_CHECK_NOT_IMPLEMENTED(t.layout() == c10::kStrided && !t.is_quantized() && !t.is_nested(),
                                "the simulated npu holds dense tensors only");
    return relabel(t, to_card(t.storage(), t.scalar_type()), DispatchKey::PrivateUse1);
  }

  // Make the call look as if it never ran. The kernel still runs, since only it knows the shapes of its results.
  void drop_results() {
    dropped_ = true;
    for (auto& twin : tensors_) {
      const Storage& s = twin.cpu.storage();
      if (twin.written && s.data())
        before_.push_back({s, twin.cpu.scalar_type(), std::string(static_cast<const char*>(s.data()), s.nbytes())});
    }
  }

  // The kernel may have regrown a storage (out=, resize_) or swapped it (set_).
  void write_back() {
    for (auto& saved : before_) {
      std::memcpy(saved.storage.mutable_data(), saved.bytes.data(), std::min(saved.bytes.size(), saved.storage.nbytes()));
      fill_with_garbage(saved.storage, saved.dtype, saved.bytes.size());
    }
    for (auto& [npu, cpu] : storages_) {
      if (cpu.data() == npu.data()) continue;
      if (dropped_ && !npu.data()) fill_with_garbage(cpu, c10::kByte);
      npu.set_data_ptr_noswap(charge(npu.device().index(), cpu.nbytes(), cpu));
      npu.set_nbytes(cpu.nbytes());
    }
    for (auto& [npu, cpu, written] : tensors_) {
      if (!written) continue;
      auto* impl = npu.unsafeGetTensorImpl();
      const Storage storage = to_card(cpu.storage(), cpu.scalar_type());
      if (!storage.is_alias_of(npu.storage())) impl->set_storage_keep_dtype(storage);
      if (npu.sizes() != cpu.sizes() || npu.strides() != cpu.strides() || npu.storage_offset() != cpu.storage_offset())
        impl->set_sizes_and_strides(cpu.sizes(), cpu.strides(), cpu.storage_offset());
      impl->_set_conj(cpu.is_conj());
      impl->_set_neg(cpu.is_neg());
    }
  }

 private:
  Storage to_card(const Storage& s, c10::ScalarType dtype) {
    for (auto& twin : storages_)
      if (twin.cpu.is_alias_of(s)) return twin.npu;
    if (dropped_) fill_with_garbage(s, dtype);
    c10::DataPtr adopted = charge(current, s.data() ? s.nbytes() : 0, s);
    storages_.push_back({Storage(Storage::use_byte_size_t(), s.nbytes(), std::move(adopted), &memory, true), s});
    return storages_.back().npu;
  }

  struct TensorTwin { Tensor npu, cpu; bool written; };
  struct StorageTwin { Storage npu, cpu; };
  struct Saved { Storage storage; c10::ScalarType dtype; std::string bytes; };
  c10::SmallVector<TensorTwin, 4> tensors_;
  c10::SmallVector<StorageTwin, 4> storages_;
  std::vector<Saved> before_;
  bool dropped_ = false;
};
}  // namespace npu_sim
