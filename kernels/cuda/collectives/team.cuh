// A team: the 1 to 16 blocks that share a row. They can do three things together.
//
// - Exchange small values, which is also the team's barrier.
// - Expose parts of their shared memory, which their peers read after the next exchange.
// - Once each, share an array and post to the first block. Both save the round trip of a read.
//
// A cluster does it through distributed shared memory. A cooperative launch has none, so each
// block keeps a mirror of its shared memory in global memory, and exposing writes there too.
//
// All threads of the team call every function here, and all get the same answer, so they always
// branch alike.
#ifndef KERNELS_CUDA_COLLECTIVES_TEAM_CUH_
#define KERNELS_CUDA_COLLECTIVES_TEAM_CUH_

#include <cooperative_groups.h>

#include "kernels/cuda/collectives/cluster.cuh"
#include "kernels/cuda/variant.cuh"

namespace tokendraw::cuda {

// Whatever a team exposes must follow this in shared memory, within kMirrorBytes of its start.
struct TeamStorage {
  Block block;
  cluster::Inbox inboxes[2];  // used in turn, since a peer may be one exchange ahead
  uint64_t shared;            // the barriers of Share and of Post
  uint64_t posted;
  std::byte* mirrors;  // the team's own, in a cooperative launch
  uint32_t exchanges;
};

// A block's place in its team.
struct Seat {
  int rank;
  int size;  // a power of two

  TD_DEVICE int halvings() const { return 31 - __clz(size); }
};

struct Nothing {
  template <typename... Ignored>
  TD_DEVICE void operator()(Ignored...) const {}
};

struct Team : Seat {
  static constexpr int kOpener = kThreads * 3 / 4;  // its warp has the least to set up

  TeamStorage& storage;
  // WarpId, such that the compiler knows it to be the same in all lanes. A branch on it then needs
  // no code for lanes that part and meet again.
  int warp = FromLane(WarpId(), 0);

  TD_DEVICE Block& block() const { return storage.block; }
  TD_DEVICE bool Leads() const { return rank == 0 && ThreadId() == 0; }
  TD_DEVICE bool clustered() const { return size > 1 && !kCooperative; }

  // These two come first, since no block may send before its peers' inboxes are open. Between them
  // a block can work by itself, while the others start.
  TD_DEVICE void Open(std::byte* mirrors = nullptr) const {
    if (kCooperative) {
      if (ThreadId() == 0) storage.mirrors = mirrors;
      if (Leads()) *At(0, &storage.exchanges) = 0;
      cooperative_groups::this_grid().sync();  // the count is 0 before any block adds to it
    }
    if (ThreadId() == kOpener) {
      storage.exchanges = 0;
      cluster::Open(storage.inboxes[0].barrier, storage.inboxes[1].barrier, storage.shared,
                    storage.posted);
    }
    if (clustered()) cluster::Arrive();
  }

  TD_DEVICE void AwaitOpen() const {
    if (clustered()) cluster::Wait();
  }

  // Comes last: a block's shared memory must outlive its peers' reads. `last` touches no peer.
  // A team that has read nothing of each other since its last exchange need not leave.
  template <typename Last = Nothing>
  TD_DEVICE void Leave(Last last = {}) const {
    if (clustered()) cluster::Arrive();
    last();
    if (clustered()) cluster::Wait();
  }

  // The team's barrier.
  TD_DEVICE void Sync() const {
    __syncthreads();  // the block's writes are done before its first warp vouches for them
    if (size == 1) return;
    if (warp == 0) Trade(Sum());
    __syncthreads();  // no warp goes on before the first has heard from every peer
  }

  // Where the block of that rank has exposed what this block has at `own`.
  template <typename T>
  TD_DEVICE T* At(int peer, T* own) const {
    if (size == 1) return own;
    if (!kCooperative) return cluster::At(peer, own);
    const auto offset = reinterpret_cast<const char*>(own) - reinterpret_cast<char*>(&storage);
    return reinterpret_cast<T*>(storage.mirrors + peer * kMirrorBytes + offset);
  }

  // Writes one value, for peers to read after the next exchange.
  template <typename T>
  TD_DEVICE void Expose(T* own, const T& value) const {
    *own = value;
    if (kCooperative) *At(rank, own) = value;
  }

  // Likewise for an array that the block has already written. `count()` is read after that.
  template <typename T, typename Count>
  TD_DEVICE void ExposeAll(T* own, Count count) const {
    if (!kCooperative) return;
    __syncthreads();  // the array is complete before it is copied
    T* mirrored = At(rank, own);
#pragma unroll 1
    for (int i = ThreadId(); i < count(); i += kThreads) mirrored[i] = own[i];
  }

