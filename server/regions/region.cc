#include "server/regions/region.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>

#include "kernels/status.h"

namespace tokendraw {

absl::StatusOr<std::unique_ptr<Region>> Region::CreateHost(size_t bytes, Importer& importer) {
  std::unique_ptr<Region> region(new Region);
  region->memfd_ = Descriptor(memfd_create("tokendraw", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const int memfd = region->memfd();
  if (memfd < 0 || fallocate(memfd, 0, 0, static_cast<off_t>(bytes)) != 0 ||
      fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "creating a shared buffer");
  }
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
  if (mapped == MAP_FAILED) return absl::ErrnoToStatus(errno, "mapping a shared buffer");
  region->mapping_ = {static_cast<std::byte*>(mapped), bytes};
  TD_ASSIGN_OR_RETURN(region->imported_, importer.Pin(region->mapping_));
  return region;
}

absl::StatusOr<std::unique_ptr<Region>> Region::OpenDevice(const CudaHandles& handles,
                                                           Importer& importer) {
  std::unique_ptr<Region> region(new Region);
  TD_ASSIGN_OR_RETURN(region->imported_, importer.Open(handles));
  return region;
}

Region::~Region() {
  imported_.reset();
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
}

absl::StatusOr<std::span<const std::byte>> Region::Range(uint64_t offset, uint64_t bytes,
                                                         size_t alignment) const {
  if (offset % alignment != 0) {
    return BadField("logits.shared.offset", offset, "a multiple of ", alignment);
  }
  if (offset > size() || bytes > size() - offset) {
    return BadField("logits.shared.offset", offset, "such that the ", bytes,
                    " bytes of logits end within the buffer's ", size());
  }
  return imported_->bytes().subspan(offset, bytes);
}

}  // namespace tokendraw
