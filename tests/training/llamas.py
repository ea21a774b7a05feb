"""Llamas in transformers: a tiny random one, and SmolLM2."""

import pytest
import torch

import labgpt
from gpulab import LabError
from prose import PROSE
from tokenizer.theirs import SPECIAL, trained

transformers = pytest.importorskip("transformers")

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = """\
{% for message in messages %}
  {% if message.role == 'system' and not loop.first %}{{ raise_exception('misplaced') }}{% endif %}
{{ bos_token + message.role }}
{{ message.content + eos_token }}
{% endfor %}
{% if add_generation_prompt %}
{{ bos_token }}assistant
{% endif %}
"""


def save_llama(folder, **changes):
    """Returns their model and tokenizer."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=trained(PROSE), bos_token=SPECIAL[1], eos_token=SPECIAL[2]
    )
    tokenizer.chat_template = TEMPLATE
    fields = {
        "vocab_size": len(tokenizer),
        "hidden_size": 24,
        "intermediate_size": 20,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "rope_theta": 300.0,
        "rms_norm_eps": 1e-3,
        "initializer_range": 0.3,
        "eos_token_id": [2, 0],
    }
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**fields | changes)).eval()
        for gain in (p for p in model.parameters() if p.ndim == 1):
            gain.normal_(1, 0.2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def their_logits(model, ids):
    return model(torch.tensor([ids])).logits.detach().numpy()


def their_greedy_text(model, tokenizer, ids, count):
    made = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    new = made[0, len(ids) :].tolist()
    ends = model.generation_config.eos_token_id
    ended = new[-1] in (ends if isinstance(ends, list) else [ends])
    return tokenizer.decode(new[:-1] if ended else new, clean_up_tokenization_spaces=False)


def load_smollm2():
    """Skips the test where the model cannot be had."""
    try:
        return labgpt.load(SMOLLM2)
    except LabError as error:
        if "could be fetched" not in str(error):
            raise
        pytest.skip(str(error))
