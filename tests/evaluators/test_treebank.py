"""The oracle is the Stanford tokenizer that pycocoevalcap ships."""

import csv
import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer

import catalog
from catalog.evaluators.treebank import tokenize

needs_java = pytest.mark.skipif(shutil.which("java") is None, reason="needs Java")

AWKWARD = """
    man's dogs' isn't can't won't they're I'd cannot gonna wanna IT'S DON'T it\u2019s 1990's '90s
    (red) [blue] {green} "quoted" 'single' \u201ccurly\u201d black-and-white 3-year-old - -- \u2014
    well- and/or w/ 1/2 24/7 $5.00 5% #1 @home 3:30 p.m. 10:15am 1,000 .5 5'10" 6ft. 2.5-inch 4x4
    Mr. St. U.S. etc. vs. T.V Wash. wash. dog.A cat,a bird;a wait... wow!! what?! :) AT&T b&w &amp;
    o'clock ma'am y'all d'oeuvres rock'n'roll café 猫 ½ 90° € £5 www.example.com foo@bar.com a_b
"""


def java_tokenize(captions):
    """As the package's wrapper does it, but without its file in the package's folder."""
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer"]
    lines = subprocess.run(
        [*command, "-preserveLines", "-lowerCase"],
        input="\n".join(caption.replace("\n", " ") for caption in captions),
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout.split("\n")
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS)
        for line in lines[: len(captions)]
    ]


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A man's dog isn't here.", "a man 's dog is n't here"),
        ('  A "STOP"\nsign, on Main St. ', "a stop sign on main st."),
        ("Two T-shirts (red) -- $5.50!", "two t-shirts -lrb- red -rrb- $ 5.50"),
        ("...", ""),
    ],
)
def test_captions_become_treebank_words(caption, words):
    assert tokenize(caption) == words


def test_the_rules_look_only_so_far_ahead():
    assert [*map(len, tokenize("a1" * 600).split())] == [500, 500, 200]


@pytest.mark.slow
@given(st.text())
def test_any_text_gives_one_line_of_single_spaced_words(text):
    words = tokenize(text)

    assert words == "" or all(words.split(" "))
    assert len(words.splitlines()) <= 1


@needs_java
def test_awkward_words_in_any_order_are_split_as_java_does():
    rng = random.Random(0)
    captions = [f"a {' and '.join(rng.sample(AWKWARD.split(), 4))} here." for _ in range(500)]

    assert [*map(tokenize, captions)] == java_tokenize(captions)


@pytest.mark.slow
@needs_java
def test_real_captions_are_split_as_java_does(real_data):
    def read(path):
        return (real_data / path).read_text(encoding="utf-8")

    coco = [*catalog.get("coco_captions_val2017"), *catalog.get("coco_captions_train2017")]
    groups = [
        *(record["captions"] for record in coco),
        *json.loads(read("caption_scores/references_raw_partial.json")).values(),
        *(clip["caption"] for clip in json.loads(read("video/msvd_testing_label.json"))),
        [
            r["sentence"]
            for r in csv.DictReader(read("video/MSRVTT_JSFUSION_test.csv").splitlines())
        ],
        [line.split("\t")[1] for line in read("tables/Flickr8k.token.txt").splitlines()],
        [s.split("\t")[0] for s in read("tables/Validation_GCC-1.1.0-Validation.tsv").splitlines()],
    ]
    captions = [caption for group in groups for caption in group]

    assert len(captions) > 5000
    assert [*map(tokenize, captions)] == java_tokenize(captions)


@pytest.mark.slow
@needs_java
def test_scores_agree_with_those_after_the_java_tokenizer(real_data):
    records = catalog.get("coco_captions_val2017")
    # Half of one person's caption and half of another's, so that no score is perfect.
    guesses = [r["captions"][0][:25] + r["captions"][1][25:] for r in records]
    words = iter(java_tokenize([*guesses, *(text for r in records for text in r["captions"])]))
    predictions = {n: [next(words)] for n in range(len(records))}
    references = {n: [next(words) for _ in r["captions"]] for n, r in enumerate(records)}
    bleu, rouge, cider = (
        scorer.compute_score(references, predictions)[0] for scorer in (Bleu(), Rouge(), Cider())
    )

    evaluator = catalog.build_evaluator("coco_captions_val2017", type="captioning")
    evaluator.process(list(records), {"captioning_text": guesses})

    assert [*evaluator.evaluate().values()] == pytest.approx([*bleu, rouge, cider], abs=1e-3)
