"""`--lora`: adapters train, resume and merge, and fine-tuning teaches a task."""

import json

import numpy as np
import pytest

import labgpt
from gpulab import LabError
from labcourse.lesson35 import lost_property
from labgpt.cli import main
from labgpt.model.lora import Lora, adapted_layers
from labgpt.model.torch_lora import AdaptedGPT
from prose import PROSE_FILE
from training.runs import curve, train


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def base(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    train(folder, family=request.param)
    return folder


def tune(out, base, **options):
    defaults = {"lora": 2, "data": PROSE_FILE, "steps": 6, "path": "fp32", "quiet": True}
    return labgpt.train(out, start_from=base, **defaults | options)


def test_the_gradients_follow_from_the_merged_models_by_the_chain_rule(base):
    saved, rng = labgpt.load(base), np.random.default_rng(0)
    start = Lora.initial(saved.config, saved.weights, 3, 0)
    assert all(np.array_equal(w, saved.weights[name]) for name, w in start.merged().items())
    adapters = {n: rng.normal(0, 0.2, a.shape).astype("f4") for n, a in start.adapters.items()}
    model = AdaptedGPT(saved.config, Lora(saved.weights, adapters), "fp32")
    merged = labgpt.build_model(saved.config, model.weights(), "numpy")
    tokens, targets = rng.integers(256, size=(2, 3, 8))
    assert model.backward(tokens, targets) == pytest.approx(merged.backward(tokens, targets), 1e-5)
    ours, full = model.gradients(), merged.gradients()
    assert ours.keys() == adapters.keys()
    for layer in adapted_layers(saved.config):
        a, b, d_w = f"{layer}.lora_a", f"{layer}.lora_b", full[f"{layer}.weight"]
        np.testing.assert_allclose(ours[a], d_w @ adapters[b].T, atol=1e-6, rtol=1e-3)
        np.testing.assert_allclose(ours[b], adapters[a].T @ d_w, atol=1e-6, rtol=1e-3)


def test_only_adapters_change_and_a_resumed_run_is_the_unbroken_one(base, tmp_path):
    assert tune(tmp_path / "whole", base, dropout=0.1).level == "torch"
    tune(tmp_path / "parts", base, dropout=0.1, steps=3)
    labgpt.train(tmp_path / "parts", resume=True, steps=6, path="fp32", quiet=True)
    labgpt.load(tmp_path / "parts").save(tmp_path / "copy.safetensors")
    assert curve(tmp_path / "whole") == pytest.approx(curve(tmp_path / "parts"), rel=1e-6)
    before, after = labgpt.load(base), labgpt.load(tmp_path / "copy.safetensors")
    whole = labgpt.load(tmp_path / "whole")
    for name, weight in before.weights.items():
        assert np.array_equal(after.lora.base[name], weight)
        is_adapted = name.removesuffix(".weight") in adapted_layers(before.config)
        assert np.array_equal(after.weights[name], weight) != is_adapted
        np.testing.assert_allclose(after.weights[name], whole.weights[name], atol=1e-7)
    train(tmp_path / "full", start_from=tmp_path / "whole", steps=1)
    assert labgpt.load(tmp_path / "full").lora is None


@pytest.mark.slow
def test_compiling_changes_no_loss(base, tmp_path):
    tune(tmp_path / "eager", base, learning_rate=0.1)
    tune(tmp_path / "compiled", base, learning_rate=0.1, compile=True)
    assert curve(tmp_path / "compiled") == pytest.approx(curve(tmp_path / "eager"), rel=1e-4)


def test_transformers_loads_the_merged_model(base, tmp_path):
    from training.llamas import their_logits, transformers

    tune(tmp_path / "run", base, learning_rate=0.1)
    saved, ids = labgpt.load(tmp_path / "run"), [84, 104, 101, 32]
    labgpt.export(saved, tmp_path / "merged")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    ours = AdaptedGPT(saved.config, saved.lora, "fp32").logits(np.array([ids]))
    np.testing.assert_allclose(their_logits(theirs, ids), ours, atol=1e-4)


def test_refusals(base, tmp_path):
    for options, words in [
        ({"level": "numpy"}, "Only the torch level"),
        ({"path": "hopper"}, "Only the torch level"),
        ({"lora": 17}, "width of 16"),
        ({"lora": -1}, "0 or more"),
    ]:
        with pytest.raises(LabError, match=words):
            tune(tmp_path / "run", base, **options)
    with pytest.raises(LabError, match="already trained"):
        labgpt.train(tmp_path / "run", lora=2)
    tune(tmp_path / "run", base, steps=1)
    for options, words in [({"level": "numpy"}, "Only the torch"), ({"lora": 3}, "began with")]:
        with pytest.raises(LabError, match=words):
            labgpt.train(tmp_path / "run", resume=True, **options)


@pytest.mark.filterwarnings("ignore:The text ran out of pairs")
def test_fine_tuning_raises_held_out_accuracy_from_chance_to_over_90_percent(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    lost_property.write_files(".")
    text = "<|endoftext|>".join(lost_property.documents(4000))
    labgpt.Tokenizer.train(text, 1000, special_tokens=["<|endoftext|>"]).save("words.json")

    def command(line):
        main([*line.split(), "--level=torch", "--path=fp32"])
        return capsys.readouterr().out

    def accuracy(run):
        return json.loads(command(f"eval {run} --data questions.jsonl --chat --json"))["accuracy"]

    command(
        "train --preset llama-tiny --data documents.jsonl --tokenizer words.json --width 48 "
        "--mlp-width 96 --batch-size 8 --steps 200 --warmup-steps 20 --out base"
    )
    tuning = "train --from base --data conversations.jsonl --lora 4 --batch-size 8"
    command(f"{tuning} --steps 1 --learning-rate 0 --out before")  # it gains only the template
    command(f"{tuning} --learning-rate 1e-2 --out after")
    assert accuracy("before") < 0.4 and accuracy("after") > 0.9
