// What convolutions of every kind share: their geometry and their epilogue.
#pragma once

#include "operator.h"
#include "subnormals.h"

namespace engine {

Geometry read_geometry(Sizes &sizes);

// The bytes that the source and the result span.
int64_t source_bytes(const Geometry &geometry, int itemsize);
int64_t result_bytes(const Geometry &geometry, int itemsize);

class Layer : public Operator {
public:
    enum Argument { kSource, kWeights, kBias, kResult, kFirstOperand };

    bool flushes_subnormals(char *const *arguments) override;

    const Geometry &geometry() const { return geometry_; }
    int result_itemsize() const { return size_of(epilogue_.result_type); }
    bool adds_to_result() const { return epilogue_.residual.argument == kResult; }
    // Lets the operands that have a value for each position start so many rows further.
    void move_operands(char **arguments, int64_t rows) const;

protected:
    // Reads whether there is a bias, whether a truth for each row follows the operands, and then the epilogue.
    Layer(const Kernels &kernels, Settings &settings);

    // Declares a source of floats, and so many weights.
    void declare_floats(int64_t weights, Needs &needs, int itemsize = 4);
    // Declares the bias, the result and the epilogue's operands.
    void declare_output(Needs &needs);
    // Throws unless the epilogue is one that kernels of floats apply to their registers.
    void require_floats() const;

    // Tells whether any of these rows is read. A layer may give the others any finite values.
    bool are_needed(const Task &task, int64_t first, int64_t count) const {
        if (!skips_rows_) return true;
        const uint8_t *const truths = task.argument<uint8_t>(argument_count_ - 1) + first;
        return std::count(truths, truths + count, 0) < count;
    }

    const float *bias_of(const Task &task) const { return has_bias_ ? task.argument(kBias) : nullptr; }
    Output output_of(const Task &task) const {
        return {epilogue_, task.arguments, task.arguments[kResult], geometry_.result_stride};
    }

    const Kernels &kernels_;
    const bool has_bias_, skips_rows_;
    Epilogue epilogue_;
    Geometry geometry_{};
    int argument_count_ = kFirstOperand;  // up to the last operand

private:
    enum class Broadcast { kNone, kScalar, kChannel, kFull, kResult };

    Operand read_operand(Settings &settings);

    std::vector<Broadcast> broadcasts_;  // of the scale, the shift, the residual and each step
    int64_t float_weights_ = 0;
    SubnormalGuard guard_;
};

}  // namespace engine
