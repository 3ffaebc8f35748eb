// The path of the first release.
#include "kernels/contract/task.h"  // IWYU pragma: export
