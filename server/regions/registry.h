// The live shared buffers, by their unguessable ids, within quotas. A call holds its region, so
// one that is released during the call goes, and frees its quota, only afterwards.
//
// Find may be called from any thread; the rest belongs to one, because creating and destroying a
// region can block on the driver.
#ifndef SERVER_REGIONS_REGISTRY_H_
#define SERVER_REGIONS_REGISTRY_H_

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/mutex.h"
#include "server/regions/importer.h"
#include "server/regions/region.h"

namespace tokendraw {

class RegionRegistry {
 public:
  struct Usage {
    uint64_t buffers = 0;
    uint64_t host_bytes = 0;
    uint64_t device_bytes = 0;
  };

  struct Lease {
    std::string id;
    const Region* region;  // until Release
  };

  RegionRegistry(Usage quota, Importer& importer) : quota_(quota), importer_(importer) {}

  absl::StatusOr<Lease> LeaseHost(uint64_t bytes);
  absl::StatusOr<Lease> LeaseDevice(const CudaHandles& handles);
  void Release(const std::string& id);
  // Destroys the released regions that no call holds. Returns whether any are left.
  bool Sweep();

  absl::StatusOr<std::shared_ptr<const Region>> Find(const std::string& id) const;
  Usage usage() const;

 private:
  absl::Status CheckQuota(uint64_t host_bytes, uint64_t device_bytes);
  absl::StatusOr<Lease> Add(std::shared_ptr<const Region> region);

  const Usage quota_;
  Importer& importer_;
  std::vector<std::shared_ptr<const Region>> released_;

  mutable Mutex mutex_;
  Usage usage_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<std::string, std::shared_ptr<const Region>> live_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tokendraw

#endif  // SERVER_REGIONS_REGISTRY_H_
