// What a job's model learns.
#pragma once

typedef enum { TASK_CAUSAL_LM, TASK_DPO, TASK_CLASSIFICATION } TaskKind;
