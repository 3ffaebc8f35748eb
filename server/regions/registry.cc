#include "server/regions/registry.h"

#include <sys/random.h>

#include <cerrno>
#include <utility>

#include "kernels/status.h"

namespace tokendraw {
namespace {

constexpr ssize_t kIdBytes = 16;

absl::Status Within(const char* flag, uint64_t wanted, uint64_t used, uint64_t quota) {
  if (wanted <= quota - used) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the lease needs ", wanted, ", but ", used,
                                                   " of ", flag, "=", quota, " are in use"));
}

uint64_t& BytesOf(RegionRegistry::Usage& usage, const Region& region) {
  return region.on_device() ? usage.device_bytes : usage.host_bytes;
}

}  // namespace

absl::Status RegionRegistry::CheckQuota(uint64_t host_bytes, uint64_t device_bytes) {
  Sweep();
  const Usage used = usage();
  TD_RETURN_IF_ERROR(Within("--max_shared_buffers", 1, used.buffers, quota_.buffers));
  TD_RETURN_IF_ERROR(Within("--max_shared_bytes", host_bytes, used.host_bytes, quota_.host_bytes));
  return Within("--max_shared_device_bytes", device_bytes, used.device_bytes, quota_.device_bytes);
}

absl::StatusOr<RegionRegistry::Lease> RegionRegistry::Add(std::shared_ptr<const Region> region) {
  Lease lease{std::string(kIdBytes, '\0'), region.get()};
  if (getrandom(lease.id.data(), kIdBytes, 0) != kIdBytes) {
    return absl::ErrnoToStatus(errno, "choosing a buffer id");
  }
  const Lock lock(mutex_);
  ++usage_.buffers;
  BytesOf(usage_, *region) += region->size();
  live_.emplace(lease.id, std::move(region));
  return lease;
}

absl::StatusOr<RegionRegistry::Lease> RegionRegistry::LeaseHost(uint64_t bytes) {
  if (bytes == 0) return BadField("host_bytes", 0, "at least 1");
  TD_RETURN_IF_ERROR(CheckQuota(bytes, 0));
  TD_ASSIGN_OR_RETURN(auto region, Region::CreateHost(bytes, importer_));
  return Add(std::move(region));
}

absl::StatusOr<RegionRegistry::Lease> RegionRegistry::LeaseDevice(const CudaHandles& handles) {
  TD_ASSIGN_OR_RETURN(auto region, Region::OpenDevice(handles, importer_));
  TD_RETURN_IF_ERROR(CheckQuota(0, region->size()));
  return Add(std::move(region));
}

void RegionRegistry::Release(const std::string& id) {
  const Lock lock(mutex_);
  if (auto node = live_.extract(id)) released_.push_back(std::move(node.mapped()));
}

bool RegionRegistry::Sweep() {
  std::erase_if(released_, [this](const std::shared_ptr<const Region>& region) {
    if (region.use_count() > 1) return false;
    const Lock lock(mutex_);
    --usage_.buffers;
    BytesOf(usage_, *region) -= region->size();
    return true;
  });
  return !released_.empty();
}

absl::StatusOr<std::shared_ptr<const Region>> RegionRegistry::Find(const std::string& id) const {
  const Lock lock(mutex_);
  const auto found = live_.find(id);
  if (found != live_.end()) return found->second;
  return absl::NotFoundError("logits.shared.buffer_id names no live lease; lease the buffer again");
}

RegionRegistry::Usage RegionRegistry::usage() const {
  const Lock lock(mutex_);
  return usage_;
}

}  // namespace tokendraw
