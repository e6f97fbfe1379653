// The memory that every process of one machine holds on each physical card.
//
// The usage file is mapped, and has one row per process. A process writes only its own row and holds a lock on one
// byte of the file for it. The kernel drops that lock when the process dies, so a row without a lock is stale.
#pragma once
#include <c10/util/Exception.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <string>

namespace npu_sim {
constexpr int kMaxCards = 16;  // MAX_CARDS in machine.py

// Not thread-safe: callers hold `usage_mutex`.
class SharedUsage {
 public:
  void join(const std::string& path) {
    file_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    TORCH_CHECK(file_ >= 0, "cannot open ", path, ": ", std::strerror(errno));
    const int error = posix_fallocate(file_, 0, sizeof(Table));  // or a full disk would be a SIGBUS later
    TORCH_CHECK(error == 0, "cannot write ", path, ": ", std::strerror(error));
    void* mapped = mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
    TORCH_CHECK(mapped != MAP_FAILED, "cannot map ", path, ": ", std::strerror(errno));
    auto* table = static_cast<Table*>(mapped);
    Turn turn(*this);
    int row = 0;
    while (row < kMaxProcesses && !lock(row, F_WRLCK)) ++row;
    TORCH_CHECK(row < kMaxProcesses, "cannot lock a row of ", path, ": ", std::strerror(errno));
    table_ = table;
    row_ = row;
    clear(row);
    if (table->rows_used <= row) table->rows_used = row + 1;
  }

  // A forked child inherits the mapping but not the lock, and must not write to its parent's row.
  void leave() { table_ = nullptr; }

  // Raise this process's bytes on a card from `held` to `wanted`, if the card has room.
  bool grow(int card, int64_t held, int64_t wanted, int64_t capacity) {
    if (!table_) return wanted <= capacity;
    if (try_grow(card, held, wanted, capacity)) return true;
    Turn turn(*this);  // Two racing processes may both have stepped back. In turn, one of them wins.
    forget_the_dead();
    return try_grow(card, held, wanted, capacity);
  }

  void shrink(int card, int64_t held) {
    if (table_) table_->rows[row_][card].store(held, std::memory_order_release);
  }

  int64_t held_by_others(int card) {
    if (!table_) return 0;
    Turn turn(*this);
    forget_the_dead();
    return sum_of_others(card);
  }

 private:
  static constexpr int kMaxProcesses = 1024;
  static constexpr int kTurnByte = kMaxProcesses;
  struct Table {
    std::atomic<int64_t> rows[kMaxProcesses][kMaxCards];
    std::atomic<int> rows_used;
  };
  struct Turn {
    SharedUsage& shared_usage;
    explicit Turn(SharedUsage& l) : shared_usage(l) {
      while (!shared_usage.lock(kTurnByte, F_WRLCK, F_SETLKW) && errno == EINTR) {}
    }
    ~Turn() { shared_usage.lock(kTurnByte, F_UNLCK); }
  };

  bool lock(int byte, short type, int command = F_SETLK) {
    struct flock range = {};
    range.l_type = type;
    range.l_whence = SEEK_SET;
    range.l_start = byte;
    range.l_len = 1;
    return fcntl(file_, command, &range) == 0;
  }

  // Write, then look again: of two processes that race for the last bytes, at least one sees the other.
  bool try_grow(int card, int64_t held, int64_t wanted, int64_t capacity) {
    if (wanted > capacity - sum_of_others(card)) return false;
    table_->rows[row_][card] = wanted;
    if (wanted <= capacity - sum_of_others(card)) return true;
    table_->rows[row_][card] = held;
    return false;
  }

  int64_t sum_of_others(int card) const {
    int64_t sum = 0;
    for (int row = 0, end = table_->rows_used; row < end; ++row)
      if (row != row_) sum += table_->rows[row][card];
    return sum;
  }

  void forget_the_dead() {
    for (int row = 0, end = table_->rows_used; row < end; ++row) {
      if (row == row_ || !lock(row, F_WRLCK)) continue;
      clear(row);
      lock(row, F_UNLCK);
    }
  }

  void clear(int row) {
    for (auto& bytes : table_->rows[row]) bytes = 0;
  }

  Table* table_ = nullptr;  // null for a machine that is private to this process
  int file_ = -1, row_ = -1;
};
}  // namespace npu_sim
