// One of oneDNN's primitives, as an operator of the engine.
#pragma once

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include "engine/operators/operator.h"

class Launcher final : public engine::OperatorSource {
public:
    struct Argument {
        int name;
        const_dnnl_memory_desc_t desc;
        int64_t bytes;
    };

    dnnl_primitive_t primitive = nullptr;
    dnnl_engine_t cpu = nullptr;
    std::vector<Argument> arguments;  // the scratchpad comes last
    int threads = 1;                  // that it was made for
    mutable std::atomic<bool> has_run{false};

    ~Launcher() override { dnnl_primitive_destroy(primitive); }
    std::unique_ptr<engine::Operator> make() const override { return std::make_unique<Launch>(*this); }

private:
    // It is one item, inside which oneDNN starts a team of its own.
    class Launch final : public engine::Operator {
    public:
        explicit Launch(const Launcher &launcher) : launcher_(launcher) {}

        ~Launch() override {
            for (const dnnl_exec_arg_t &handle : handles_) dnnl_memory_destroy(handle.memory);
            dnnl_stream_destroy(stream_);
        }

        void resize(engine::Sizes &, engine::Needs &needs) override {
            engine::require(launcher_.primitive, "a generated kernel");
            if (!stream_) create_handles();
            for (const Argument &argument : launcher_.arguments) {
                if (argument.name == DNNL_ARG_SCRATCHPAD) {
                    needs.shared(argument.bytes);
                } else {
                    needs.arguments.push_back({argument.bytes, argument.name == DNNL_ARG_DST});
                }
            }
            needs.add_items(1, 0);
        }

        void run(engine::Task &task) const override {
            for (size_t index = 0; index < handles_.size(); ++index) {
                const bool is_scratch = handles_[index].arg == DNNL_ARG_SCRATCHPAD;
                dnnl_memory_set_data_handle(handles_[index].memory,
                                            is_scratch ? task.shared_scratch : task.arguments[index]);
            }
            const int saved_threads = omp_get_max_threads();
            const int saved_dynamic = omp_get_dynamic();
            omp_set_dynamic(0);
            omp_set_num_threads(launcher_.threads);
            task.failure = execute();
            omp_set_dynamic(saved_dynamic);
            omp_set_num_threads(saved_threads);
        }

    private:
        void create_handles() {
            for (const Argument &argument : launcher_.arguments) {
                handles_.push_back({argument.name, nullptr});
                if (dnnl_memory_create(&handles_.back().memory, argument.desc, launcher_.cpu, nullptr))
                    throw std::bad_alloc();
            }
            if (dnnl_stream_create(&stream_, launcher_.cpu, dnnl_stream_default_flags)) throw std::bad_alloc();
        }

        engine::Failure execute() const try {
            const dnnl_status_t status =
                dnnl_primitive_execute(launcher_.primitive, stream_, int(handles_.size()), handles_.data());
            if (status == dnnl_out_of_memory) return engine::Failure::kOutOfMemory;
            if (status != dnnl_success) return engine::Failure::kKernelFailed;
            launcher_.has_run = true;
            return engine::Failure::kNone;
        } catch (const std::bad_alloc &) {
            return engine::Failure::kOutOfMemory;
        } catch (...) {
            return engine::Failure::kKernelFailed;
        }

        const Launcher &launcher_;
        dnnl_stream_t stream_ = nullptr;
        std::vector<dnnl_exec_arg_t> handles_;
    };
};
