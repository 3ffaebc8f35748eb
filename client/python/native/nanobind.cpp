// nanobind's own library, compiled into the binding.
#define NB_BUILD
#include <nb_combined.cpp>
