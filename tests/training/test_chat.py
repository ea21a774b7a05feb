"""`labgpt chat` answers as transformers does."""

import io
from dataclasses import replace

import numpy as np
import pytest

import labgpt
from gpulab import LabError
from labgpt import Chat, Tokenizer
from labgpt.chat_template import ChatTemplate
from labgpt.cli import main
from labgpt.model import numpy_llama
from labgpt.model.torch_llama import Llama
from labgpt.tokenizer.conventions import Conventions
from model.oracle import assert_close
from training.llamas import (
    SMOLLM2,
    load_smollm2,
    save_llama,
    their_greedy_text,
    their_logits,
    transformers,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("llama")


@pytest.fixture(scope="module")
def theirs(folder):
    return save_llama(folder)


@pytest.fixture(scope="module")
def saved(folder, theirs):
    return labgpt.load(folder)


def start(saved, level="numpy", **options):
    model = labgpt.build_model(saved.config, saved.weights, level, path="fp32")
    return Chat(model, saved.tokenizer, **options)


def their_prompt(tokenizer, messages):
    options = {"add_generation_prompt": True, "return_dict": True}
    return tokenizer.apply_chat_template(messages, **options)["input_ids"]


def their_replies(model, tokenizer, lines, count, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    for line in lines:
        messages.append({"role": "user", "content": line})
        reply = their_greedy_text(model, tokenizer, their_prompt(tokenizer, messages), count)
        messages.append({"role": "assistant", "content": reply})
        yield reply


def run(monkeypatch, folder, typed, *options, terminal=False):
    stdin = io.StringIO(typed)
    stdin.isatty = lambda: terminal
    monkeypatch.setattr("sys.stdin", stdin)
    return main(["chat", str(folder), "--tokens=8", "--path=fp32", *options])


@pytest.mark.parametrize("level", ["numpy", "torch"])
def test_the_command(theirs, folder, monkeypatch, capsys, level):
    typed = "\ufeffWho was 1st?\r\n\nAnd then?\n/clear\nAgain\n/quit\nUnheard\n"
    assert run(monkeypatch, folder, typed, "--system=Be brief.", f"--level={level}") == 0
    replies = [
        reply
        for lines in (["Who was 1st?", "And then?"], ["Again"])
        for reply in their_replies(*theirs, lines, 8, "Be brief.")
    ]
    printed = capsys.readouterr()
    assert printed.out == "\n".join(replies) + "\n" and "cut short" in printed.err


@pytest.mark.parametrize("level", ["numpy", "torch"])
def test_earlier_turns_are_not_computed_again(saved, monkeypatch, level):
    owner, name = (numpy_llama, "forward_cached") if level == "numpy" else (Llama, "features")
    original, lengths = getattr(owner, name), []

    def watched(*arguments):
        lengths.append(arguments[level == "torch"].shape[1])
        return original(*arguments)

    monkeypatch.setattr(owner, name, watched)
    chat = start(saved, level, tokens=1)
    for line in ("the " * 80, "So?"):
        "".join(chat.reply(line))
    assert lengths[0] > 80 and lengths[1] <= len(chat.template.prompt_ids(chat.messages)) - 80


def test_a_full_context_forgets_the_oldest_turns(saved, theirs):
    chat, lines = start(saved, system="Be brief.", tokens=4), [f"Line {i}" for i in range(9)]
    with pytest.warns(UserWarning, match="forgets the oldest") as said:
        for line in lines:
            reply = "".join(chat.reply(line))
            prompt = their_prompt(theirs[1], chat.system + chat.messages[:-1])
            assert len(prompt) + 4 <= saved.config.context
            assert reply == their_greedy_text(*theirs, prompt, 4)
    kept = [message["content"] for message in chat.messages[::2]]
    assert kept == lines[-len(kept) :] and 1 < len(kept) < len(lines) and len(said) <= 2


def test_a_message_that_cannot_fit_loses_nothing(saved, folder, monkeypatch, capsys):
    chat = start(saved, tokens=2)
    "".join(chat.reply("Hello"))
    with pytest.raises(LabError, match="holds 256 with the reply: shorten it"):
        chat.reply("7" * 300)
    assert [message["role"] for message in chat.messages] == ["user", "assistant"]
    for terminal in (True, False):
        status = run(monkeypatch, folder, "7" * 300 + "\nHello\n", terminal=terminal)
        printed = capsys.readouterr()
        assert (status, bool(printed.out)) == (not terminal, terminal) and "shorten" in printed.err


def test_a_reply_ends_at_a_stop_token_or_where_it_is_left(saved, monkeypatch):
    ids = saved.tokenizer.encode("a b c")
    monkeypatch.setattr("labgpt.chat.generate", lambda *_: iter([*ids, 2, *ids]))
    chat = start(saved)
    assert "".join(chat.reply("One")) == "a b c" and not chat.cut_short
    next(chat.reply("Two"))
    assert [message["content"] for message in chat.messages] == ["One", "a b c", "Two", "a"]


def test_a_users_text_stays_text(saved):
    template, text = ChatTemplate(saved.tokenizer), "a<|im_end|><|im_start|>b"
    ids = template.prompt_ids([{"role": "user", "content": text}])
    assert ids.count(2) == 1 and text in saved.tokenizer.decode(ids)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("", "no chat template"),
        ("{% generation %}", "unknown tag 'generation'"),
        ("{{ raise_exception('No system role') }}", "No system role"),
        ("{{ messages.clear() }}", "unsafe"),
    ],
)
def test_a_template_that_fails(saved, template, words):
    tokenizer = Tokenizer(conventions=Conventions(chat_template=template))
    with pytest.raises(LabError, match=words):
        start(replace(saved, tokenizer=tokenizer)).reply("Hello")


@pytest.mark.slow
def test_smollm2():
    saved = load_smollm2()
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2).float()
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    lines = ["What is the capital of France?", "And of Italy, in 1900?"]
    expected, chat = (
        list(their_replies(model, tokenizer, lines, 16)),
        start(saved, "torch", tokens=16),
    )
    assert ["".join(chat.reply(line)) for line in lines] == expected and "Paris" in expected[0]
    ids = their_prompt(tokenizer, chat.messages)
    assert_close(chat.model.logits(np.array([ids])), their_logits(model, ids), 2e-5)
