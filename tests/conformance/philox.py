"""The contract's random numbers: Philox4x32-10, and the race's arrival times."""

import numpy as np

GROUP = 128


def philox(key, *counter):
    """Four 32-bit words. The key and the parts of the counter may be arrays."""
    key, *parts = np.broadcast_arrays(*(np.asarray(part, np.uint64) for part in (key, *counter)))
    words, low, high = np.array(parts) % 2**32, key % 2**32, key >> 32
    for turn in range(10):
        left, right = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        keys = (low + turn * 0x9E3779B9) % 2**32, (high + turn * 0xBB67AE85) % 2**32
        mixed = (right >> 32) ^ words[1] ^ keys[0], (left >> 32) ^ words[3] ^ keys[1]
        words = np.array([mixed[0], right, mixed[1], left]) % 2**32
    return words


def draw_words(seed, offset, stream, sample):
    return philox(seed, offset % 2**32, offset >> 32, stream, sample)


def random_words(seed, offset, stream, sample):
    """The 64 bits that the cumulative draw uses."""
    words = draw_words(seed, offset, stream, sample)
    return words[1] << 32 | words[0]


def arrival_times(seed, offset, stream, sample, ids):
    """The last axis is that of `ids`, and any before it are those of `stream` and `sample`."""
    w0, w1, w2, w3 = draw_words(seed, offset, stream, sample)[..., None]

    def wait(bits):
        return -np.log((((bits[1] << 32 | bits[0]) >> 12) + 0.5) / 2.0**52)

    of_group = philox(w1 << 32 | w0, ids // GROUP, 0, w2, w3)
    own = philox(w1 << 32 | w0, ids, 1, w2, w3)
    leads = ids % GROUP == of_group[2] % GROUP
    return wait(of_group) / GROUP + np.where(leads, 0, wait(own))
