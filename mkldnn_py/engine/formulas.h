// Formulas work out a program's sizes from the numbers that a call gives, and tell whether it is right for those.
//
// Each makes one value from earlier ones. The bits of a value are an integer or a double, as its reader takes them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace engine {

class Formulas {
public:
    // "number" takes its value as `a`, and "given" a position among the call's numbers. The others take the positions
    // of earlier formulas. Throws std::invalid_argument.
    void add(const std::string &name, int64_t a, int64_t b);
    size_t size() const { return all_.size(); }

    // Returns false if a requirement fails, or if a value overflows or is not defined.
    bool evaluate(const std::vector<int64_t> &given, std::vector<int64_t> &values) const;

private:
    struct Formula {
        int function;
        int64_t a, b;
    };

    std::vector<Formula> all_;
};

}  // namespace engine
