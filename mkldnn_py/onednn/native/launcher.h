// Runs one of oneDNN's primitives on plain pointers, from any number of threads.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <atomic>
#include <memory>
#include <vector>

class Launcher {
public:
    dnnl_primitive_t primitive = nullptr;
    dnnl_engine_t engine = nullptr;
    std::vector<int> arguments;
    std::vector<const_dnnl_memory_desc_t> descs;

    ~Launcher() {
        delete spare.load();
        dnnl_primitive_destroy(primitive);
    }

    dnnl_status_t run(void *const *pointers, void *scratch) noexcept try {
        std::unique_ptr<Handles> handles(spare.exchange(nullptr));
        if (!handles) {
            handles = std::make_unique<Handles>();
            if (const dnnl_status_t status = create(*handles)) return status;
        }
        for (size_t k = 0; k < arguments.size(); ++k)
            dnnl_memory_set_data_handle(handles->args[k].memory,
                                        arguments[k] == DNNL_ARG_SCRATCHPAD ? scratch : pointers[k]);
        const dnnl_status_t status =
            dnnl_primitive_execute(primitive, handles->stream, int(arguments.size()), handles->args.data());
        delete spare.exchange(handles.release());
        return status;
    } catch (const std::bad_alloc &) {
        return dnnl_out_of_memory;
    } catch (...) {
        return dnnl_runtime_error;
    }

private:
    // What one call needs to itself. Making them takes as long as a small kernel, so a call leaves them for the next.
    struct Handles {
        dnnl_stream_t stream = nullptr;
        std::vector<dnnl_exec_arg_t> args;

        ~Handles() {
            for (const dnnl_exec_arg_t &arg : args) dnnl_memory_destroy(arg.memory);
            dnnl_stream_destroy(stream);
        }
    };
    std::atomic<Handles *> spare{nullptr};

    dnnl_status_t create(Handles &handles) const {
        for (size_t k = 0; k < arguments.size(); ++k) {
            handles.args.push_back({arguments[k], nullptr});
            if (const dnnl_status_t status = dnnl_memory_create(&handles.args[k].memory, descs[k], engine, nullptr))
                return status;
        }
        return dnnl_stream_create(&handles.stream, engine, dnnl_stream_default_flags);
    }
};
