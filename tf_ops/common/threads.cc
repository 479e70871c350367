#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>

#include "common/device.h"

namespace pointmtl {
namespace {

// Shared with the pool's threads, which may start after the last task is done and the caller
// has returned. They then find nothing to claim and never touch `task`.
struct Job {
  const std::function<void(int64_t)>* task;
  int64_t num_tasks;
  std::atomic<int64_t> next{0};
  std::mutex mutex;
  std::condition_variable all_done;
  int64_t num_done = 0;
  std::exception_ptr failure;

  void Work() {
    int64_t claimed = 0;
    for (int64_t i; (i = next.fetch_add(1)) < num_tasks; ++claimed) {
      try {
        (*task)(i);
      } catch (...) {
        std::lock_guard<std::mutex> lock(mutex);
        if (!failure) failure = std::current_exception();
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
  for (int64_t i = 1; i < std::min<int64_t>(count_, num_tasks); ++i) {
    schedule_([job] { job->Work(); });
  }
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
