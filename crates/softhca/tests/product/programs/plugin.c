/* A library with a buffer to register. */
char buffer[1 << 16];
