import pytest
import torch

import catalog
from catalog import build_loader
from tests.support.compare import assert_same, indices
from tests.support.data import photo_rows, write_coco


@pytest.fixture
def damaged(arrow_dataset):
    """One image in ten is unreadable: 3 is cut short and 13 is null."""
    rows = photo_rows(20)
    rows[3]["image"], rows[13]["image"] = rows[3]["image"][:-150], None
    return arrow_dataset(rows, role="train", mapper={"recipe": "random_resized_crop", "size": 8})


@pytest.mark.parametrize("options", [{"shuffle": False}, {"train": False, "max_bad": 9}])
@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_an_unreadable_image_names_dataset_index_and_file(damaged, options, worker_type):
    loader = iter(build_loader(damaged, batch_size=2, worker_type=worker_type, **options))
    assert next(loader)["index"].tolist() == [0, 1]
    with pytest.raises(catalog.BadRecordError, match=r"mine: record 3 .*mine_0\.arrow.*truncated"):
        next(loader)


def test_training_replaces_within_max_bad_in_every_epoch(damaged, arrow_dataset, caplog):
    sound = arrow_dataset(photo_rows(20), name="sound", role="train")
    options = {"batch_size": 20, "recipe": "random_resized_crop", "size": 8}
    loader, reference = build_loader(damaged, max_bad=2, **options), build_loader(sound, **options)
    for _ in range(2):
        [batch], [expected] = loader, reference
        kept = ~torch.isin(expected["index"], torch.tensor([3, 13]))
        assert torch.equal(batch["image"][kept], expected["image"][kept])
        assert not {3, 13} & set(indices([batch]))
        assert batch["captions"] == [[f"picture {n} caption 0"] for n in indices([batch])]
        assert batch["width"].tolist() == [40 + n % 7 * 3 for n in indices([batch])]
        assert loader.bad_records == 2
    assert caplog.text.count("Replaced it") == 4


@pytest.mark.parametrize("workers", [{"workers": 3}, {"workers": 2, "worker_type": "process"}])
def test_substitutes_do_not_depend_on_the_workers(damaged, workers):
    expected = list(build_loader(damaged, batch_size=4, max_bad=2, workers=0))
    assert_same(list(build_loader(damaged, batch_size=4, max_bad=2, **workers)), expected)


def test_one_record_too_many_is_an_error(damaged):
    loader = build_loader(damaged, batch_size=2, max_bad=1, shuffle=False)
    with pytest.raises(catalog.BadRecordError, match=r"(?s)record 13 .*max_bad=1"):
        list(loader)
    assert loader.state_dict()["step"] == 6


def test_when_no_image_exists_the_first_batch_fails_even_with_max_bad(tmp_path):
    source = write_coco(tmp_path, {f"{n}.jpg": None for n in range(100)})
    catalog.register("mine", source=source, role="train")
    with pytest.raises(catalog.BadRecordError, match=r"(?s)photos/\d+\.jpg.*no such file.*root"):
        next(iter(build_loader("mine", batch_size=4, max_bad=10**6)))


def test_a_fault_of_the_machine_is_never_substituted(tmp_path):
    images = {f"{n}.jpg": row["image"] for n, row in enumerate(photo_rows(4))} | {"loop": None}
    catalog.register("mine", source=write_coco(tmp_path, images), role="train")
    (tmp_path / "photos/loop").symlink_to("loop")
    with pytest.raises(catalog.DataError, match=r"record 4 .*loop.*symbolic links"):
        list(build_loader("mine", batch_size=5, max_bad=5))


def test_a_users_mapper_can_reject_a_record(captions):
    def picky(record):
        if record["image_id"] == 13:
            raise catalog.BadRecordError("too dark")
        return record

    assert 26 not in indices(build_loader(captions, batch_size=27, mapper=picky, max_bad=1))
    with pytest.raises(catalog.BadRecordError, match=r"mine: record 26 .*too dark"):
        list(build_loader(captions, batch_size=27, mapper=picky))


def test_a_bug_in_user_code_is_not_taken_for_a_bad_record(captions):
    with pytest.raises(ZeroDivisionError, match="While mapping mine: record"):
        list(build_loader(captions, batch_size=4, transform=lambda image: 1 / 0, max_bad=99))
    with pytest.raises(catalog.ConfigError, match="returned None"):
        list(build_loader(captions, batch_size=4, mapper=lambda record: None, max_bad=99))
