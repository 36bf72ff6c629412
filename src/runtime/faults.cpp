#include "runtime/faults.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

/// How long a fault may go unprinted. A shorter time wakes the watching thread more often.
constexpr std::chrono::milliseconds watch_interval{20};

/// How long an exiting process waits for kernels that may yet meet bad data. A kernel that never
/// ends, such as a receive whose peer has died, delays the exit by this much.
constexpr std::chrono::seconds exit_wait{10};

/// How many streams can have a fault waiting. Further faults go to the next call on any stream.
constexpr std::size_t most_waiting = 64;

/// Stands for the stream of a captured call, since a graph can be replayed on any.
constexpr std::uintptr_t any_stream = ~std::uintptr_t{0};

std::uintptr_t key_of(CUstream_st* stream) {
  // `cudaStreamPerThread` is one handle for a different stream in each thread.
  constexpr std::uintptr_t per_thread = 2;
  thread_local char this_thread = 0;
  const auto handle = reinterpret_cast<std::uintptr_t>(stream);
  return handle == per_thread ? reinterpret_cast<std::uintptr_t>(&this_thread) : handle;
}

[[noreturn]] void raise(const FaultKind& kind, std::string_view where, const std::string& text) {
  if (kind.exception == FaultKind::index_error) fail<IndexError, Cause::data>(where, text);
  fail<ValueError, Cause::data>(where, text);
}

struct Fault {
  FaultSource source;
  BadData data;

  const char* where() const { return reinterpret_cast<const char*>(source.name); }

  [[noreturn]] void raise() const {
    detail::raise(*source.kind, where(),
                  source.kind->describe(data) + " (found on the GPU, in an earlier call)");
  }

  void print(const char* preface) const {
    std::fprintf(stderr, "gridstride: %s on cuda:%d: %s: %s\n", preface, source.device, where(),
                 source.kind->describe(data).c_str());
  }
};

/// The table that kernels write, and the faults that have been read from it but not yet raised.
class FaultLog {
 public:
  /// It is never destroyed, since kernels may outlive `main`.
  static FaultLog& instance() {
    static FaultLog* log = [] {
      // A forked child has none of its parent's faults, threads or locks.
      pthread_atfork(nullptr, nullptr, [] { log = new FaultLog(log->prints_); });
      return new FaultLog(false);
    }();
    return *log;
  }

  FaultReporter reporter(const Call& call, const FaultKind& kind) {
    std::call_once(opened_, [&] { open(); });
    const int device = call.device().index();
    used_devices_[device].store(true, std::memory_order_relaxed);
    const bool prints = prints_;
    if (prints) start_watching();
    CUstream_st* const stream = call.stream().handle;
    FaultReporter reporter{
        static_cast<FaultTable*>(cuda::map_to_device(table_, sizeof(FaultTable))),
        {&kind, call.number(), cuda::is_capturing(stream) ? any_stream : key_of(stream), device,
         prints}};
    std::string_view(call.name())
        .copy(reinterpret_cast<char*>(reporter.source.name), sizeof(reporter.source.name) - 1);
    return reporter;
  }

  void set_printing(bool on) {
    prints_ = on;
    if (on && table_ != nullptr) start_watching();
  }

  template <class Matches>
  bool holds(Matches matches) {
    if (is_quiet()) return false;
    const std::scoped_lock lock(mutex_);
    read_table();
    return std::ranges::any_of(waiting_, matches, &Fault::source);
  }

  /// Removes and returns the oldest fault whose source `matches`.
  template <class Matches>
  std::optional<Fault> take(Matches matches) {
    if (is_quiet()) return {};
    const std::scoped_lock lock(mutex_);
    read_table();
    const auto found = std::ranges::find_if(waiting_, matches, &Fault::source);
    if (found == waiting_.end()) return {};
    const Fault fault = *found;
    waiting_.erase(found);
    any_waiting_ = !waiting_.empty();
    if (fault.source.stream == any_stream) {  // the next replay's fault is a new one
      for (FaultSource& source : last_read_) {
        if (source.stream == any_stream && source.device == fault.source.device) source = {};
      }
    }
    return fault;
  }

 private:
  explicit FaultLog(bool prints) : prints_(prints) {}

