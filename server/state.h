// What all requests share.
#pragma once

#include "server/http/access.h"
#include "server/http/executor.h"
#include "server/http/traffic.h"
#include "server/http/waker.h"
#include "server/server.h"

struct Server {
    ServerOptions options;
    char url[320];
    int port;
    double start_time; // Unix seconds
    Guard guard;
    Traffic traffic;
    Buffer certificate, key; // PEM text
    Jobs *jobs;
    Waker *waker;
    Executor *executor;
    struct MHD_Daemon *daemon;
};
