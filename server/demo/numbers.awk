# Conversations that spell the numbers below 1,000. One number in 11 goes to held-out.jsonl, and the rest to train.jsonl.
function spell(n) {
    if (n < 20) return small[n + 1]
    if (n < 100) return tens[int(n / 10) - 1] (n % 10 ? "-" spell(n % 10) : "")
    return spell(int(n / 100)) " hundred" (n % 100 ? " and " spell(n % 100) : "")
}

BEGIN {
    split("zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen " \
          "seventeen eighteen nineteen", small)
    split("twenty thirty forty fifty sixty seventy eighty ninety", tens)
    row = "{\"messages\": [{\"role\": \"user\", \"content\": \"Spell %d.\"}, {\"role\": \"assistant\", \"content\": \"%s\"}]}\n"
    for (n = 0; n < 1000; n++)
        printf row, n, spell(n) >(n % 11 == 5 ? "held-out.jsonl" : "train.jsonl")
}
