"""What the Trainer hook makes of batches that no trainer in the other tests produces."""

import sys
from types import SimpleNamespace

import pytest
import torch

from support.service import ROOT

sys.path.append(str(ROOT / "runtime/programs/python"))
from _lockstep_batches import ExampleCounter, TokenCounter, whole  # noqa: E402

PAD, NO = 0, -100
CAUSAL = SimpleNamespace(can_generate=lambda: True)
ENCODER = SimpleNamespace(can_generate=lambda: False)
TRANSLATOR = SimpleNamespace(can_generate=lambda: True, config=SimpleNamespace(is_encoder_decoder=True))
HOMEMADE = SimpleNamespace()
PADDED = {"input_ids": [[5, 6, 7], [5, 6, PAD]], "attention_mask": [[1, 1, 1], [1, 1, 0]]}
LABELS = [[5, 6, 7], [5, 6, NO]]


@pytest.mark.parametrize(
    ("model", "batch", "tokens", "targets"),
    [
        (CAUSAL, {**PADDED, "labels": LABELS}, 5, 3),
        (CAUSAL, {**PADDED, "shift_labels": [[6, 7, NO], [6, NO, NO]]}, 5, 3),
        (ENCODER, {**PADDED, "labels": LABELS}, 5, 5),
        (ENCODER, {**PADDED, "labels": [[0, 1], [1, 1]]}, 5, None),  # several classes for each row
        (HOMEMADE, {**PADDED, "labels": LABELS}, 5, None),
        (HOMEMADE, {**PADDED, "labels": [[NO, 6, 7], [NO, 6, NO]]}, 5, 3),  # shifted or not
        (TRANSLATOR, {**PADDED, "decoder_input_ids": [[1], [1]], "labels": [[4], [NO]]}, 5, 1),
        (TRANSLATOR, {"input_features": [[0.5, 0.5]], "labels": [[4, 4, NO]]}, None, 2),
        (CAUSAL, {**PADDED, "rejected_input_ids": [[5], [6]], "labels": LABELS}, None, None),
        (CAUSAL, {"input_ids": [[5, 6, PAD]], "labels": [[5, 6, PAD]]}, 3, 2),  # an EOS
        (CAUSAL, {"input_ids": [[5, 6, PAD]], "labels": [[5, 6, NO]]}, None, 1),  # an EOS, or padding
        (CAUSAL, {"input_ids": [[5, 6, PAD, PAD]], "labels": [[5, 6, NO, NO]], "position_ids": [[0, 1, 0, 1]]}, 2, 1),
    ],
)
def test_tokens_are_counted_only_where_the_batch_shows_them(model, batch, tokens, targets):
    counter = TokenCounter(SimpleNamespace(model=model, data_collator=SimpleNamespace(pad_token_id=PAD)))
    counts = counter.count({name: torch.tensor(rows) for name, rows in batch.items()})
    assert counts == {"tokens": tokens, "target_tokens": targets}


def test_no_mark_stays_in_a_batch_or_in_the_dataset():
    rows = [{"views": torch.zeros(3, 1)} for _ in range(3)]
    loader = torch.utils.data.DataLoader(rows, batch_size=2, collate_fn=lambda rows: rows[0])
    counter = ExampleCounter()
    counter.watch(loader)
    batches = counter.fetch(list, iter(loader))
    assert [whole(counter.take(batch)) for batch in batches] == [2, 1]
    assert {name for batch in (*batches, *rows, *loader) for name in batch} == {"views"}
