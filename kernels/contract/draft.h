// A sequence's draft: a tree of guessed tokens, with an output for each node. Node 0 is the root,
// the position after the committed tokens, and node j + 1 is the position after draft token j.
#ifndef KERNELS_CONTRACT_DRAFT_H_
#define KERNELS_CONTRACT_DRAFT_H_

#include "kernels/contract/types.h"

namespace tokendraw {

struct Draft {
  View tokens;
  View parents;  // of each token, as in sampler.proto; none for a chain

  // -1 if the parent is not an earlier node.
  TD_SHARED int32_t ParentOf(int32_t node) const {
    if (parents.size == 0) return node - 1;
    const int64_t parent = parents[node - 1].Integer();
    return parent >= -1 && parent < node - 1 ? static_cast<int32_t>(parent) + 1 : -1;
  }

  // Calls visit(token) for the draft tokens that lead to a node.
  template <typename Visit>
  TD_SHARED void ForEachTokenTo(int32_t node, Visit visit) const {
    for (; node > 0; node = ParentOf(node)) visit(tokens[node - 1].Integer());
  }

  TD_SHARED int32_t DepthOf(int32_t node) const {
    if (parents.size == 0) return node;
    int32_t depth = 0;
    for (; node > 0; node = ParentOf(node)) ++depth;
    return depth;
  }

  // Walks the path, given drawn(node), and calls drop(node) for every node off it. A parent comes
  // before its children, so one pass does. Returns false if a parent is bad.
  template <typename Drawn, typename Drop>
  TD_SHARED bool Follow(Drawn drawn, Drop drop) const {
    bool valid = true;
    for (int32_t node = 1; node <= parents.size; ++node) valid &= ParentOf(node) >= 0;
    int32_t last = 0;
    int64_t token = valid ? drawn(0) : -1;
    for (int32_t node = 1; node <= tokens.size; ++node) {
      if (token >= 0 && ParentOf(node) == last && tokens[node - 1].Integer() == token) {
        token = drawn(last = node);
      } else {
        drop(node);
      }
    }
    return valid;
  }
};

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_DRAFT_H_
