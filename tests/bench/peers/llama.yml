# The peer of the CPU comparison.
channels: [conda-forge, nodefaults]
dependencies:
  - llama.cpp=9222=cpu_*
