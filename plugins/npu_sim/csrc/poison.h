// torch_npu's poisoned task queue: one error, and after it work is dropped in silence.
#pragma once
#include <c10/core/ScalarType.h>

#include "cards.h"

namespace npu_sim {
// Whether work handed to this card will run. Raises the queue's one error if nobody has seen it yet.
bool accepts_work(int64_t index) {
  Card& card = card_at(index);
  if (C10_LIKELY(!card.poisoned)) return true;
  if (card.on_poisoned_use) card.on_poisoned_use();
  if (!card.error_pending.exchange(false)) return false;
  for (Card& other : cards) other.error_pending = false;
  TORCH_CHECK(false, "The Inner error is reported as above. The process exits for this inner error.\n",
              "NPU function error: simulated vector core exception, error code is 507035\n",
              "[ERROR] (PID:", getpid(), ", Device:", static_cast<int>(resolve(index)),
              ", RankID:-1) ERR00100 PTA call acl api failed");
}

// Floats become large and finite. Integers become 0, which a later operator can still use as an index.
void fill_with_garbage(const Storage& storage, c10::ScalarType dtype, size_t from = 0) {
  if (!storage.data() || from >= storage.nbytes()) return;
  const int byte = c10::isIntegralType(dtype, /*includeBool=*/true) ? 0 : 0x5B;
  std::memset(static_cast<char*>(storage.mutable_data()) + from, byte, storage.nbytes() - from);
}
}  // namespace npu_sim
