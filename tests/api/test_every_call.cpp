/* Holds every public function to the conventions in core.h. Each gets a NULL or an invalid tensor
 * for one argument at a time, and the shortest options that a program could have been built with.
 * It is C++ because templates can make up arguments from a function's type. */
#include <cmath>
#include <set>
#include <string>
#include <sys/mman.h>
#include <type_traits>
#include <unistd.h>
#include <utility>
#include <vector>

#include "cxx_checks.h"
#include "scratch.h"

namespace {

/* They would start MPI or look for hardware. */
const std::set<std::string> not_called = {"coh_guest_strategy_with", "coh_tpu_strategy_with"};

/* Their comments say that they take such a handle without an error. */
const std::set<std::string> tolerant = {"coh_is_valid", "coh_is_variable", "coh_tensor_keep",
                                        "coh_tensor_release", "coh_with_mask"};

/* Their comments name another value on failure. */
const std::set<std::string> own_failure_value = {"coh_format", "coh_is_chief",
                                                 "coh_cluster_is_chief", "coh_worker_count"};

template <typename Pointer> using target_of = std::remove_cv_t<std::remove_pointer_t<Pointer>>;

template <typename T, typename = void> constexpr bool is_complete = false;
template <typename T> constexpr bool is_complete<T, std::void_t<decltype(sizeof(T))>> = true;

/* A tensor, or a pointer to an opaque object. */
template <typename T>
constexpr bool is_handle = std::is_same_v<T, coh_tensor> ||
                           (std::is_class_v<target_of<T>> && !is_complete<target_of<T>>);

template <typename T, typename = void> constexpr bool is_options = false;
template <typename T> constexpr bool is_options<T *, std::void_t<decltype(T::size)>> = true;

/* Arguments that are as good as their types alone can make them. */

template <typename T> T good() {
    using Item = target_of<T>;
    if constexpr (std::is_arithmetic_v<T>) {
        return 1;
    } else if constexpr (!std::is_pointer_v<T> || is_handle<T> || std::is_void_v<Item> ||
                         std::is_function_v<Item> || is_options<T>) {
        return T{};
    } else if constexpr (std::is_const_v<std::remove_pointer_t<T>>) {
        static Item items[COH_MAX_RANK];
        for (Item &item : items)
            item = good<Item>();
        return items;
    } else {
        static Item outputs[COH_MAX_RANK];
        return outputs;
    }
}

template <> const char *good() {
    return "rows.csv";
}
template <> const void *good() {
    static const int64_t zeros[COH_MAX_RANK] = {};
    return zeros;
}
template <> FILE *good() {
    static FILE *const sink = fopen("/dev/null", "w");
    return sink;
}
template <> coh_dtype good() {
    return COH_FLOAT32;
}
template <> coh_shape good() {
    return COH_SHAPE(1, 1);
}
template <> coh_spec good() {
    return {COH_FLOAT32, good<coh_shape>()};
}
template <> coh_tensor good() {
    return coh_ones(COH_FLOAT32, good<coh_shape>());
}
template <> coh_function_body good() {
    return [](const coh_tensor *inputs, coh_tensor *outputs, void *) { *outputs = *inputs; };
}

#define GOOD_OBJECT(type, ...)                        \
    template <> type *good() {                        \
        return __VA_ARGS__;                           \
    }                                                 \
    template <> [[maybe_unused]] const type *good() { \
        return good<type *>();                        \
    }

coh_model *compiled(coh_model *model) {
    coh_compile_with(
        model, coh_options(coh_compile_defaults, [](auto &o) { o.loss = coh_loss_named("mse"); }));
    return model;
}

GOOD_OBJECT(coh_strategy, coh_default_strategy())
GOOD_OBJECT(coh_function,
            coh_trace_with(good<coh_function_body>(), coh_options(coh_trace_defaults, [](auto &o) {
                               o.inputs = o.outputs = 1;
                           })))
GOOD_OBJECT(coh_tape, coh_tape_begin())
GOOD_OBJECT(coh_layer,
            coh_dense_with(coh_options(coh_dense_defaults, [](auto &o) { o.units = 1; })))
GOOD_OBJECT(coh_symbol,
            coh_input_with(coh_options(coh_input_defaults, [](auto &o) { o.shape[0] = 1; })))
GOOD_OBJECT(coh_model, compiled(coh_sequential(good<coh_symbol *>(), good<coh_layer *>())))
GOOD_OBJECT(coh_predictor, coh_predictor_with(good<coh_model *>(), nullptr))
GOOD_OBJECT(coh_loss, coh_loss_named("mse"))
GOOD_OBJECT(coh_metric, coh_metric_named("mse"))
GOOD_OBJECT(coh_optimizer, coh_sgd_with(nullptr))
GOOD_OBJECT(coh_schedule, coh_cosine_decay_with(1, 1, nullptr))
GOOD_OBJECT(coh_dataset,
            coh_batch_with(coh_dataset_from(good<coh_tensor>(), good<coh_tensor>()), 1, nullptr))
GOOD_OBJECT(coh_iterator, coh_iterate_with(good<coh_dataset *>(), nullptr))
GOOD_OBJECT(coh_logs, coh_evaluate_with(good<coh_model *>(), good<coh_dataset *>(), nullptr))
GOOD_OBJECT(coh_table, coh_table_open_with("table.csv", nullptr))
GOOD_OBJECT(coh_checkpoints, coh_checkpoints_in_with("run", nullptr))
GOOD_OBJECT(coh_safetensors,
            (coh_model_save_safetensors_with(good<coh_model *>(), "weights", nullptr),
             coh_safetensors_open("weights")))
GOOD_OBJECT(coh_profile, coh_profile_new())

/* The checks */

template <typename T> bool is_failure(T result) {
    if constexpr (std::is_same_v<T, coh_status>)
        return result != COH_OK;
    else if constexpr (std::is_same_v<T, coh_tensor>)
        return !coh_is_valid(result);
    else if constexpr (std::is_floating_point_v<T>)
        return std::isnan(result);
    else if constexpr (std::is_integral_v<T>)
        return static_cast<int64_t>(result) <= 0;
    else if constexpr (std::is_pointer_v<T>)
        return result == nullptr;
    else
        return true;
}

struct outcome {
    coh_status error;
    bool gave_failure;
};

/* Options that have no field but their size, in front of memory that cannot be touched. */
void *shortest_options() {
    static const size_t page = sysconf(_SC_PAGESIZE);
    static char *const pages = static_cast<char *>(
        mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);
    size_t *size = reinterpret_cast<size_t *>(pages + page) - 1;
    *size = sizeof *size;
    return size;
}

/* The argument at `place` is invalid if it is a tensor, and is `pointer` if it is one. */
struct change {
    size_t place;
    void *pointer;
};

template <typename T> T argument(size_t place, change made) {
    if (place != made.place) {
        const T value = good<T>();
        assert_no_error();
        return value;
    }
    if constexpr (std::is_pointer_v<T>)
        return reinterpret_cast<T>(made.pointer);
    return T{};
}

using any_function = void (*)();

template <typename Result, typename... Args> struct caller {
    template <size_t... places>
    static bool gives_failure(any_function erased, [[maybe_unused]] change made) {
        const auto function = reinterpret_cast<Result (*)(Args...)>(erased);
        if constexpr (std::is_void_v<Result>)
            return function(argument<Args>(places, made)...), true;
        else
            return is_failure(function(argument<Args>(places, made)...));
    }
};

enum class kind { other, pointer, handle, options };

template <typename T>
constexpr kind kind_of = is_options<T>          ? kind::options
                         : is_handle<T>         ? kind::handle
                         : std::is_pointer_v<T> ? kind::pointer
                                                : kind::other;

void check_arguments(const char *name, any_function function,
                     bool (*gives_failure)(any_function, change),
                     std::initializer_list<kind> kinds) {
    const auto call = [&](change made) {
        coh_error_clear();
        const coh_scope scope = coh_scope_begin();
        const bool gave_failure = gives_failure(function, made);
        coh_scope_end(scope);
        return outcome{coh_error_status(), gave_failure};
    };
    for (size_t place = 0; place < kinds.size(); place++) {
        const kind each = kinds.begin()[place];
        if (each == kind::other)
            continue;
        const outcome got = call({place, nullptr}); /* some are optional, but none may crash */
        if (each == kind::options)
            assert_int_equal(call({place, shortest_options()}).error, got.error);
        if (each != kind::handle || tolerant.count(name))
            continue;
        if (got.error == COH_OK)
            fail_msg("a bad argument %zu raises no error", place + 1);
        if (!got.gave_failure && !own_failure_value.count(name))
            fail_msg("with a bad argument %zu, the result is no failure", place + 1);
    }
}

template <typename Result, typename... Args, size_t... places>
void check_places(const char *name, Result (*function)(Args...), std::index_sequence<places...>) {
    check_arguments(name, reinterpret_cast<any_function>(function),
                    caller<Result, Args...>::template gives_failure<places...>, {kind_of<Args>...});
}

template <typename Result, typename... Args>
void check(const char *name, Result (*function)(Args...)) {
    check_places(name, function, std::index_sequence_for<Args...>{});
}

template <typename Options> void check(const char *, void (*defaults)(Options *, size_t)) {
    defaults(nullptr, sizeof(Options));
    defaults(static_cast<Options *>(shortest_options()), sizeof(size_t));
    Options whole;
    defaults(&whole, sizeof whole);
    assert_int_equal(whole.size, sizeof whole);
}

void check(const char *, coh_status (*function)(coh_status, const char *, ...)) {
    coh_error_clear();
    assert_int_equal(function(COH_ERROR_IO, "%d", 7), COH_ERROR_IO);
    assert_string_equal(coh_error_message(), "7");
}

int set_up(void **state) {
    const char table[] = "x,y\n1,2\n";
    return scratch_enter(state) || coh_save_bytes("table.csv", table, sizeof table - 1);
}

} // namespace

int main() {
    const CMUnitTest all[] = {
#define FUNCTION(name) {#name, [](void **) { check(#name, name); }, nullptr, nullptr, nullptr},
#include "functions.inc"
    };
    std::vector<CMUnitTest> tests;
    for (const CMUnitTest &test : all)
        if (!not_called.count(test.name))
            tests.push_back(test);
    return _cmocka_run_group_tests("every call", tests.data(), tests.size(), set_up, scratch_leave);
}
