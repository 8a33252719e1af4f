#include "jobs/launch/launcher.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"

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

static bool add_srun_words(const Crew *crew, const LaunchOrder *order, const ClusterOrder *spread, Buffer *words,
                           Error *error) {
    int most_per_node = (int)divide_up(crew->size, spread->nodes);
    bool even = crew->size % spread->nodes == 0; // or Slurm chooses how many go where
    if (!even && spread->gpus_per_worker)
        return fail_field(error, ERROR_INVALID_SPEC, "workers", "on Slurm's GPUs, workers must be a multiple of nodes");
    add_word(words, "--job-name=%s", spread->job_id);
    add_word(words, "--nodes=%d", spread->nodes);
    add_word(words, "--ntasks=%d", crew->size);
    if (even)
        add_word(words, "--ntasks-per-node=%d", most_per_node);
    add_word(words, "--distribution=block");
    add_word(words, "--cpu-bind=none");
    add_word(words, "--wait=0");
    add_word(words, "--mpi=%s", strcmp(order->program, "lockstep-worker-mpi") == 0 ? "pmix" : "none");
    if (spread->gpus_per_worker)
        add_word(words, "--gpus-per-node=%d", most_per_node * spread->gpus_per_worker);
    Buffer excluded = {0};
    const cJSON *lost;
    cJSON_ArrayForEach(lost, spread->lost_hosts) {
        buffer_printf(&excluded, "%s%s", excluded.length ? "," : "", lost->valuestring);
    }
    if (excluded.length)
        add_word(words, "--exclude=%s", excluded.data);
    buffer_free(&excluded);
    return true;
}

// mpirun fills the hosts in the order given, so the ranks' hosts are known by the names that the hostfile uses.
static bool add_mpirun_words(Crew *crew, const ClusterOrder *spread, Buffer *words, Error *error) {
    Buffer hosts = {0};
    int node = 0, rank = 0;
    for (const cJSON *host = spread->cluster->hosts->child; host && node < spread->nodes; host = host->next) {
        if (json_has_string(spread->lost_hosts, host->valuestring))
            continue;
        int slots = crew->size / spread->nodes + (node < crew->size % spread->nodes);
        buffer_printf(&hosts, "%s%s:%d", node++ ? "," : "", host->valuestring, slots);
        for (; slots > 0; slots--, rank++)
            snprintf(crew->members[rank].host, sizeof crew->members->host, "%s", host->valuestring);
    }
    const char *const fixed[] = {"--host", buffer_text(&hosts), "--map-by", "slot", "--bind-to", "none", "-np"};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        add_word(words, "%s", fixed[i]);
    add_word(words, "%d", crew->size);
    buffer_free(&hosts);
    return node == spread->nodes ||
           fail(error, ERROR_WORKER_DIED, "the job needs %d nodes, and %d of the hostfile's are left", spread->nodes,
                node);
}

static bool start_launcher(Crew *crew, const LaunchOrder *order, const Cluster *cluster, const Buffer *words,
                           Error *error) {
    Buffer arguments = {0};
    for (const char *word = words->data; word < words->data + words->length; word += strlen(word) + 1)
        buffer_append(&arguments, &word, sizeof word);
    buffer_append(&arguments, &(const char *){NULL}, sizeof(const char *));
    Path path;
    int log = launch_log_path(order, LOG_OF_LAUNCHER, &path, error)
                  ? open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
                  : -1;
    ProcessSetup setup = {.arguments = (const char *const *)arguments.data,
                          .descriptors = {-1, log, log, -1, -1},
                          .kind = cluster->kind == LAUNCHER_SLURM ? PROCESS_SRUN : PROCESS_MPIRUN};
    bool started = (log >= 0 || fail_errno(error, ERROR_IO, "cannot open %s", path.text)) &&
                   (!(words->failed || arguments.failed) || fail_memory(error)) &&
                   process_start(crew->processes, &setup, error);
    crew->process_count = started;
    if (log >= 0)
        close(log);
    buffer_free(&arguments);
    return started;
}

static bool open_gate(Crew *crew, const ClusterOrder *spread, Error *error) {
    cJSON *ticket = cJSON_CreateObject();
    cJSON_AddNumberToObject(ticket, "protocol", PROTOCOL_VERSION);
    cJSON_AddNumberToObject(ticket, "contact_seconds", spread->contact_seconds);
    cJSON_AddStringToObject(ticket, "rank_variable",
                            spread->cluster->kind == LAUNCHER_SLURM ? "SLURM_PROCID" : "OMPI_COMM_WORLD_RANK");
    crew->gate = gate_open(spread->cluster, crew->size, ticket, spread->ticket.text, error);
    cJSON_Delete(ticket);
    return crew->gate;
}

bool launch_on_cluster(Crew *crew, const LaunchOrder *order, const ClusterOrder *spread, Error *error) {
    const Cluster *cluster = spread->cluster;
    if (crew->size > MAX_RANKS) // as "auto" can be, or the spec of an earlier release
        return fail_field(error, ERROR_INVALID_SPEC, "workers", "workers comes to %d, and the limit is %d", crew->size,
                          MAX_RANKS);
    Path agent;
    if (!path_of_program("lockstep-agent", &agent, error))
        return fail_within(error, ERROR_INTERNAL, "Lockstep is not fully installed");
    if (!folder_create(order->log_folder.text, error) || !open_gate(crew, spread, error))
        return false;
    for (int rank = 0; rank < crew->size; rank++)
        strcpy(crew->vitals[rank].phase, "launching");
    Buffer words = {0};
    add_word(&words, "%s", cluster->program.text);
    bool placed = cluster->kind == LAUNCHER_SLURM ? add_srun_words(crew, order, spread, &words, error)
                                                  : add_mpirun_words(crew, spread, &words, error);
    const cJSON *argument;
    cJSON_ArrayForEach(argument, cluster->arguments) {
        add_word(&words, "%s", argument->valuestring);
    }
    add_word(&words, "%s", agent.text);
    add_word(&words, "%s", spread->ticket.text);
    bool started = placed && start_launcher(crew, order, cluster, &words, error);
    buffer_free(&words);
    return started;
}
