"""Load captions with noun prompts, masked entities and a second image of the same entity.

It needs NLTK's data: python -m nltk.downloader punkt_tab averaged_perceptron_tagger_eng
"""

import catalog

loader = catalog.build_loader(
    "demo_nouns_train",
    batch_size=8,
    size=64,
    multi_label=2,
    word_type="noun_phrase",
    cross_image=True,
)
batch = next(iter(loader))

for key in ("image", "caption", "cross_image", "cross_caption"):
    print(f"{key:14}", tuple(batch[key].shape))
for key in ("prompts", "raw_question", "raw_answer", "cross_entity"):
    print(f"{key:14}", batch[key][0])
