#include "server/serve.h"

int main(int argc, char** argv) { return tokendraw::Serve(argc, argv); }
