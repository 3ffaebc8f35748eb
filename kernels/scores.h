// The path of the first release.
#include "kernels/contract/scores.h"  // IWYU pragma: export
