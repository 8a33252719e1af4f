// Where a run's ranks go, and the launcher's command line.
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jobs/cluster/remote.h"
#include "runtime/common/base/arithmetic.h"

void remote_place(const Jobs *jobs, Run *run) {
    const cJSON *spec = run->job->spec;
    const char *device = json_string(spec, "device", "auto");
    // Only this host can be probed, so "auto" takes the others to be like it.
    run->on_gpus = strcmp(device, "cuda") == 0 || (strcmp(device, "auto") == 0 && jobs->fleet.present);
    int64_t per_node = run->on_gpus ? max_i64(1, gpu_count(jobs->fleet.present) / spec_gpus_per_worker(spec)) : 1;
    run->nodes = (int)json_integer(spec, "nodes", 1);
    run->workers = (int)json_integer(spec, "workers", run->nodes * per_node);
}

static int most_per_node(const Run *run) {
    return (run->workers + run->nodes - 1) / run->nodes;
}

static bool is_lost(const Job *job, const char *host) {
    const cJSON *lost;
    cJSON_ArrayForEach(lost, json_get(job->status, "lost_hosts")) {
        if (cJSON_IsString(lost) && strcmp(lost->valuestring, host) == 0)
            return true;
    }
    return false;
}

static int usable_hosts(const Cluster *cluster, const Job *job) {
    int count = 0;
    const cJSON *host;
    cJSON_ArrayForEach(host, cluster->hosts) {
        count += !is_lost(job, host->valuestring);
    }
    return count;
}

void remote_avoid_lost_host(Jobs *jobs, Run *run) {
    const Fault *fault = &run->attempt.fault;
    Job *job = run->job;
    bool has_spare = usable_hosts(&jobs->cluster, job) > run->nodes;
    if (!fault->host_lost || (run->nodes == 1 && !has_spare))
        return;
    const cJSON *earlier = json_get(job->status, "lost_hosts");
    cJSON *lost = earlier ? cJSON_Duplicate(earlier, true) : cJSON_CreateArray();
    if (lost)
        cJSON_AddItemToArray(lost, cJSON_CreateString(run->attempt.crew.members[fault->rank].host));
    job_set(jobs, job, "lost_hosts", lost);
    // A host has no GPUs to spare, and a user's program would train differently with fewer ranks.
    if (has_spare || (run->on_gpus && job_is_command(job)))
        return;
    if (run->on_gpus)
        run->workers = (int)min_i64(run->workers, (int64_t)most_per_node(run) * (run->nodes - 1));
    run->nodes--;
}

// `words` holds them one after another, each with its terminator.
PRINTF_LIKE(2) static void add_word(Buffer *words, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *word;
    int length = vasprintf(&word, format, arguments);
    va_end(arguments);
    words->failed |= length < 0;
    if (length < 0)
        return;
    buffer_append(words, word, (size_t)length + 1);
    free(word);
}

static bool add_srun_words(const Run *run, Buffer *words, Error *error) {
    bool even = run->workers % run->nodes == 0; // or Slurm chooses how many go where
    if (!even && run->on_gpus)
        return fail_field(error, ERROR_INVALID_SPEC, "workers", "on Slurm's GPUs, workers must be a multiple of nodes");
    add_word(words, "--job-name=%s", run->job_id.text);
    add_word(words, "--nodes=%d", run->nodes);
    add_word(words, "--ntasks=%d", run->workers);
    if (even)
        add_word(words, "--ntasks-per-node=%d", most_per_node(run));
    add_word(words, "--distribution=block");
    add_word(words, "--cpu-bind=none");
    add_word(words, "--wait=0");
    add_word(words, "--mpi=%s", strcmp(run->order.program, "lockstep-worker-mpi") == 0 ? "pmix" : "none");
    if (run->on_gpus)
        add_word(words, "--gpus-per-node=%d", most_per_node(run) * spec_gpus_per_worker(run->job->spec));
    Buffer excluded = {0};
    const cJSON *lost;
    cJSON_ArrayForEach(lost, json_get(run->job->status, "lost_hosts")) {
        buffer_printf(&excluded, "%s%s", excluded.length ? "," : "", lost->valuestring);
    }
    if (excluded.length)
        add_word(words, "--exclude=%s", excluded.data);
    buffer_free(&excluded);
    return true;
}

