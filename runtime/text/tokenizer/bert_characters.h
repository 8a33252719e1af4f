// Characters as BertNormalizer and BertPreTokenizer see them. In the `tokenizers` library their categories are those of
// Unicode 8, and their lower case is that of Unicode 17.
#pragma once

#include "runtime/text/tokenizer/rewrite.h"

// Drops control characters, and makes all white space a plain space.
CharacterMap bert_clean;
// Puts a space on each side of a Chinese character.
CharacterMap bert_space_chinese;
// Drops nonspacing marks, which NFD must have parted from their letters.
CharacterMap bert_strip_accent;
CharacterMap bert_lower_case;

bool bert_is_punctuation(int32_t character);
