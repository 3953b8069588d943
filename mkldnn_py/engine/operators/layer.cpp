#include "layer.h"

namespace engine {
namespace {

constexpr int64_t kMostStep = 1 << 20;  // for a kernel's size, its stride, its dilation and the padding

Axis read_axis(Sizes &sizes) {
    Axis axis;
    axis.size = sizes.next();
    axis.result = sizes.next();
    axis.kernel = sizes.next(1, kMostStep);
    axis.stride = sizes.next(1, kMostStep);
    axis.dilation = sizes.next(1, kMostStep);
    axis.before = sizes.next(0);
    axis.after = sizes.next(0);
    return axis;
}

int64_t reach_of(const Axis &axis) {
    return product({std::max(axis.size, axis.result), axis.stride}) + axis.span() + axis.before;
}

Bounds read_bounds(Settings &settings) { return {settings.number(), settings.number(), settings.number()}; }

Type read_type(Settings &settings) { return Type(settings.choice({"float32", "uint8", "bfloat16", "int32", ""})); }

}  // namespace

Geometry read_geometry(Sizes &sizes) {
    Geometry geometry{sizes.next(1, kMostBytes), sizes.next(), sizes.next(), sizes.next()};
    geometry.source_stride = sizes.next(product({geometry.groups, geometry.inputs}));
    geometry.result_stride = sizes.next(product({geometry.groups, geometry.outputs}));
    const int64_t rank = sizes.next(0, 3);
    if (rank > 2) geometry.depth = read_axis(sizes);
    if (rank > 1) geometry.height = read_axis(sizes);
    if (rank > 0) geometry.width = read_axis(sizes);
    // With these, no offset that a kernel works out can overflow, even outside the source.
    product(
        {geometry.batch, reach_of(geometry.depth), geometry.height.size, geometry.width.size, geometry.source_stride});
    product({reach_of(geometry.height), geometry.width.size, geometry.source_stride});
    product({reach_of(geometry.width), geometry.source_stride});
    product({geometry.depth.kernel, geometry.height.kernel, geometry.width.kernel});
    result_bytes(geometry, 1);
    return geometry;
}

int64_t source_bytes(const Geometry &geometry, int itemsize) {
    const int64_t positions = product({geometry.batch, geometry.depth.size, geometry.height.size, geometry.width.size});
    return product({product({positions - 1, geometry.source_stride}) + geometry.groups * geometry.inputs, itemsize});
}

int64_t result_bytes(const Geometry &geometry, int itemsize) {
    const int64_t rows =
        product({geometry.batch, geometry.depth.result, geometry.height.result, geometry.width.result});
    return product({product({rows - 1, geometry.result_stride}) + geometry.channels(), itemsize});
}

Layer::Layer(const Kernels &kernels, Settings &settings)
    : kernels_(kernels), has_bias_(settings.flag()), skips_rows_(settings.flag()) {
    epilogue_.scale = read_operand(settings);
    epilogue_.shift = read_operand(settings);
    epilogue_.requantizes = settings.flag();
    epilogue_.inner = read_bounds(settings);
    epilogue_.residual = read_operand(settings);
    epilogue_.residual_type = read_type(settings);
    epilogue_.residual_scale = settings.number();
    epilogue_.residual_zero = settings.number();
    epilogue_.outer = read_bounds(settings);
    epilogue_.result_type = read_type(settings);
    const float zero = settings.number();
    require(zero >= 0 && zero <= 255, "a byte for its zero point");
    epilogue_.result_zero = int(zero);

    const Broadcast scale = broadcasts_[0], shift = broadcasts_[1], residual = broadcasts_[2];
    const Type type = epilogue_.residual_type;
    require(scale <= Broadcast::kChannel, "one scale, or one for each channel");
    require(shift == Broadcast::kNone || shift == Broadcast::kChannel, "a shift for each channel");
    require(residual == Broadcast::kNone ? type == Type::kNone : residual >= Broadcast::kFull && type <= Type::kBfloat,
            "a residual of full size, with its type");
    require(residual != Broadcast::kResult || type == epilogue_.result_type, "a residual of the result's type");
    require(epilogue_.result_type != Type::kNone && !(epilogue_.requantizes && type == Type::kBfloat), "known types");

    while (settings.are_left()) {
        const std::string name = settings.word();
        PostOp step{nullptr, {settings.number(), settings.number()}, read_operand(settings)};
        step.loop = kernels.find_loop((name + (step.operand.argument == kNoArgument ? " f4 f4" : " f4 f4 f4")).c_str());
        require(step.loop && broadcasts_.back() != Broadcast::kResult, "steps that have a loop");
        epilogue_.steps.push_back(step);
    }
    argument_count_ += skips_rows_;
}

Operand Layer::read_operand(Settings &settings) {
    const auto broadcast = Broadcast(settings.choice({"", "scalar", "channel", "full", "result"}));
    broadcasts_.push_back(broadcast);
    if (broadcast == Broadcast::kNone) return {};
    return {broadcast == Broadcast::kResult ? kResult : argument_count_++, 0, broadcast != Broadcast::kScalar};
}

void Layer::declare_floats(int64_t weights, Needs &needs, int itemsize) {
    needs.reads(source_bytes(geometry_, 4));
    needs.reads(product({weights, itemsize}), itemsize);
    float_weights_ = itemsize == 4 ? weights : 0;
}

bool Layer::flushes_subnormals(char *const *arguments) {
    const auto floats = [&](Argument index) { return reinterpret_cast<const float *>(arguments[index]); };
    return float_weights_ && guard_.may_flush(geometry_, floats(kSource), floats(kWeights), float_weights_);
}

void Layer::declare_output(Needs &needs) {
    const int64_t channels = geometry_.channels();
    if (needs.arguments.size() == kBias) needs.reads(has_bias_ ? 4 * channels : 0);
    const int result_itemsize = size_of(epilogue_.result_type);
    needs.writes(result_bytes(geometry_, result_itemsize), result_itemsize);
    const Broadcast *broadcast = broadcasts_.data();
    const auto declare = [&](Operand &operand, int itemsize) {
        const Broadcast own = *broadcast++;
        operand.row_stride = own == Broadcast::kFull     ? channels
                             : own == Broadcast::kResult ? geometry_.result_stride
                                                         : 0;
        if (own == Broadcast::kScalar) needs.reads(itemsize, itemsize);
        if (own == Broadcast::kChannel) needs.reads(channels * itemsize, itemsize);
        if (own == Broadcast::kFull) needs.reads(product({geometry_.rows(), channels, itemsize}), itemsize);
    };
    declare(epilogue_.scale, 4);
    declare(epilogue_.shift, 4);
    declare(epilogue_.residual, size_of(epilogue_.residual_type));
    for (PostOp &step : epilogue_.steps) declare(step.operand, 4);
    if (skips_rows_) needs.reads(geometry_.rows(), 1);
}

void Layer::move_operands(char **arguments, int64_t rows) const {
    const auto move = [&](const Operand &operand, int itemsize) {
        if (operand.row_stride) arguments[operand.argument] += rows * operand.row_stride * itemsize;
    };
    move(epilogue_.residual, size_of(epilogue_.residual_type));
    for (const PostOp &step : epilogue_.steps) move(step.operand, 4);
}

void Layer::require_floats() const {
    const Type residual = epilogue_.residual_type;
    const bool are_floats =
        epilogue_.result_type == Type::kFloat && (residual == Type::kFloat || residual == Type::kNone);
    require(are_floats && !epilogue_.requantizes, "an epilogue of floats");
}

}  // namespace engine
