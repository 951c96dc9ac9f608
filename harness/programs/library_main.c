// Runs a program that was built as a shared library with -Dmain=library_main.
int library_main(int argc, char **argv);

int main(int argc, char **argv) { return library_main(argc, argv); }
