// The path of the first release.
#include "kernels/contract/adjust.h"  // IWYU pragma: export
