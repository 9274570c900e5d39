class ByteTokenizer:
    def __init__(self, config):
        self.space = "\u0120" if config.fault == "mangles-spaces" else " "

    def encode(self, text, add_special_tokens=True):
        return list(text.encode())

    def decode(self, tokens):
        return bytes(tokens).decode().replace(" ", self.space)

    def apply_chat_template(self, messages, chat_template, **_):
        return "".join(chat_template.format(**message) for message in messages)


cached_tokenizer_from_config = ByteTokenizer
