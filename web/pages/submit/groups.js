// Which fields the form has.

/**
 * `kind` is "text" unless given. Unless it is set itself, a field shows only while the path that it `needs` is set,
 * and for its `tasks`. `defaultOf` names the path whose default it follows, and `placeholders` go by the task.
 * @typedef {{path: string, label: string, kind?: "number" | "lines" | "switch" | "choice", placeholder?: string,
 *            placeholders?: Record<string, string>, hint?: string, choices?: string[], suggestions?: string,
 *            wide?: boolean, needs?: string, tasks?: string[], defaultOf?: string}} Definition
 */

export const PRECISION_FLAGS = ["bf16", "fp16", "tf32"];
export const QUANTIZATIONS = ["as stored", "4 bits", "4 bits, double"];

/** @type {[string, Definition[]][]} */
export const GROUPS = [
  ["Job", [
    { path: "name", label: "Name", wide: true, placeholder: "optional" },
    { path: "task", label: "Task", kind: "choice", wide: true },
    { path: "model", label: "Model", wide: true, suggestions: "models", placeholder: "distilbert/distilgpt2",
      placeholders: {
        dpo: "HuggingFaceTB/SmolLM2-135M-Instruct",
        classification: "distilbert/distilbert-base-uncased",
      },
      hint: "A Hugging Face id, a folder on the server, or an earlier job." },
    { path: "lora", label: "Train a LoRA adapter only", kind: "switch", wide: true },
    { path: "lora.r", label: "Rank", kind: "number", needs: "lora" },
    { path: "lora.lora_alpha", label: "Alpha", kind: "number", needs: "lora" },
    { path: "lora.target_modules", label: "Modules", placeholder: "attention, or all-linear", needs: "lora" },
    { path: "lora.from", label: "Or go on from an adapter", placeholder: "such as job-ID", needs: "lora" },
    { path: "quantization", label: "Base weights", kind: "choice", choices: QUANTIZATIONS, needs: "lora" },
  ]],
  ["Data", [
    { path: "train_dataset.path", label: "Training data", wide: true, suggestions: "uploads",
      hint: "Text, CSV, JSON or Parquet: upload or drop a file, or give a Hugging Face id or a path on the server." },
    { path: "train_dataset.name", label: "Config", placeholder: "a Hub dataset's default" },
    { path: "train_dataset.split", label: "Split", placeholder: "train" },
    { path: "eval_dataset.path", label: "Evaluation data", wide: true, suggestions: "uploads",
      placeholder: "optional" },
    { path: "eval_dataset.split", label: "Or hold out a share", kind: "number", placeholder: "such as 0.05" },
    { path: "max_length", label: "Tokens per example", kind: "number", placeholder: "the model's context" },
    { path: "train_dataset.text_field", label: "Text column", placeholder: "detected",
      tasks: ["causal_lm", "classification"] },
    { path: "train_dataset.columns", label: "Columns that have other names", wide: true,
      placeholder: '{"prompt": "question", "completion": "answer"}',
      placeholders: {
        dpo: '{"chosen": "better", "rejected": "worse"}',
        classification: '{"text": "review", "label": "stars"}',
      } },
    { path: "sample_prompts", label: "Sample prompts", kind: "lines", wide: true, tasks: ["causal_lm", "dpo"],
      hint: "One a line. The model continues them before training and at each evaluation." },
  ]],
  ["Training", [
    { path: "args.num_train_epochs", label: "Epochs", kind: "number" },
    { path: "args.max_steps", label: "Or steps", kind: "number" },
    { path: "args.effective_batch_size", label: "Examples per step", kind: "number",
      defaultOf: "args.per_device_train_batch_size" },
    { path: "args.learning_rate", label: "Learning rate", kind: "number" },
    { path: "args.lr_scheduler_type", label: "Schedule", kind: "choice" },
    { path: "args.lr_scheduler_kwargs", label: "Schedule's options", placeholder: "none, or JSON" },
    { path: "args.warmup_steps", label: "Warm-up steps", kind: "number" },
    { path: "args.beta", label: "Beta", kind: "number", tasks: ["dpo"],
      hint: "The higher, the closer the model stays to where it starts." },
    { path: "args.loss_type", label: "Loss", kind: "choice", tasks: ["dpo"] },
  ]],
  ["Evaluation", [
    { path: "args.eval_strategy", label: "Evaluate before the end", kind: "choice", needs: "eval_dataset" },
    { path: "args.eval_steps", label: "Every so many steps", kind: "number", placeholder: "500",
      needs: "eval_dataset" },
    { path: "args.predict_with_generate", label: "Generate the answers too, and count exact matches", kind: "switch",
      wide: true, needs: "eval_dataset", tasks: ["causal_lm"] },
    { path: "args.generation_max_new_tokens", label: "Tokens per answer", kind: "number",
      placeholder: "enough to tell", needs: "args.predict_with_generate" },
    { path: "args.metric_for_best_model", label: "Judge by", kind: "choice", needs: "eval_dataset" },
    { path: "args.early_stopping_patience", label: "Stop early after", kind: "number", placeholder: "never",
      hint: "So many evaluations in a row that are no better.", needs: "eval_dataset" },
    { path: "args.early_stopping_threshold", label: "Least gain that counts", kind: "number",
      needs: "args.early_stopping_patience" },
    { path: "args.load_best_model_at_end", label: "Keep the weights of the best evaluation", kind: "switch", wide: true,
      needs: "eval_dataset" },
    { path: "save_predictions", label: "Keep each example's prediction, to see the worst", kind: "switch", wide: true,
      needs: "eval_dataset" },
  ]],
  ["Result", [
    { path: "export.dtype", label: "Weights", kind: "choice" },
    { path: "export.gguf", label: "GGUF", kind: "choice", tasks: ["causal_lm", "dpo"],
      hint: "For llama.cpp and Ollama." },
    { path: "lora.merge", label: "Merge the adapter into the base", kind: "switch", wide: true, needs: "lora" },
  ]],
  ["Hardware", [
    { path: "device", label: "Device", kind: "choice" },
    { path: "workers", label: "Workers", kind: "number" },
    { path: "args.bf16", label: "Precision", kind: "choice", choices: ["fp32", ...PRECISION_FLAGS],
      hint: "On a GPU, bf16 is many times faster than fp32. Some CPUs have it too." },
    { path: "sharding", label: "Sharding", kind: "choice" },
    { path: "memory_limit_bytes", label: "Bytes for each worker", kind: "number", placeholder: "what is free",
      hint: "Checking first tells whether it fits, on GPUs that are not here too." },
    { path: "priority", label: "Priority", kind: "number" },
  ]],
  ["Reporting", [
    { path: "webhook", label: "Webhook", wide: true, placeholder: "optional",
      hint: "A URL that is told when the job ends or restarts. The server must allow it, with --allow-webhook." },
    { path: "tensorboard", label: "Write an event file for TensorBoard", kind: "switch", wide: true },
  ]],
];