  void open() {
    // Shared, or after a fork this process could move to a copy while the GPU keeps the original.
    void* const memory = mmap(nullptr, sizeof(FaultTable), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) fail<MemoryError>("fault reports", "out of host memory");
    used_devices_ = std::vector<std::atomic<bool>>(cuda::device_count());
    table_ = static_cast<FaultTable*>(memory);
    // CUDA has registered its own handlers by now, so this one runs while it still works.
    std::atexit([] { instance().fail_if_uncollected(); });
  }

  void start_watching() {
    std::call_once(watching_, [&] {
      std::thread([this] {
        for (;;) {
          std::this_thread::sleep_for(watch_interval);
          const std::scoped_lock lock(mutex_);
          read_table();
        }
      }).detach();
    });
  }

  /// The test that every call makes. It takes no lock.
  bool is_quiet() const {
    FaultTable* const table = table_;
    return table == nullptr || (std::atomic_ref(table->has_news).load() == 0 && !any_waiting_);
  }

  /// Moves new records from the table to `waiting_`. Needs the lock.
  void read_table() {
    FaultTable& table = *table_;
    if (std::atomic_ref(table.has_news).load() == 0) return;
    any_waiting_ = true;  // first, so that no other thread finds both flags clear meanwhile
    std::atomic_ref(table.has_news).store(0);
    std::vector<Fault> found;
    for (int i = 0; i < FaultTable::slot_count; ++i) {
      FaultTable::Slot& slot = table.slots[i];
      std::uint64_t call = std::atomic_ref(slot.published).load();
      if (call == 0) continue;
      const Fault fault{slot.source, slot.data};
      if (!std::atomic_ref(slot.published).compare_exchange_strong(call, 0)) continue;
      // A kernel that is still running, or a graph that is replayed, records its fault again.
      if (std::exchange(last_read_[i], fault.source).call != call) found.push_back(fault);
    }
    std::ranges::sort(found, {}, [](const Fault& fault) { return fault.source.call; });
    for (const Fault& fault : found) add(fault);
    any_waiting_ = !waiting_.empty();
  }

  void add(Fault fault) {
    if (prints_ || fault.source.is_printed != 0) fault.print("bad data");
    if (waiting_.size() >= most_waiting) fault.source.stream = any_stream;
    std::erase_if(waiting_, [&](const Fault& older) {
      return older.source.device == fault.source.device &&
             older.source.stream == fault.source.stream;
    });
    waiting_.push_back(fault);
  }

  void fail_if_uncollected() {
    for (int device = 0; device < std::ssize(used_devices_); ++device) {
      if (used_devices_[device]) cuda::wait_for_device(device, exit_wait);
    }
    bool failed = false;
    while (const std::optional<Fault> fault = take([](const FaultSource&) { return true; })) {
      fault->print("exiting with an error, since nothing collected this bad data");
      failed = true;
    }
    if (!failed) return;
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }

  std::once_flag opened_;
  std::once_flag watching_;
  std::atomic<FaultTable*> table_ = nullptr;
  std::vector<std::atomic<bool>> used_devices_;
  std::atomic<bool> prints_;
  std::atomic<bool> any_waiting_ = false;

  std::mutex mutex_;
  /// For each slot, the source of the record that was last read from it.
  std::array<FaultSource, FaultTable::slot_count> last_read_{};
  /// At most one for each stream of each device.
  std::vector<Fault> waiting_;
};

template <class Matches>
void raise_first(Matches matches) {
  if (const std::optional<Fault> fault = FaultLog::instance().take(matches)) fault->raise();
}

}  // namespace

void raise_fault(std::string_view where, const FaultKind& kind, const BadData& data) {
  raise(kind, where, kind.describe(data));
}

FaultReporter fault_reporter(const Call& call, const FaultKind& kind) {
  return FaultLog::instance().reporter(call, kind);
}

void raise_stream_fault(Device device, CUstream_st* stream) {
  const auto matches = [&](const FaultSource& source) {
    return source.device == device.index() &&
           (source.stream == any_stream || source.stream == key_of(stream));
  };
  if (!FaultLog::instance().holds(matches) || cuda::is_capturing(stream)) return;
  cuda::synchronize_stream(stream);  // so that the stream has no further fault once one is raised
  raise_first(matches);
}

void raise_device_fault(Device device) {
  raise_first([&](const FaultSource& source) { return source.device == device.index(); });
}

void raise_any_fault() {
  raise_first([](const FaultSource&) { return true; });
}

bool has_recorded_fault() {
  return FaultLog::instance().holds([](const FaultSource&) { return true; });
}

void print_faults(bool on) { FaultLog::instance().set_printing(on); }

}  // namespace gridstride::detail
