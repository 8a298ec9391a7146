"""Feed questions to a language model: a training loss, then generated answers and their score.

The model sees no pixels, so it can only guess. Yours would put the features of `batch["image"]`
where the image token is. Needs the extra "hf", and downloads 270 MB once.
"""

from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

import catalog

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

tokenizer = AutoTokenizer.from_pretrained(NAME)
tokenizer.add_tokens(["<image>"], special_tokens=True)
model: Any = AutoModelForCausalLM.from_pretrained(NAME).float()
model.resize_token_embeddings(len(tokenizer), mean_resizing=False)

with catalog.build_loader("demo_vqa_train", batch_size=4, tokenizer=tokenizer) as loader:
    batch = next(iter(loader))
print(batch["instruction"][0] + batch["answer"][0])
output = model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=batch["labels"])
print(f"loss on the answers: {output.loss.item():.2f}")

catalog.register("few_questions", subset={"of": "demo_vqa_val", "first": 8})
mapper: Any = catalog.build_mapper("few_questions", tokenizer=tokenizer)


def answer(batch: dict[str, Any]) -> dict[str, list[str]]:
    ids = model.generate(
        batch["input_ids"], attention_mask=batch["attention_mask"], max_new_tokens=3
    )
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    return {"answer": [mapper.reply(text) for text in texts]}


print(catalog.evaluate("few_questions", answer, mapper=mapper))
