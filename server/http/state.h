// What all requests share.
#pragma once

#include "server/http/access.h"
#include "server/http/connections.h"
#include "server/http/executor.h"
#include "server/http/quota.h"
#include "server/http/route.h"
#include "server/http/traffic.h"
#include "server/http/waker.h"

typedef struct Server {
    ServerOptions options;
    const Route *routes; // the first match wins
    size_t route_count;
    char url[320];
    int port;
    double start_time; // Unix seconds
    Guard guard;
    Traffic traffic;
    Connections connections;
    Quota body_bytes, reply_bytes;
    Buffer openapi;
    Buffer certificate, key; // PEM text
    Jobs *jobs;
    Waker *waker;
    Executor *executors[WORK_KINDS]; // none for WORK_INSTANT
    struct MHD_Daemon *daemon;
} Server;
