// sample ROWS VOCAB [SEED [STEP]]: draws 3 tokens from each row of float32 logits on standard
// input, with top-k 50, top-p 0.9 and whatever the defaults are for the rest.
#include <stdio.h>
#include <stdlib.h>
#include <tokendraw.h>

enum { kSamples = 3 };

int main(int argc, char** argv) {
  const size_t rows = strtoul(argv[1], NULL, 10), vocab = strtoul(argv[2], NULL, 10);
  const int64_t seed = argc > 3 ? atoll(argv[3]) : 0, step = argc > 4 ? atoll(argv[4]) : 0;
  float* logits = malloc(rows * vocab * sizeof *logits);
  int32_t* tokens = malloc(rows * kSamples * sizeof *tokens);
  void* stream = NULL;
  if (fread(logits, sizeof *logits, rows * vocab, stdin) != rows * vocab) return EXIT_FAILURE;

  const tokendraw_column columns[] = {
      {"tokens", tokens, TOKENDRAW_DTYPE_I32, .width = kSamples},
      {"top_k", .integer = 50},
      {"top_p", .real = 0.9},
      {"seed", .integer = seed},
      {"offset", .integer = step},
  };
  // The last two columns are there only if their arguments are.
  const tokendraw_batch batch = {.logits = logits,
                                 .dtype = TOKENDRAW_DTYPE_F32,
                                 .rows = rows,
                                 .vocab = vocab,
                                 .columns = columns,
                                 .num_columns = argc};
  tokendraw_sampler* sampler;
  int status = tokendraw_create(&(tokendraw_options){.device = TOKENDRAW_CPU}, &sampler);
  if (status || (status = tokendraw_sample(sampler, &batch, stream))) {
    fputs(tokendraw_last_error(), stderr);
    return status;
  }
  for (size_t i = 0; i < rows * kSamples; ++i) printf("%d\n", tokens[i]);
  tokendraw_destroy(sampler);
  return EXIT_SUCCESS;
}
