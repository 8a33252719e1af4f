"""Hugging Face Trainer and PEFT, in this process: the weights that both sides start from, and the peer's run."""

import gc
import json
import os
import time
from dataclasses import dataclass

import peft
import torch
import transformers

COMPILE = os.environ.get("GPU_CHECK_COMPILE") == "1"
NAME = f"Trainer {transformers.__version__} on PyTorch {torch.__version__}{', compiled,' if COMPILE else ''}"
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@dataclass
class Run:
    losses: list
    grad_norms: list
    evaluation_losses: list  # before and after training
    timed_seconds: float
    memory_bytes: int


def save_model(config, folder):
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(**config, use_cache=False)
    transformers.AutoModelForCausalLM.from_config(settings, dtype=torch.float32).save_pretrained(folder)


def load_model(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.loss_type = "ForCausalLM"  # without which Trainer divides GPT-2's loss by one label too many a row
    return model


def save_adapter(model_folder, settings, folder):
    """One that already adds something. In bf16, PEFT loses a fresh adapter's first small changes to rounding."""
    torch.manual_seed(0)
    adapted = peft.get_peft_model(load_model(model_folder), peft.LoraConfig(task_type="CAUSAL_LM", **settings))
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)
    adapted.save_pretrained(folder, save_embedding_layers=False)


class Recorder(transformers.Trainer):
    """Keeps losses and norms on the device. Logging them would make Trainer wait for it in every step."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.partial_losses, self.grad_norms = [], []
        clip = self.accelerator.clip_grad_norm_

        def clip_and_record(*arguments):
            self.grad_norms.append(clip(*arguments))
            return self.grad_norms[-1]

        self.accelerator.clip_grad_norm_ = clip_and_record

    def training_step(self, *arguments):
        self.partial_losses.append(super().training_step(*arguments))
        return self.partial_losses[-1]


class Stopwatch(transformers.TrainerCallback):
    def __init__(self, warmup_steps):
        self.warmup_steps, self.times = warmup_steps, []

    def on_step_end(self, args, state, control, **_):
        if state.global_step in (self.warmup_steps, state.max_steps):
            if args.device.type == "cuda":
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())


def read_rows(path):
    return [{"input_ids": torch.tensor(json.loads(line)["input_ids"])} for line in path.read_text().splitlines()]


def pad(rows):
    """On the right, where causal attention needs no mask."""
    labels = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "labels": labels}


def run(folder, spec, warmup_steps, use_cpu):
    """Trains as a Lockstep spec says, whose paths start at `folder`."""
    model = load_model(folder / spec["model"])
    if "lora" in spec:
        model = peft.PeftModel.from_pretrained(model, folder / spec["lora"]["from"], is_trainable=True)
    arguments = transformers.TrainingArguments(
        folder / "trainer",
        **spec["args"],
        label_names=["labels"],
        remove_unused_columns=False,
        prediction_loss_only=True,
        logging_strategy="no",
        logging_nan_inf_filter=False,  # it would wait for the GPU too
        save_strategy="no",
        disable_tqdm=True,
        torch_compile=COMPILE,
        use_cpu=use_cpu,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # or it would spread each batch over all GPUs
    stopwatch = Stopwatch(warmup_steps)
    rows, held_out = (read_rows(folder / spec[name]) for name in ("train_dataset", "eval_dataset"))
    trainer = Recorder(model, arguments, pad, rows, held_out, callbacks=[stopwatch])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    memory_bytes = torch.cuda.max_memory_allocated()
    trainer.evaluate()
    return Run(
        losses=torch.stack(trainer.partial_losses).view(arguments.max_steps, -1).double().sum(1).tolist(),
        grad_norms=torch.stack(trainer.grad_norms).tolist(),
        evaluation_losses=[entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry],
        timed_seconds=stopwatch.times[1] - stopwatch.times[0],
        memory_bytes=memory_bytes,
    )


def free_the_gpu():
    """Gives back what earlier runs left cached."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