  // Each block has written its equal part of `words`, before a __syncthreads. Returns all parts.
  // The first kCount threads send them, and all run `meanwhile` before they wait.
  template <int kCount, typename Meanwhile>
  TD_DEVICE const int32_t* Share(int32_t (&words)[kCount], Meanwhile meanwhile) const {
    const int each = kCount >> halvings();
    if ((size > 1) & (warp < kCount / 32)) {
      const int peer = (ThreadId() << halvings()) / unsigned{kCount};
      int32_t* word = &words[rank * each + (ThreadId() & (each - 1))];
      if (kCooperative && peer == 0) *At(0, word) = *word;
      if (!kCooperative && peer != rank) cluster::Send(peer, word, *word, storage.shared);
    }
    meanwhile();
    if (size > 1 && kCooperative) return Sync(), At(0, &words[0]);
    if (size > 1) cluster::Receive(storage.shared, 4 * (kCount - each), ThreadId() == 0);
    return words;
  }

  // For any thread: stores a word where the first block has `own`.
  TD_DEVICE void Post(uint64_t* own, uint64_t word) const {
    if (clustered()) return cluster::Send(0, own, word, storage.posted);
    *(kCooperative ? At(0, own) : own) = word;
  }

  // For the first block, after an exchange that told it how many words were posted.
  TD_DEVICE const uint64_t* Posted(uint64_t* words, int count) const {
    if (kCooperative) return At(0, words);
    if (size > 1) cluster::Receive(storage.posted, 8 * count, ThreadId() == 0);
    return words;
  }

  // The first warp of each block computes of_block(), and then combine(values) with block r's
  // value in lane r; every thread gets that result. It must follow a __syncthreads, and together
  // with that it is a Sync, unless told that no block will read what another exposes.
  // The other warps run `meanwhile`.
  template <bool kPublishes = true, typename OfBlock, typename Combine,
            typename Meanwhile = Nothing>
  TD_DEVICE auto Exchange(OfBlock of_block, Combine combine, Meanwhile meanwhile = {}) const {
    using Value = decltype(of_block());
    using Result = decltype(combine(Value()));
    if (warp == 0) {
      Value value = of_block();
      if (size > 1) value = Trade(value, kPublishes);
      const Result result = combine(LaneId() < size ? value : Value());
      if (LaneId() == 0) block().broadcast.As<Result>() = result;
    } else {
      meanwhile();
    }
    __syncthreads();  // the result, and whatever `meanwhile` wrote, before anyone reads them
    return block().broadcast.As<Result>();
  }

  // The second half of a reduction, after Block::Contribute and a __syncthreads.
  template <typename T, typename Meanwhile = Nothing>
  TD_DEVICE T ReduceContributed(Meanwhile meanwhile = {}) const {
    return Exchange([&] { return block().Contributed<T>(); },
                    [](const T& value) { return value.OverWarp(); }, meanwhile);
  }

  template <typename T>
  TD_DEVICE T Reduce(const T& value) const {
    __syncthreads();  // the last reduction has been read before its cells are reused
    block().Contribute(value);
    __syncthreads();  // every warp's part is written before the first warp reads them
    return ReduceContributed<T>();
  }

 private:
  // For the first warp: sends the value to every block, and gives lane r that of block r.
  template <typename T>
  TD_DEVICE T Trade(const T& value, bool publishes = true) const {
    const uint32_t exchange = storage.exchanges;
    cluster::Inbox& inbox = storage.inboxes[exchange % 2];
    const int peer = LaneId() & (size - 1);
    __syncwarp();  // every lane has read the count before it grows
    if (LaneId() == 0) storage.exchanges = exchange + 1;
    if (!kCooperative) {
      cluster::SendAndAwait(inbox, value, exchange / 2, rank, size, publishes);
      return inbox.from[peer].As<T>();
    }
    // The first block's mirror holds the team's one inbox, and counts the arrivals.
    if (LaneId() == 0) {
      At(0, &inbox)->from[rank].As<T>() = value;
      volatile uint32_t* arrivals = At(0, &storage.exchanges);
      __threadfence();  // this block's writes, before its arrival
      atomicAdd(const_cast<uint32_t*>(arrivals), 1);
      while (*arrivals < (exchange + 1) * size) {
      }
      __threadfence();  // the last arrival, before this block's reads
    }
    __syncwarp();  // the other lanes wait for lane 0
    return At(0, &inbox)->from[peer].As<T>();
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_COLLECTIVES_TEAM_CUH_
