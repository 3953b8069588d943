#include "formulas.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace engine {
namespace {

// clang-format off
enum Function {
    kNumber, kGiven, kRequire, kAdd, kMultiply, kFloorDivide, kMin, kMax, kAtMost, kEqual,
    kToReal, kOfFloat32, kToInteger, kRealAtMost, kRealEqual,
    kRealAdd, kRealMultiply, kRealDivide, kPower, kRoot, kLog2, kFloor, kRound, kToFloat32,
};
constexpr const char *kNames[] = {
    "number", "given", "require", "+", "*", "//", "min", "max", "<=", "==",
    "real", "of float32", "integer", "real <=", "real ==",
    "real +", "real *", "real /", "real **", "sqrt", "log2", "floor", "round", "float32",
};
// clang-format on

double real_of(int64_t bits) {
    double real;
    std::memcpy(&real, &bits, sizeof real);
    return real;
}

float float_of(int32_t bits) {
    float real;
    std::memcpy(&real, &bits, sizeof real);
    return real;
}

bool store(double real, int64_t &bits) {
    std::memcpy(&bits, &real, sizeof real);
    return std::isfinite(real);
}

bool of_reals(int function, double a, double b, int64_t &value) {
    switch (function) {
        case kToInteger:
            if (!(std::abs(a) < 0x1p63)) return false;
            value = int64_t(a);
            return true;
        case kRealAtMost:
            value = a <= b;
            return true;
        case kRealEqual:
            value = a == b;
            return true;
        case kRealAdd:
            return store(a + b, value);
        case kRealMultiply:
            return store(a * b, value);
        case kRealDivide:
            return b != 0 && store(a / b, value);
        case kPower:
            return store(std::pow(a, b), value);
        case kRoot:
            return store(std::sqrt(a), value);
        case kLog2:
            return store(std::log2(a), value);
        case kFloor:
            return store(std::floor(a), value);
        case kRound:
            return store(std::nearbyint(a), value);
        default:
            return std::abs(a) < 0x1p127 && store(float(a), value);
    }
}

bool apply(int function, int64_t a, int64_t b, int64_t &value) {
    switch (function) {
        case kRequire:
            value = a;
            return a != 0;
        case kAdd:
            return !__builtin_add_overflow(a, b, &value);
        case kMultiply:
            return !__builtin_mul_overflow(a, b, &value);
        case kFloorDivide:
            if (b <= 0) return false;
            value = a / b - (a % b < 0);
            return true;
        case kMin:
            value = std::min(a, b);
            return true;
        case kMax:
            value = std::max(a, b);
            return true;
        case kAtMost:
            value = a <= b;
            return true;
        case kEqual:
            value = a == b;
            return true;
        case kToReal:
            return store(double(a), value);
        case kOfFloat32:
            return store(float_of(int32_t(a)), value);
        default:
            return of_reals(function, real_of(a), real_of(b), value);
    }
}

}  // namespace

void Formulas::add(const std::string &name, int64_t a, int64_t b) {
    const auto found = std::find(std::begin(kNames), std::end(kNames), name);
    const int function = int(found - kNames);
    if (found == std::end(kNames)) throw std::invalid_argument("a formula has an unknown function");
    if (function > kGiven && std::max(uint64_t(a), uint64_t(b)) >= all_.size()) {
        throw std::invalid_argument("a formula reads one that does not come before it");
    }
    all_.push_back({function, a, b});
}

bool Formulas::evaluate(const std::vector<int64_t> &given, std::vector<int64_t> &values) const {
    values.resize(all_.size());
    for (size_t index = 0; index < all_.size(); ++index) {
        const auto [function, a, b] = all_[index];
        if (function == kNumber) {
            values[index] = a;
        } else if (function == kGiven) {
            if (uint64_t(a) >= given.size()) return false;
            values[index] = given[a];
        } else if (!apply(function, values[a], values[b], values[index])) {
            return false;
        }
    }
    return true;
}

}  // namespace engine
