"""Published encoders from the Hub, under the names that their files have, against Transformers in float64."""

import pytest
import torch
from transformers import AutoModel

from parity.models import classifiers, reference

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

ARGS = {**reference.ARGS, "effective_batch_size": 2, "max_steps": 2, "warmup_steps": 0, "learning_rate": 2e-5}
ROWS = [
    {"text": "A warm, funny and moving film.", "label": "POSITIVE"},
    {"text": "Zürich deserved better than this.", "text_pair": "So did we.", "label": "NEGATIVE"},
    {"text": "I'd watch it again!", "text_pair": "Twice, even.", "label": "POSITIVE"},
    {"text": "Dull.", "label": "NEGATIVE"},
]
OF_BERT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
OF_DISTILBERT = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
NO_DROPOUT = {
    "distilbert/distilbert-base-uncased": OF_DISTILBERT,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": OF_DISTILBERT,
    "google-bert/bert-base-uncased": OF_BERT,
    "FacebookAI/roberta-base": OF_BERT,
}


@pytest.mark.parametrize("name", NO_DROPOUT)
def test_a_published_encoder_trains_as_in_transformers(launch, name):
    service = launch(env=reference.HUB_ENV)
    fields = {"model_config": NO_DROPOUT[name], "workers": 1, "stall_timeout_seconds": 600}
    # A step that warms up from a rate of 0 exports the model as it starts, with whatever was seeded.
    start = classifiers.submit(
        service, service.files, name, ROWS, {**ARGS, "max_steps": 1, "warmup_steps": 1}, **fields
    )
    started = start.wait(seconds=1200)
    assert started["plan"]["fresh_head"] == ("sst-2" not in name)
    model, published = classifiers.load(started["artifacts_path"]), AutoModel.from_pretrained(name).state_dict()
    for key, tensor in model.base_model.state_dict().items():
        assert torch.equal(tensor.float(), published[key]), key

    job = classifiers.submit(service, service.files, name, ROWS, ARGS, **fields)
    classifiers.assert_trains_as(job, model, classifiers.encode(name, ROWS, started["plan"]["labels"]), ARGS)
