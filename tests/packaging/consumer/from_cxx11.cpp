#include <ingot/c_api.h>

#include <cstdio>

static_assert(__cplusplus == 201103L, "ingot::c must leave the language version alone");

int main() { std::puts(ingot_version()); }
