// A table of names as a compiler leaves it: runs of cases, lone ones, and numbers that are negative as an int.
const char *name_of(unsigned number) {
    switch (number) {
    case 0x10001: return "one";
    case 0x10002: return "two";
    case 0x10003: return "three";
    case 0x10004: return "four";
    case 0x10005: return "five";
    case 0x10007: return "seven";
    case 0x20001: return "lone";
    case 0x30001: return "first";
    case 0x30002: return "second";
    case 0x90000001: return "high";
    default: return "<no name>";
    }
}

const char *describe(const unsigned *number) {
    return *number ? name_of(*number) : "<no name>";
}
