---
x-rows: &rows {path: 2024, limit: 1_000}
model: 1.10
train_dataset: [*rows, "b"]
eval_dataset:
  <<: [{skip: 5}, *rows]
model_config: {rope_theta: 1e6, id: !!str 12, scaling: ~}
chat_template: |
  {{ messages }}
args:
  learning_rate: !!float 2e-5
  eval_strategy: no
  bf16: yes
---
