from pathlib import Path


def load_chat_template(given):
    return Path(given).read_text() if given and given.startswith("/") else given


def resolve_hf_chat_template(tokenizer, chat_template, tools, *, model_config):
    return chat_template or ("{role}: {content}\n" if model_config.chats else None)
