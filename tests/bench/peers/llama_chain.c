// llama_chain FILE VOCAB [PARAMETER VALUE]...
//
// Prints the median microseconds that llama.cpp's sampler chain takes for a row of FILE, which
// holds raw fp32 logits. A row is sampled as by llama_sampler_sample(), which itself needs a model.
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kMaxRows = 64, kSamples = 2 * kMaxRows };

static double NowUs(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e6 * now.tv_sec + 1e-3 * now.tv_nsec;
}

static int Ascending(const void* a, const void* b) {
  const double difference = *(const double*)a - *(const double*)b;
  return (difference > 0) - (difference < 0);
}

static void Sample(struct llama_sampler* chain, const float* logits, int vocab,
                   llama_token_data* reused) {
  for (int id = 0; id < vocab; ++id) reused[id] = (llama_token_data){id, logits[id], 0};
  llama_token_data_array candidates = {.data = reused, .size = vocab, .selected = -1};
  llama_sampler_apply(chain, &candidates);
  llama_sampler_accept(chain, candidates.data[candidates.selected].id);
}

// By tokendraw's names. XTC always applies, so its probability adds nothing.
static struct llama_sampler* Filter(const char* name, double value) {
  if (strcmp(name, "top_k") == 0) return llama_sampler_init_top_k((int)value);
  if (strcmp(name, "top_p") == 0) return llama_sampler_init_top_p(value, 1);
  if (strcmp(name, "top_n_sigma") == 0) return llama_sampler_init_top_n_sigma(value);
  if (strcmp(name, "typical_p") == 0) return llama_sampler_init_typical(value, 1);
  if (strcmp(name, "xtc_threshold") == 0) return llama_sampler_init_xtc(1, value, 1, 1);
  return NULL;
}

int main(int argc, char** argv) {
  const int vocab = argc >= 3 && argc % 2 == 1 ? atoi(argv[2]) : 0;
  if (vocab <= 0) {
    fputs("usage: llama_chain FILE VOCAB [PARAMETER VALUE]...\n", stderr);
    return 2;
  }
  float* logits = calloc((size_t)kMaxRows * vocab, sizeof *logits);
  llama_token_data* reused = calloc(vocab, sizeof *reused);
  FILE* file = fopen(argv[1], "rb");
  const size_t rows = file && logits ? fread(logits, vocab * sizeof *logits, kMaxRows, file) : 0;
  if (rows == 0 || !reused) {
    fprintf(stderr, "could not read a row of %d logits from %s\n", vocab, argv[1]);
    return 1;
  }

  struct llama_sampler* chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
  for (int i = 3; i < argc; i += 2) {
    struct llama_sampler* filter = Filter(argv[i], atof(argv[i + 1]));
    if (filter) llama_sampler_chain_add(chain, filter);
  }
  llama_sampler_chain_add(chain, llama_sampler_init_dist(1));

  double us[kSamples];
  for (size_t i = 0; i < kSamples; ++i) {
    const double start = NowUs();
    Sample(chain, logits + i % rows * vocab, vocab, reused);
    us[i] = NowUs() - start;
  }
  qsort(us, kSamples, sizeof *us, Ascending);
  printf("%.2f\n", us[kSamples / 2]);
  return 0;
}
