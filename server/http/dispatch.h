// The life of a request: the gate, the body, the handler and the reply. These are libmicrohttpd's callbacks, and
// their context is the Server.
#pragma once

#include <microhttpd.h>

enum MHD_Result dispatch_request(void *context, struct MHD_Connection *connection, const char *url, const char *method,
                                 const char *version, const char *piece, size_t *piece_size, void **state);
void dispatch_completed(void *context, struct MHD_Connection *connection, void **state,
                        enum MHD_RequestTerminationCode reason);
