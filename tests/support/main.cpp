#include "tests/support/catch.h"

int main(int argc, char** argv) { return ingot::test::run_tests(argc, argv); }
