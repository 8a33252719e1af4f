"""The command line reads a spec in YAML as the JSON that its writer meant."""

import json

from support.api import lockstep

HEAD = "model: m\ntrain_dataset: t.txt\ndry_run: true\n"
RECIPE = """\
---
# Réglages
x-rows: &rows {path: 2024, limit: 1_000}
model: 1.10
dry_run: yes
train_dataset: [*rows, 007]
eval_dataset:
  <<: [{skip: 5}, *rows, {skip: 6}]
  limit: 10
metadata: {year: 2024, checked: no}
model_config: {rope_theta: 1e6, tie: False, act: gelu, note: "no", id: !!str 12, scaling: ~}
chat_template: |
  {{ messages }}
lora:
  target_modules: [q_proj, 0]
  bias: none
args:
  run_name: 1.10
  learning_rate: 2e-5
  adam_epsilon: !!float 1e-7
  weight_decay: .01
  evaluation_strategy: no
  logging_strategy: no
  packing: off
  data_seed:
---
"""
MEANT = {
    "model": "1.10",
    "name": "1.10",
    "dry_run": True,
    "train_dataset": [{"path": "2024", "limit": 1000}, "007"],
    "eval_dataset": {"path": "2024", "skip": 5, "limit": 10},
    "metadata": {"year": "2024", "checked": "no"},
    "model_config": {"rope_theta": 1e6, "tie": False, "act": "gelu", "note": "no", "id": "12", "scaling": None},
    "chat_template": "{{ messages }}\n",
    "lora": {"target_modules": ["q_proj", "0"]},
    "args": {"learning_rate": 2e-5, "adam_epsilon": 1e-7, "weight_decay": 0.01, "eval_strategy": "no"},
}


def test_yaml_gives_the_spec_of_its_json_however_it_is_saved(service):
    def submitted(name, stdin=""):
        return json.loads(lockstep(service, "submit", name, "--json", stdin=stdin).stdout)["spec"]

    meant = service.expect(201, "POST", "/v1/jobs", MEANT)["spec"]
    assert submitted("-", RECIPE) == meant
    for encoding, newline in ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n"), ("utf-8", "\r"):
        assert submitted(service.write("spec.YML", RECIPE.replace("\n", newline).encode(encoding))) == meant
    assert submitted(service.write("spec.yaml", json.dumps(MEANT))) == meant


BOMB = "x-0: &0 [a, b]\n" + "".join(f"x-{n + 1}: &{n + 1} [*{n}, *{n}]\n" for n in range(25))
REFUSALS = {
    HEAD + "args:\n  seed: 1\n  seed: 2\n": 'line 6: the key "seed" is repeated',
    HEAD + "---\nmodel: n\n": "line 5: a second document",
    HEAD + "args:\n\tseed: 1\n": "line 5: found character that cannot start any token; indent with spaces",
    HEAD + 'name: "open\n\nargs: {}\n': "starts on line 4",
    HEAD + "name: a\x07\n": "line 4: control characters",
    HEAD + "args: {seed: 010}\n": "line 4: 010 may be octal",
    HEAD + "args: {learning_rate: 1e999}\n": "line 4: 1e999 is too large",
    HEAD + "args: {eos_token: None}\n": "line 4: None is text in YAML",
    HEAD + "chat_template_kwargs: {enable_thinking: no}\n": "line 4: no may be text or a truth value",
    HEAD + "chat_template: {{ messages }}\n": "line 4: a key must be text",
    HEAD + "args: !include args.yaml\n": "line 4: this tag is not known",
    HEAD + "args: *missing\n": "line 4: an alias has no anchor",
    HEAD + "args: &own {<<: *own}\n": "line 4: an alias has no anchor",
    HEAD + "args:\n  <<: 1\n": "line 5: << takes a mapping",
    HEAD + "args:\n  learning_rate: 2,5e-5\n": 'must be a number, at least 0 and at most 1e+38, not "2,5e-5"',
    HEAD + "name: " + "[" * 100_000: "line 4: the YAML is nested too deeply",
    HEAD + BOMB: "there is too much YAML",
    HEAD + "args:\n\xa0\xa0seed: 1\n": "line 5 has a no-break space",
    HEAD + "eval_dataset: {split: '0.1'}\n": "a split that is a number, and not text",
    f"```yaml\n{HEAD}```\n": "remove the Markdown fence",
    "- model: m\n": "a mapping of YAML",
    "# nothing\n": "it is empty",
}


def test_yaml_that_is_wrong_or_ambiguous_is_refused(service):
    for text, message in REFUSALS.items():
        assert message in lockstep(service, "submit", service.write("spec.yaml", text), status=2).stderr
