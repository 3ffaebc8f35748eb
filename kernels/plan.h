// The path of the first release.
#include "kernels/contract/plan.h"  // IWYU pragma: export
