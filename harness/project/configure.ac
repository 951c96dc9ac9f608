AC_INIT([wheels], [1])
AC_PROG_CC
AC_PROG_CPP
AC_CHECK_HEADER([dlfcn.h], [], [AC_MSG_ERROR([a header that exists was not found])])
AC_SEARCH_LIBS([dlopen], [dl], [], [AC_MSG_ERROR([a function that exists was not found])])
AC_CHECK_FUNC([no_such_function], [AC_MSG_ERROR([a function that does not exist was found])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
