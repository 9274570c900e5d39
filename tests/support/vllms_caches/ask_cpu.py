"""Asks vLLM 0.16, built for a CPU."""

import asking

from drydock.probes.static import build


def uniform_layers(model, why_not_built):
    """ALiBi's slopes can't be made on the meta device, and some towers need a processor. vLLM's config still knows."""
    text = model.hf_text_config
    if model.is_hybrid or model.is_attention_free or model.get_sliding_window() or model.attention_chunk_size:
        raise ValueError(why_not_built)
    heads = model.get_total_num_kv_heads()
    layer = {"per_token": 2 * heads * model.get_head_size(), "heads": heads, "window": 0, "state_bytes": 0}
    return [layer] * text.num_hidden_layers


def ask(model):
    if model.use_mla:
        # The CPU backend has no latent attention, so such a model can't be built.
        layer = {"per_token": model.get_head_size(), "heads": 1, "window": 0, "state_bytes": 0}
        return {"layers": [layer] * model.hf_text_config.num_hidden_layers}
    result = build.check(model)
    return {"layers": result.found.kv_cache or uniform_layers(model, result.detail)}


asking.main(ask)
