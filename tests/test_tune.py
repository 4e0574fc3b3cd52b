import json

import pytest

from pyg_seqrec import InputError, Recommender
from pyg_seqrec.cli import main
from pyg_seqrec.config.options_file import read_options
from pyg_seqrec.datasets.generated import generated_sessions
from pyg_seqrec.training import Trainer

optuna = pytest.importorskip("optuna")
from pyg_seqrec.tune import tune  # noqa: E402

CLICKS = generated_sessions(150, per_kind=5)


def quick(model="tagnn", **options):
    return Recommender(model, epochs=3, hidden_channels=8, **options)


def trials_in(path):
    file = optuna.storages.journal.JournalFileBackend(str(path))
    return optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(file)).trials


@pytest.mark.parametrize("preset", ["tuned", "paper"])
@pytest.mark.parametrize("model", ["tagnn", "srgnn", "surge"])
def test_the_figures_are_those_of_training_with_the_options(model, preset):
    given = quick(model, preset=preset, dropout=0.1)
    result = tune(CLICKS, given, trials=2, split="last-event")
    assert (result.options["dropout"], result.options["hidden_channels"]) == (0.1, 8)
    seen = [session[:-1] for session in CLICKS]
    for recommender, figure in (
        (given, result.default),
        (Recommender(**result.options), result.best),
    ):
        recommender.fit(seen, hold_out=True, split="last-event", progress=False)
        assert recommender.evaluate(seen).figures["ndcg@20"] == pytest.approx(figure)


@pytest.mark.parametrize("split", ["last-event", "last-sessions"])
def test_the_test_part_changes_nothing(split):
    other = [[*session[:-1], "x"] for session in CLICKS]
    other = other if split == "last-event" else CLICKS[:-15] + other[-15:]
    assert tune(CLICKS, quick(), trials=2, split=split) == tune(
        other, quick(), trials=2, split=split
    )


def test_a_study_goes_on_prunes_and_refuses_another_search(tmp_path):
    study = tmp_path / "a b?.study"
    first, second = (tune(CLICKS, quick(), trials=count, study=study) for count in (3, 10))
    assert (first.trials, second.trials) == (3, 10)
    assert second.best > second.default == first.default and second.pruned > 0
    assert len({str(trial.params) for trial in trials_in(study)}) == 10
    for data, recommender, cause in (
        (CLICKS[1:], quick(), "data"),
        (CLICKS, quick(seed=1), "options"),
    ):
        with pytest.raises(InputError, match=f"differs in its {cause}"):
            tune(data, recommender, study=study)


def test_the_budget_stops_a_trial_and_the_defaults_are_then_tried_again(tmp_path, monkeypatch):
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *given: steps.append(1) or step(*given))
    with pytest.raises(InputError, match="no trial finished"):
        tune(CLICKS, quick(), minutes=1e-9, study=tmp_path / "study")
    assert len(steps) == 1
    assert tune(CLICKS, quick(), trials=1, study=tmp_path / "study") == tune(
        CLICKS, quick(), trials=1
    )


def test_train_takes_the_file_that_tune_writes(tmp_path, capsys):
    data, out = tmp_path / "users.txt", tmp_path / "options.json"
    data.write_text("".join(f"u{n} {' '.join(items)}\n" for n, items in enumerate(CLICKS)))
    search = f"tune {data} --model srgnn --epochs 1 --trials 2 --json --out".split()
    assert main([*search, str(out)]) == 0
    options = json.loads(capsys.readouterr().out)["options"]
    assert (
        main(f"train {data} --options {out} --dropout 0.5 --out {tmp_path}/m --json".split()) == 0
    )
    record = json.loads(capsys.readouterr().out)
    assert (record["model"], record["settings"]["dropout"]) == ("srgnn", 0.5)
    assert record["settings"]["logit_scale"] == options["settings"]["logit_scale"]
    assert record["training"]["recipe"]["learning_rate"] == options["learning_rate"]
    assert main([*search, str(data)]) == 2 and data.read_text().startswith("u0 ")


@pytest.mark.parametrize("text", ["", "[1]", '{"settings": 3}', '{"model": []}', "[" * 2000])
def test_a_bad_options_file_is_one_message(tmp_path, text):
    (tmp_path / "options.json").write_text(text)
    with pytest.raises(InputError, match=r"options\.json"):
        read_options(tmp_path / "options.json", {})


def test_a_baseline_or_a_foreign_study_is_refused(tmp_path):
    with pytest.raises(InputError, match="baseline"):
        tune(CLICKS, Recommender("knn"))
    (notes := tmp_path / "notes").write_text("my notes\n")
    with pytest.raises(InputError, match="study"):
        tune(CLICKS, quick(), trials=1, study=notes)
    assert notes.read_text() == "my notes\n"
