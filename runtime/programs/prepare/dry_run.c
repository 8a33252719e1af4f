// Will it fit? A dry run opens the job's folder as a worker would, and plans memory for hardware that it only imagines.
#include "runtime/common/base/host.h"
#include "runtime/device/bf16_units.h"
#include "runtime/device/placement.h"
#include "runtime/device/profile.h"
#include "runtime/programs/prepare/preparation.h"
#include "runtime/train/memory_advice.h"

// Of a GPU's memory, what its context, its kernels and NCCL are taken to hold.
static const int64_t GPU_RESERVE_BYTES = (int64_t)3 << 29;

typedef struct {
    Backend profile;
    int workers;
    int64_t limit;
} Hardware;

static Hardware imagine(const Preparation *job) {
    const Spec *spec = &job->spec;
    int64_t gpus = json_integer(job->start, "gpus", 0), gpu_bytes = json_integer(job->start, "gpu_memory_bytes", 0);
    bool on_gpus = spec->device == SPEC_DEVICE_CUDA || (spec->device == SPEC_DEVICE_AUTO && gpus > 0);
    int64_t nodes = max_i64(1, spec->nodes), picked = spec->devices ? cJSON_GetArraySize(spec->devices) : gpus;
    int workers =
        (int)(spec->workers != SPEC_AUTO_WORKERS ? spec->workers : nodes * (on_gpus ? max_i64(1, picked) : 1));
    int64_t limit = spec->memory_limit_bytes, neighbours = divide_up(workers, nodes);
    if (!on_gpus) {
        int threads = (int)max_i64(1, json_integer(job->start, "threads", 1) / neighbours);
        return (Hardware){cpu_profile(threads, CPU_SCRATCH_BYTES), workers,
                          limit ? limit : host_available_memory() / neighbours};
    }
    DType dtype = precision_asked(&spec->args);
    if (!limit)
        limit = gpu_bytes ? gpu_bytes - min_i64(GPU_RESERVE_BYTES, gpu_bytes / 4) : INT64_MAX;
    return (Hardware){cuda_profile(dtype, spec->args.tf32 && dtype == DTYPE_F32, max_i64(gpu_bytes, limit)), workers,
                      limit};
}

// Every host is taken to have this one's processor.
static bool imagine_bf16(const Spec *spec, Backend *profile, Error *error) {
    Bf16Units units;
    if (!profile->host_memory || precision_asked(&spec->args) != DTYPE_BF16)
        return true;
    if (!bf16_units_choose(&units, error))
        return false;
    cpu_profile_set_bf16(profile, units.count > 0);
    return true;
}

static bool report(const Preparation *job, const MemoryPlan *plan, Error *error) {
    int64_t limit = plan->question->limit;
    Error shortage;
    if (!memory_fits(plan) && !memory_explain(plan, false, &shortage))
        link_send_event(job->link, "warning", NULL, "The job would not fit: %s", shortage.message);
    cJSON *message = channel_message("execution"), *execution = memory_describe(plan);
    bool is_bounded = limit < INT64_MAX;
    if (json_set(message, "execution", execution) && json_set(execution, "calculated", cJSON_CreateTrue()) &&
        json_set(execution, "memory_limit_bytes",
                 is_bounded ? cJSON_CreateNumber((double)limit) : cJSON_CreateNull()) &&
        json_set(execution, "fits", is_bounded ? cJSON_CreateBool(memory_fits(plan)) : cJSON_CreateNull())) {
        link_send(job->link, message);
        return true;
    }
    cJSON_Delete(message);
    return fail_memory(error);
}

static bool calculate(const Preparation *job, Inputs *inputs, Error *error) {
    Hardware hardware = imagine(job);
    MemoryQuestion question;
    MemoryPlan plan;
    if (!imagine_bf16(&job->spec, &hardware.profile, error))
        return false;
    if (job->weights.remote)
        inputs->source.unread_dtype = model_config_dtype(job->config_json);
    bool opened = memory_question_open(&question, &job->spec, inputs, &hardware.profile, hardware.workers, error);
    question.limit = hardware.limit;
    question.shares_memory = hardware.profile.host_memory && !job->spec.has.nodes;
    bool reported = opened && memory_plan(&question, &plan, error) && report(job, &plan, error);
    memory_question_close(&question);
    return reported;
}

bool prepare_dry_run(Preparation *job, Error *error) {
    if (!job->spec.dry_run)
        return true;
    Inputs inputs;
    bool calculated = inputs_open(job->job_folder, &inputs, error) &&
                      inputs_open_weights(&inputs, VERIFY_NONE, error) &&
                      inputs_open_tokens(&inputs, VERIFY_NONE, error) && calculate(job, &inputs, error);
    inputs_close(&inputs);
    return calculated;
}
