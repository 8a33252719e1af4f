#include "jobs/launch/cluster.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool find_program(const char *name, Path *path, Error *error) {
    for (const char *rest = getenv("PATH"); rest && *rest;) {
        int length = (int)strcspn(rest, ":");
        if (*rest == '/' && path_format(path, error, "%.*s/%s", length, rest, name) && access(path->text, X_OK) == 0)
            return true;
        rest += length + (rest[length] == ':');
    }
    return fail(error, ERROR_INVALID_REQUEST, "--launcher needs %s, which is not on the PATH", name);
}

static bool is_wildcard(const struct sockaddr *address) {
    return address->sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)address)->sin6_addr)
                                          : ((const struct sockaddr_in *)address)->sin_addr.s_addr == INADDR_ANY;
}

static bool resolve_address(Cluster *cluster, const char *name, Error *error) {
    if (!name)
        return fail(error, ERROR_INVALID_REQUEST, "--launcher needs --cluster-address: where nodes reach this host");
    struct addrinfo *found;
    int status = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0)
        return fail(error, ERROR_INVALID_REQUEST, "--cluster-address %s: %s", name, gai_strerror(status));
    memcpy(&cluster->address, found->ai_addr, cluster->address_size = found->ai_addrlen);
    int probe = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool own = !is_wildcard(found->ai_addr) && probe >= 0 && bind(probe, found->ai_addr, found->ai_addrlen) == 0;
    close(probe);
    freeaddrinfo(found);
    return own || fail(error, ERROR_INVALID_REQUEST, "--cluster-address %s is not an address of this host", name);
}

// Open MPI's format. Only the names are taken, since each job sets its own number of slots.
static bool read_hostfile(Cluster *cluster, const char *path, Error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot read the hostfile %s", path);
    char *line = NULL;
    bool added = true;
    for (size_t capacity = 0; added && getline(&line, &capacity, file) > 0;) {
        char *name = line + strspn(line, " \t");
        name[strcspn(name, " \t\r\n#")] = '\0';
        added = !*name || json_has_string(cluster->hosts, name) ||
                cJSON_AddItemToArray(cluster->hosts, cJSON_CreateString(name)) || fail_memory(error);
    }
    free(line);
    fclose(file);
    return added &&
           (cluster->hosts->child || fail(error, ERROR_INVALID_REQUEST, "the hostfile %s names no host", path));
}

bool cluster_open(Cluster *cluster, const ClusterOptions *options, Error *error) {
    *cluster = (Cluster){.launch_seconds = options->launch_seconds};
    if (!options->launcher)
        return (!options->hostfile && !options->address && !options->argument_count) ||
               fail(error, ERROR_INVALID_REQUEST, "--hostfile, --cluster-address and --launcher-arg need --launcher");
    bool slurm = strcmp(options->launcher, "slurm") == 0;
    if (!slurm && strcmp(options->launcher, "mpirun") != 0)
        return fail(error, ERROR_INVALID_REQUEST, "--launcher takes slurm or mpirun, not \"%s\"", options->launcher);
    if (slurm == (options->hostfile != NULL))
        return fail(error, ERROR_INVALID_REQUEST, "%s",
                    slurm ? "--hostfile is for mpirun; Slurm knows its nodes" : "--launcher mpirun needs --hostfile");
    cluster->kind = slurm ? LAUNCHER_SLURM : LAUNCHER_MPIRUN;
    cluster->hosts = cJSON_CreateArray();
    cluster->arguments = cJSON_CreateArray();
    bool copied = cluster->hosts && cluster->arguments;
    for (size_t i = 0; copied && i < options->argument_count; i++)
        copied = cJSON_AddItemToArray(cluster->arguments, cJSON_CreateString(options->arguments[i]));
    return (copied || fail_memory(error)) && resolve_address(cluster, options->address, error) &&
           (slurm || read_hostfile(cluster, options->hostfile, error)) &&
           find_program(slurm ? "srun" : "mpirun", &cluster->program, error);
}

void cluster_free(Cluster *cluster) {
    cJSON_Delete(cluster->hosts);
    cJSON_Delete(cluster->arguments);
}

bool cluster_admits(const Cluster *cluster, int nodes, Error *error) {
    int hosts = cJSON_GetArraySize(cluster->hosts);
    if (cluster->kind == LAUNCHER_NONE)
        return fail_field(error, ERROR_INVALID_SPEC, "nodes", "nodes needs a server that was started with --launcher");
    return cluster->kind != LAUNCHER_MPIRUN || nodes <= hosts ||
           fail_field(error, ERROR_INVALID_SPEC, "nodes", "nodes is %d, but the server's hostfile names %d", nodes,
                      hosts);
}

int cluster_usable_hosts(const Cluster *cluster, const cJSON *lost) {
    int count = 0;
    const cJSON *host;
    cJSON_ArrayForEach(host, cluster->hosts) {
        count += !json_has_string(lost, host->valuestring);
    }
    return count;
}
