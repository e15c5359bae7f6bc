import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.sweeps.plan import make_plan
from jaxmt.sweeps.resources import cpu_slots, gpu_slots


def rows(overrides=None, seeds=None, only="*", grid=None, config="luong"):
    return {
        row.name: row for row in make_plan(config, overrides or {}, seeds, only, grid or {})[0].rows
    }


@pytest.mark.parametrize("variant", ["toy", "multi30k", "w1"])
def test_the_luong_grid_has_the_papers_rows(variant):
    planned = rows(config=f"luong:{variant}")
    assert list(planned) == [
        *("no-attention", "global-location", "global-dot", "global-general"),
        *("local_m-dot", "local_m-general", "local_p-dot", "local_p-general"),
    ]
    for name, row in list(planned.items())[1:]:
        assert (
            name == f"{row.config['model.attention.window']}-{row.config['model.attention.score']}"
        )
    assert "19.5" in planned["global-general"].published["note"]


def test_a_grid_crosses_only_the_rows_that_it_affects():
    grid = {"model.attention.radius": ["3", 5, 3], "train.learning_rate": [0.1]}
    assert list(rows(only="*-dot", grid=grid)) == [
        "global-dot,learning_rate=0.1",
        *(f"local_{w}-dot,radius={d},learning_rate=0.1" for w in "mp" for d in (3, 5)),
    ]


def test_a_grid_over_a_rows_own_key_renames_it_and_drops_the_papers_figures():
    planned = rows(grid={"model.attention.score": ["concat", "dot"]})
    windows = "global", "local_m", "local_p"
    assert list(planned) == [
        "no-attention",
        *(f"{w}-{s}" for w in windows for s in ("concat", "dot")),
    ]
    assert planned["global-concat"].config["model.attention.score"] == "concat"
    assert planned["global-concat"].published == {}
    assert planned["global-dot"].published["bleu"] == 18.6


def test_seeds_come_from_the_argument_the_seed_or_the_config():
    assert rows(seeds="4,5,4")["global-dot"].seeds == [4, 5]
    assert rows({"seed": "9"})["global-dot"].seeds == [9]
    assert rows(config="luong:multi30k")["global-dot"].seeds == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"model.dropuot": [0.1]}}, "model.dropuot.*model.dropout"),
        ({"grid": {"model.dropout": [0.1, 2]}}, "below 1"),
        ({"grid": {"model.dropout": 0.1}}, "list of values"),
        ({"grid": {"seed": [1, 2]}}, "cannot set seed"),
        ({"grid": {"train.epochs": range(1, 50), "train.steps": range(50)}}, "limit is 1000"),
        ({"overrides": {"model.attention.score": "concat"}}, "use the grid"),
        ({"overrides": {"sweep.baseline": "nothing"}}, "names no row"),
        ({"only": "transformer"}, "no row matches"),
        ({"seeds": "1,x"}, "whole number"),
        ({"seeds": []}, "at least one seed"),
    ],
)
def test_a_bad_sweep_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        rows(**options)


@pytest.mark.parametrize("names", [["../up"], [".."], ["twice", "twice"]])
def test_row_names_must_be_distinct_folder_names(tmp_path, names):
    path = tmp_path / "rows.py"
    path.write_text(f"get_config = dict\ndef sweep(add):\n for name in {names}: add(name, {{}})")
    with pytest.raises(InputError, match="row"):
        rows(config=path)


def test_slots_share_out_cores_and_gpus():
    assert [slot.cores for slot in cpu_slots([0, 1, 4], 8)] == [[0], [1], [4]]
    assert [slot.cores for slot in cpu_slots([0, 1, 2, 3, 4], 2)] == [[0, 1], [2, 3, 4]]
    slots = gpu_slots(list("01356"), 8, each=2)
    assert [slot.environment["CUDA_VISIBLE_DEVICES"] for slot in slots] == ["0,1", "3,5"]


def test_more_jobs_than_gpus_share_them_and_take_memory_as_they_need_it():
    crowded = [slot.environment for slot in gpu_slots(["4", "7"], 3, each=1, share=True)]
    assert [x["CUDA_VISIBLE_DEVICES"] for x in crowded] == ["4", "7", "4"]
    assert {x["XLA_PYTHON_CLIENT_PREALLOCATE"] for x in crowded} == {"false"}
    assert gpu_slots(["4", "7"], 2, each=1, share=True) == gpu_slots(["4", "7"], 3, each=1)


def test_a_grid_never_repeats_a_model_or_gives_the_baseline_attention():
    planned = rows(grid={"model.attention.window": ["none", "local_p"]})
    assert sorted(planned) == ["local_p-dot", "local_p-general", "local_p-location", "no-attention"]
    (changed,) = rows(only="no-attention", grid={"model.attention.window": ["global"]}).values()
    assert changed.name == changed.group == "no-attention,window=global"
