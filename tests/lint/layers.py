"""Which folder may use which."""

# A folder may use itself and what its row names, which must stand above it: so the folders form no cycle.
# `*` matches any folders above. A header grants only itself and the functions that it declares.
FOLDERS = {
    "runtime/common/base": "",
    "runtime/common/logs": "runtime/common/base",
    "runtime/common/protocol": "runtime/common/base",
    "runtime/common/spec": "runtime/common/base runtime/common/protocol",
    # The engine
    "runtime/device": "runtime/common/*",
    "runtime/device/cpu/base": "runtime/common/base runtime/device",
    "runtime/device/cpu/kernels": "runtime/common/base runtime/device runtime/device/cpu/base",
    "runtime/device/cpu/bf16": "runtime/common/base runtime/device runtime/device/cpu/*",
    "runtime/device/cpu": "runtime/common/base runtime/device runtime/device/cpu/*",
    "runtime/device/cuda": "runtime/common/* runtime/device",
    "runtime/collectives": "runtime/common/* runtime/device",
    "runtime/collectives/mpi": "runtime/common/* runtime/device runtime/collectives",
    "runtime/collectives/nccl": "runtime/common/* runtime/device runtime/device/cuda runtime/collectives",
    "runtime/text": "runtime/common/base",
    "runtime/text/tokenizer": "runtime/common/base runtime/text",
    "runtime/text/template/jinja": "runtime/common/base runtime/text",
    "runtime/text/template": "runtime/common/base runtime/text*",
    "runtime/data/parquet": "runtime/common/base",
    "runtime/data/sources": "runtime/common/base runtime/common/spec runtime/data/parquet",
    "runtime/data": "runtime/common/* runtime/text/* runtime/data/sources",
    "runtime/model/families": "runtime/common/base runtime/device",
    "runtime/model/weights": "runtime/common/* runtime/device runtime/model/families",
    "runtime/model/layers": "runtime/common/base runtime/device runtime/model/*",
    "runtime/model": "runtime/common/* runtime/device runtime/model/*",
    "runtime/objectives": "runtime/common/base runtime/common/spec runtime/device runtime/model/layers",
    "runtime/generate": "runtime/common/base runtime/device runtime/text/* runtime/model* runtime/objectives",
    "runtime/export": "runtime/common/* runtime/device runtime/text* runtime/model*",
    "runtime/train": "runtime/common/* runtime/device runtime/collectives runtime/text/* runtime/data* runtime/model* "
    "runtime/objectives runtime/generate runtime/export",
    "runtime/answer": "runtime/common/* runtime/device runtime/text/* runtime/data runtime/model* runtime/generate "
    "runtime/train",
    # The programs, none of which uses another
    "runtime/programs/agent": "runtime/common/*",
    "runtime/programs/prepare/hub": "runtime/common/*",
    "runtime/programs/prepare/paths": "runtime/common/* runtime/programs/prepare/hub",
    "runtime/programs/prepare/discovery": "runtime/common/* runtime/data* runtime/programs/prepare/*",
    "runtime/programs/prepare": "runtime/common/* runtime/device runtime/text/* runtime/data* runtime/model* "
    "runtime/objectives runtime/generate runtime/export runtime/train runtime/programs/prepare/*",
    "runtime/programs/worker": "runtime/common/* runtime/device* runtime/collectives* runtime/model* runtime/export "
    "runtime/train runtime/answer",
    # The jobs
    "jobs/common": "runtime/common/*",
    "jobs/launch": "runtime/common/* jobs/common",
    "jobs/store": "runtime/common/* jobs/common",
    "jobs/queue": "runtime/common/* jobs/common jobs/launch",
    "jobs/state": "runtime/common/* jobs/common jobs/store jobs/queue",
    "jobs/notify": "runtime/common/* jobs/common jobs/store jobs/queue jobs/state",
    "jobs/run": "runtime/common/* jobs/common jobs/launch jobs/store jobs/queue jobs/state",
    "jobs/models": "runtime/common/* jobs/common jobs/launch jobs/store jobs/queue jobs/state jobs/run",
    "jobs/kinds/command": "runtime/common/* jobs/common jobs/launch jobs/store jobs/state jobs/run",
    "jobs/kinds": "runtime/common/* jobs/common jobs/launch jobs/store jobs/state jobs/run jobs/kinds/command",
    "jobs/supervise": "runtime/common/* jobs/*",
    "jobs": "runtime/common/* jobs/*",
    # The server
    "server": "runtime/common/*",
    "server/http": "runtime/common/* jobs/jobs.h server",
    "server/api": "runtime/common/* jobs/jobs.h jobs/common/question.h server server/http",
    "server/cli": "runtime/common/* jobs/jobs.h server server/api/server.h",
}

STORE = "jobs/store"  # the one tree that may hold SQL

# A library's header, the start of its symbols, and the one tree that may use either.
LIBRARIES = [
    ("sqlite3.h", "sqlite3_", STORE),
    ("microhttpd.h", "MHD_", "server"),
]

FAMILIES = "runtime/model/families"
MAY_NAME_A_FAMILY = {
    "runtime/common/spec/spec_fields.c",  # chat templates are named after the models that they came with
    "runtime/export/gguf_splitting.c",  # so are llama.cpp's ways of splitting text
    "runtime/text/tokenizer",  # so are tokenizers' classes, and the parts of tokenizer.json
    "server/cli/doctor.c",  # submits a job as a user would, and a job names its model
}
