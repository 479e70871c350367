#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "common/device.h"

namespace pointmtl {
namespace {

// A run of tasks that one core starts with. Ops cut their rows in order, so that core mostly reads
// what it wrote in the op before, which is still in its own cache.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

size_t Core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return 0;
#endif
}

// Shared with the pool's threads, which may start after the last task is done and the caller
// has returned. They then find nothing to claim and never touch `task`.
struct Job {
  const std::function<void(int64_t)>* task;
  int64_t num_tasks;
  std::vector<Share> shares;
  std::mutex mutex;
  std::condition_variable all_done;
  int64_t num_done = 0;
  std::exception_ptr failure;

  void Work() {
    int64_t claimed = 0;
    for (size_t turn = 0, own = Core(); turn < shares.size(); ++turn) {
      Share& share = shares[(own + turn) % shares.size()];
      for (int64_t i; (i = share.next.fetch_add(1)) < share.end; ++claimed) {
        try {
          (*task)(i);
        } catch (...) {
          std::lock_guard<std::mutex> lock(mutex);
          if (!failure) failure = std::current_exception();
        }
      }
    }
    std::lock_guard<std::mutex> lock(mutex);
    num_done += claimed;
    if (num_done == num_tasks) all_done.notify_all();
  }
};

}  // namespace

void Threads::ForEach(int64_t num_tasks, const std::function<void(int64_t)>& task) const {
  const auto job = std::make_shared<Job>();
  job->task = &task;
  job->num_tasks = num_tasks;
  const int64_t workers = std::max<int64_t>(std::min<int64_t>(count_, num_tasks), 1);
  job->shares = std::vector<Share>(workers);
  for (int64_t i = 0; i < workers; ++i) {
    job->shares[i].next = i * num_tasks / workers;
    job->shares[i].end = (i + 1) * num_tasks / workers;
  }
  for (int64_t i = 1; i < workers; ++i) schedule_([job] { job->Work(); });
  job->Work();
  std::unique_lock<std::mutex> lock(job->mutex);
  job->all_done.wait(lock, [&] { return job->num_done == num_tasks; });
  if (job->failure) std::rethrow_exception(job->failure);
}

void Threads::ForEachRange(int64_t size, int64_t grain,
                           const std::function<void(int64_t, int64_t)>& task) const {
  grain = std::max<int64_t>(grain, 1);
  ForEach(DivideUp(size, grain),
          [&](int64_t i) { task(i * grain, std::min(size, (i + 1) * grain)); });
}

}  // namespace pointmtl
