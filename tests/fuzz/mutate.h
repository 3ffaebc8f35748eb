// Seeded mutation for the fuzz tests. TOKENDRAW_FUZZ_SEED and TOKENDRAW_FUZZ_ROUNDS widen a run.
#ifndef TESTS_FUZZ_MUTATE_H_
#define TESTS_FUZZ_MUTATE_H_

#include <cstdint>
#include <cstdlib>
#include <random>
#include <span>
#include <string>
#include <string_view>

namespace tokendraw::fuzz {

inline uint64_t Setting(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text ? std::strtoull(text, nullptr, 10) : fallback;
}

inline uint64_t Rounds() { return Setting("TOKENDRAW_FUZZ_ROUNDS", 30'000); }
inline std::mt19937_64 Generator() { return std::mt19937_64(Setting("TOKENDRAW_FUZZ_SEED", 1)); }

// Small, or within a few of a power of two, where arithmetic goes wrong.
inline uint64_t EdgyNumber(std::mt19937_64& random) {
  if (random() % 2 == 0) return random() % 12;
  const uint64_t shift = random() % 65;
  return (shift == 64 ? 0 : uint64_t{1} << shift) + random() % 5 - 2;
}

inline std::string Mutate(std::string bytes, std::span<const std::string_view> words,
                          std::mt19937_64& random) {
  for (uint64_t edits = 1 + random() % 3; edits > 0 && !bytes.empty(); --edits) {
    const size_t at = random() % bytes.size();
    const size_t length = 1 + random() % 8;
    switch (random() % 6) {
      case 0:
        bytes[at] = static_cast<char>(random());
        break;
      case 1:
        bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
        break;
      case 2:
        bytes.erase(at, random() % 8 == 0 ? std::string::npos : length);
        break;
      case 3:
        bytes.insert(at, bytes.substr(random() % bytes.size(), 4 * length));
        break;
      case 4:
        bytes.replace(at, length % 3, std::to_string(EdgyNumber(random)));
        break;
      default:
        if (!words.empty()) bytes.replace(at, length % 3, words[random() % words.size()]);
    }
  }
  return bytes;
}

}  // namespace tokendraw::fuzz

#endif  // TESTS_FUZZ_MUTATE_H_
