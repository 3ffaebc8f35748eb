// The path of the first release.
#include "kernels/contract/arithmetic.h"  // IWYU pragma: export
