// A receiver in C++ whose handler throws and catches for every message. One exception is not caught.
#include "framed.h"
#include <stdexcept>
#include <string>
#include <vector>

namespace window {
HANDLER void resize(uint64_t size) {
    std::vector<std::string> rows(3, std::string(100, ' '));
    rows.at(size).clear();
}

HANDLER void report_rejection(uint64_t size) {
    if (size > 1000)
        throw std::logic_error("no such size");
}
}

int main() {
    start_sender("stream", send_sizes);
    for (message request; receive(&request);) {
        try {
            window::resize(word_at(&request, 0));
        } catch (const std::out_of_range &error) {
            window::report_rejection(word_at(&request, 0));
            transmit(0, error.what(), strlen(error.what()));
            continue;
        }
        transmit(0, "resized", 7);
    }
}