// mpirun fills the hosts in the order given, so the ranks' hosts are known by the names that the hostfile uses.
static bool add_mpirun_words(const Cluster *cluster, Run *run, Buffer *words, Error *error) {
    Buffer hosts = {0};
    int node = 0, rank = 0;
    for (const cJSON *host = cluster->hosts->child; host && node < run->nodes; host = host->next) {
        if (is_lost(run->job, host->valuestring))
            continue;
        int slots = run->workers / run->nodes + (node < run->workers % run->nodes);
        buffer_printf(&hosts, "%s%s:%d", node++ ? "," : "", host->valuestring, slots);
        for (; slots > 0; slots--, rank++)
            snprintf(run->attempt.crew.members[rank].host, sizeof run->attempt.crew.members->host, "%s",
                     host->valuestring);
    }
    const char *const fixed[] = {"--host", buffer_text(&hosts), "--map-by", "slot", "--bind-to", "none", "-np"};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        add_word(words, "%s", fixed[i]);
    add_word(words, "%d", run->workers);
    buffer_free(&hosts);
    return node == run->nodes || fail(error, ERROR_WORKER_DIED,
                                      "the job needs %d nodes, and %d of the hostfile's are left", run->nodes, node);
}

static bool start_launcher(const Cluster *cluster, Run *run, const Buffer *words, Error *error) {
    Buffer arguments = {0};
    for (const char *word = words->data; word < words->data + words->length; word += strlen(word) + 1)
        buffer_append(&arguments, &word, sizeof word);
    buffer_append(&arguments, &(const char *){NULL}, sizeof(const char *));
    Path path;
    int log = launch_log_path(&run->order, LOG_OF_LAUNCHER, &path, error)
                  ? open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
                  : -1;
    ProcessSetup setup = {.arguments = (const char *const *)arguments.data,
                          .descriptors = {-1, log, log, -1, -1},
                          .kind = cluster->kind == LAUNCHER_SLURM ? PROCESS_SRUN : PROCESS_MPIRUN};
    bool started = (log >= 0 || fail_errno(error, ERROR_IO, "cannot open %s", path.text)) &&
                   (!(words->failed || arguments.failed) || fail_memory(error)) &&
                   process_start(run->attempt.crew.processes, &setup, error);
    run->attempt.crew.process_count = started;
    if (log >= 0)
        close(log);
    buffer_free(&arguments);
    return started;
}

static bool open_gate(Jobs *jobs, Run *run, const char *path, Error *error) {
    cJSON *ticket = cJSON_CreateObject();
    cJSON_AddNumberToObject(ticket, "protocol", PROTOCOL_VERSION);
    cJSON_AddNumberToObject(ticket, "contact_seconds", remote_agent_seconds(run));
    cJSON_AddStringToObject(ticket, "rank_variable",
                            jobs->cluster.kind == LAUNCHER_SLURM ? "SLURM_PROCID" : "OMPI_COMM_WORLD_RANK");
    run->attempt.gate = gate_open(&jobs->cluster, run->workers, ticket, path, error);
    cJSON_Delete(ticket);
    return run->attempt.gate;
}

bool remote_launch(Jobs *jobs, Run *run, Error *error) {
    const Cluster *cluster = &jobs->cluster;
    if (run->workers > MAX_RANKS) // as "auto" can be, or the spec of an earlier release
        return fail_field(error, ERROR_INVALID_SPEC, "workers", "workers comes to %d, and the limit is %d",
                          run->workers, MAX_RANKS);
    // A new name each time, since hosts may remember an old file or its absence.
    Path agent, ticket = store_path(jobs->store, "jobs/%s/ticket-%lld.json", run->job_id.text,
                                    (long long)run->job->notes.launches);
    if (!path_of_program("lockstep-agent", &agent, error))
        return fail_within(error, ERROR_INTERNAL, "Lockstep is not fully installed");
    if (!folder_create(run->order.log_folder.text, error) || !open_gate(jobs, run, ticket.text, error))
        return false;
    for (int rank = 0; rank < run->workers; rank++)
        strcpy(run->attempt.crew.vitals[rank].phase, "launching");
    run->attempt.launched_at = jobs->now;
    Buffer words = {0};
    add_word(&words, "%s", cluster->program.text);
    bool placed = cluster->kind == LAUNCHER_SLURM ? add_srun_words(run, &words, error)
                                                  : add_mpirun_words(cluster, run, &words, error);
    const cJSON *argument;
    cJSON_ArrayForEach(argument, cluster->arguments) {
        add_word(&words, "%s", argument->valuestring);
    }
    add_word(&words, "%s", agent.text);
    add_word(&words, "%s", ticket.text);
    bool started = placed && start_launcher(cluster, run, &words, error);
    buffer_free(&words);
    return started;
}
