"""What the command line prints of DPO, classification, early stopping and a command's own metrics."""

import re

from support.api import lockstep
from support.commands import TOKEN, allow_commands, python
from support.text_tasks import STOPS_AT_STEP_4, classification_spec, dpo_spec
from support.tiny import GPT2


def printed(service, job, *flags):
    """By `watch` and by `show`."""
    outputs = [lockstep(service, command, job.id, *flags).stdout for command in ("watch", "show")]
    assert not re.search(r"\bnan\b|perplexity", "".join(outputs))
    return outputs


def test_dpo_prints_its_rewards(service):
    job = service.run(**dpo_spec(service))
    step, last = job.records("metrics")[-1], job.show()["last_evaluation"]
    watched, shown = printed(service, job)
    scores = "loss {loss:.4f}  reward accuracy {reward_accuracy:.1%}  margin {reward_margin:.4f}"
    assert f"succeeded at step 4/4  {scores.format(**step)}\n" in watched
    line = (
        f"step 4  {scores.format(**last)}  chosen {last['reward_chosen']:.4f}  rejected {last['reward_rejected']:.4f}"
    )
    assert line in watched
    assert line in shown
    assert "task        dpo\nplan        8 pairs" in shown


def test_a_classifier_that_stopped_early_prints_its_labels_and_scores(service):
    labels = ["a\x1b[2J", "a\x1b[2J", *(f"b{index:02}" for index in range(21))]
    job = service.run(**classification_spec(service, labels, args=STOPS_AT_STEP_4))
    for output in printed(service, job):
        assert (
            "step 4  loss {loss:.4f}  accuracy {accuracy:.1%}  F1 {f1:.4f}\n".format(**job.show()["last_evaluation"])
            in output
        )
        assert "succeeded at step 4, stopping early (50 planned)" in output
        assert "\x1b" not in output
    assert re.search(r"labels +a.\[2J \(2\), b00 \(1\), .* b18 \(1\) and 2 more; a new head\n", output)
    assert re.search(rf"{job.id} +succeeded +4 \(early\) ", lockstep(service, "jobs").stdout)


def test_a_commands_evaluation_prints_what_it_has_once(launch):
    service = allow_commands(launch)
    program = 'lockstep.report("evaluation", step=0, loss=2, metrics={"eval_loss": 2, "eval_bleu": 31.5})'
    for output in printed(service, service.run(command=python(program)), "--token", TOKEN):
        assert "evaluation  step 0  loss 2.0000  bleu 31.5\n" in output


def test_a_commands_own_training_metrics_are_watched_with_their_latest_values(launch):
    program = """
        lockstep.report(step=1, loss=3, metrics={"rewards/margins": 0.25, "kl": 9})
        lockstep.report(step=2, loss=2, examples=4, learning_rate=0.1, kl=1.5, gap=float("nan"))
    """
    service = allow_commands(launch)
    watched, _ = printed(service, service.run(command=python(program)), "--token", TOKEN)
    scores = re.search(r"succeeded at step 2  loss 2.0000  (.*)\n", watched)[1]
    assert sorted(scores.split("  ")) == ["kl 1.5", "rewards/margins 0.25"]


def test_a_language_models_accuracy_is_called_token_accuracy_beside_its_exact_match(service):
    rows = service.write("rows.jsonl", [{"prompt": "a", "completion": "b"}, {"prompt": "c", "completion": "d"}])
    args = {"max_steps": 2, "predict_with_generate": True, "generation_max_new_tokens": 3}
    job = service.run(model={"config": GPT2}, tokenizer="bytes", train_dataset=rows, eval_dataset=rows, args=args)
    scores = "  token accuracy {accuracy:.1%}  exact match {exact_match:.1%}\n".format(**job.show()["last_evaluation"])
    for command in ("watch", "show"):
        assert scores in lockstep(service, command, job.id).stdout
