// What the programs that share a job's folder agree on. docs/protocol.md has its entries.
#pragma once

// Of prepared.json. Versions 1 and 2 name only safetensors as weights, and 1 lacks LORA_REPLACES_FROZEN.
enum { PREPARED_VERSION = 3 };
// In its `lora`: the adapter that the job continues also stores weights that stay frozen.
#define LORA_REPLACES_FROZEN "replaces_frozen"

// The result that rank 0's `done` hands to the supervisor.
#define STAGED_ARTIFACTS "artifacts.partial"
