"""Stands in for vLLM's server, and misbehaves on demand.

The model's config.json may hold `fake_fault` and `fake_task` (generate, base, transcription, embed or score).
The variable FAKE_FAULT overrides the first.
"""

import argparse
import base64
import json
import os
import signal
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

GARBAGE = {"bangs": "!" * 16, "loops": "Paris is " * 12, "empty": "", "wrong": "Lyon, I think."}
PAGES = {
    "generate": {
        "/v1/chat/completions": "chat",
        "/v1/completions": "complete",
        "/tokenize": "tokenize",
        "/detokenize": "detokenize",
    },
    "transcription": {"/v1/audio/transcriptions": "transcribe"},
    "embed": {"/v1/embeddings": "embed"},
    "score": {"/rerank": "rerank", "/classify": "classify"},
}
PAGES["base"] = PAGES["generate"]


def crash(exception):
    print('(EngineCore pid=7) Traceback (most recent call last):\n(EngineCore pid=7)   File "model.py", line 1, in f')
    print(f"(EngineCore pid=7) {exception}")
    print("(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.", flush=True)
    os._exit(1)


def heard(wav):
    return "Good morning." if len(wav.rstrip(b"\0")) < 50000 else "The weather is very nice today."


def seen(png):
    pixel = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :], 4)[1:]
    return ["Red.", "Green.", "Blue."][pixel.index(max(pixel))]


def perceived(part):
    kind = part["type"]
    data = base64.b64decode(part[kind]["data"] if kind == "input_audio" else part[kind]["url"].partition(",")[2])
    return len(data), heard(data) if "audio" in kind else seen(data)


class RefusalError(Exception):
    pass


class Handler(BaseHTTPRequestHandler):
    def reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_GET(self):
        server = self.server
        if server.fault == "500" or server.sick:
            self.reply("Internal Server Error", 500)
        elif self.path == "/v1/models":
            name = "another" if server.fault == "misnamed" else server.name
            self.reply({"data": [{"id": name, "max_model_len": server.length}]})
        else:
            self.reply("")

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if (key := os.environ.get("VLLM_API_KEY")) and self.headers["Authorization"] != f"Bearer {key}":
            return self.reply({"error": "Unauthorized"}, 401)
        if not (page := PAGES[self.server.task].get(self.path)):
            return self.reply({"detail": "Not Found"}, 404)
        if self.server.fault == "stalls":
            threading.Event().wait()
        try:
            return getattr(self, page)(raw if page == "transcribe" else json.loads(raw))
        except RefusalError as refusal:
            return self.reply({"error": {"message": str(refusal)}}, 400)

    def batch(self, size):
        """Dies as Gemma's audio tower did, when clips of different lengths are in flight together."""
        if self.server.fault == "dies-on-mixed":
            self.server.in_flight.append(size)
            time.sleep(0.5)
            if len(set(self.server.in_flight)) > 1:
                crash("AttributeError: 'list' object has no attribute 'squeeze'")
            self.server.in_flight.remove(size)

    def words(self, request):
        if "messages" not in request:
            prompt = request["prompt"]
            return prompt.split() if isinstance(prompt, str) else [self.server.vocabulary[token] for token in prompt]
        if self.server.task == "base":
            raise RefusalError("default chat template is no longer allowed, so you must provide a chat template")
        content = request["messages"][-1]["content"]
        return ["<bos>", *(content if isinstance(content, str) else content[-1]["text"]).split()]

    def answer(self, request):
        words, fault = self.words(request), self.server.fault
        if len(words) + request.get("max_tokens", 16) > self.server.length:
            raise RefusalError(f"This model's maximum context length is {self.server.length} tokens.")
        if fault == "dies-on-long" and len(words) > 0.9 * self.server.length:
            crash("RuntimeError: CUDA error: an illegal memory access was encountered")
        if fault == "needs-bos" and words[0] != "<bos>":
            return GARBAGE["loops"]
        self.server.sick = fault == "sickens"
        if fault == "forgets" and "Quiz" in words:
            return " I forget."
        return GARBAGE.get(fault, " Tokyo." if "Japan" in " ".join(words) else " Paris.")

    def chat(self, request):
        text, content = self.answer(request), request["messages"][-1]["content"]
        for part in [] if isinstance(content, str) else content[:-1]:
            if self.server.fault == "dies-on-media":
                crash("ValueError: Attempted to assign 64 multimodal tokens to 1088 placeholders")
            size, text = perceived(part)
            self.batch(size)
            text = "Grey." if self.server.fault == "blind" else text
        if message := self.parsed(request):
            return self.reply({"choices": [{"message": message, "finish_reason": "stop"}]})
        key = "delta" if request.get("stream") else "message"
        return self.send(request, text, lambda piece: {key: {"content": piece}})

    def parsed(self, request):
        """The answer to a request for a tool call, a schema or reasoning."""
        broken, city = self.server.fault == "unparsed", '{"city": "Paris"}'
        if "tools" in request and not (self.server.fault == "unwilling" and request["tool_choice"] == "auto"):
            call = {"name": request["tools"][0]["function"]["name"], "arguments": city}
            return {"content": f"<call>{call}</call>"} if broken else {"tool_calls": [{"function": call}]}
        if "response_format" in request:
            return {"content": '{"city": "Lyon"}' if broken else city}
        if request.get("chat_template_kwargs", {}).get("enable_thinking"):
            return {"content": "<think>I add.</think>5"} if broken else {"reasoning": "I add.", "content": "5"}
        return None

    def complete(self, request):
        text, fault = self.answer(request), self.server.fault
        if request.get("echo") and fault == "no-echo":
            raise RefusalError("Prompt logprobs are not supported here.")
        if request.get("echo") and fault == "dies-on-echo":
            crash("torch.OutOfMemoryError: CUDA out of memory.")
        read = self.tokens(self.words(request)) if request.get("echo") else []
        written = self.tokens(["Paris"] * (request["max_tokens"] if request.get("ignore_eos") else 1))
        shift = float("nan") if fault == "nan" else self.server.shifts.get(request["model"], 0)
        values = [-(token % 50) / 10 - shift - 0.3 * (fault == "drifts") for token in read + written]
        values[len(read) :] = [value - (fault == "decodes-badly") for value in values[len(read) :]]
        logprobs = {"tokens": [f"token_id:{token}" for token in read + written], "token_logprobs": values}
        self.send(request, text, lambda piece: {"text": piece, "logprobs": logprobs})

    def send(self, request, text, choice):
        usage = {"prompt_tokens": len(self.words(request)), "completion_tokens": len(text)}
        if not request.get("stream"):
            return self.reply({"choices": [choice(text)], "usage": usage})
        events = [*({"choices": [choice(letter)]} for letter in text), {"choices": [], "usage": usage}]
        end = "" if self.server.fault == "cuts-stream" else "data: [DONE]\n\n"
        return self.reply("".join(f"data: {json.dumps(event)}\n\n" for event in events) + end)

    def tokenize(self, request):
        tokens = self.tokens(self.words(request))
        self.reply({"count": len(tokens), "tokens": tokens})

    def tokens(self, words):
        tokens = [zlib.crc32(word.encode()) for word in words]
        self.server.vocabulary.update(zip(tokens, words, strict=True))
        return tokens

    def detokenize(self, request):
        words = [self.server.vocabulary[token] for token in request["tokens"]]
        self.reply({"prompt": " ".join([self.server.template, *words])})

    def score(self, text):
        return 0.5 if self.server.fault == "flat" else text.count("France") + len(text) / 1000

    def rerank(self, request):
        results = [{"index": n, "relevance_score": self.score(text)} for n, text in enumerate(request["documents"])]
        self.reply({"results": sorted(results, key=lambda result: -result["relevance_score"])})

    def classify(self, request):
        self.reply({"data": [{"probs": [self.score(text)]} for text in request["input"]]})

    def transcribe(self, raw):
        wav = raw[raw.index(b"RIFF") : raw.rindex(b"\r\n--")]
        self.batch(len(wav))
        self.reply({"text": GARBAGE.get(self.server.fault, heard(wav))})

    def embed(self, request):
        scale = float("nan") if self.server.fault == "nan" else 1
        vectors = [[scale * text.count(word) for word in ("France", "Paris", "cat")] for text in request["input"]]
        self.reply({"data": [{"embedding": vector} for vector in vectors]})


def model_folder(model):
    """Finds a Hub id as huggingface_hub does offline."""
    if Path(model).is_dir():
        return Path(model)
    cache = os.environ.get("HF_HUB_CACHE") or Path(os.environ.get("HF_HOME", "~/.cache/huggingface"), "hub")
    repository = Path(cache).expanduser() / f"models--{model.replace('/', '--')}"
    return repository / "snapshots" / (repository / "refs/main").read_text()


def compile_model(root, length, fault):
    """Reads its compiled graph, or writes it. Requests are cached beside it, as Outlines caches them."""
    graph = Path(root, "torch_compile_cache", str(length), "graph.py")
    if graph.exists():
        print("fake: loaded", graph.read_text(), flush=True)
        return
    graph.parent.mkdir(parents=True)
    graph.write_text("The capital of France is" if fault == "caches-prompts" else f"a graph for {length} tokens")
    graph.with_name("cache_key_factors.json").write_text(json.dumps(dict(os.environ)))
    Path(root, "requests.db").write_text("What is the capital of France?")


def main(argv):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--model", required=True)
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-model-len", type=int, default=512)
    parser.add_argument("--lora-modules", nargs="+", default=[])
    parser.add_argument("--chat-template")
    flags, _ = parser.parse_known_args(argv)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    print("fake:", json.dumps({"argv": argv, "uid": os.getuid()}), flush=True)
    config = json.loads((model_folder(flags.model) / "config.json").read_text())
    fault = os.environ.get("FAKE_FAULT") or config.get("fake_fault")
    if fault == "dies":
        crash("KeyError: 'layers.0.mlp.gate_up_proj.weight'")
    if fault == "disk-full":
        crash("OSError: [Errno 28] No space left on device")
    if fault == "hangs":
        threading.Event().wait()
    if root := os.environ.get("VLLM_CACHE_ROOT"):
        compile_model(root, flags.max_model_len, fault)
    server = ThreadingHTTPServer((flags.host, flags.port), Handler)
    server.name, server.length = (flags.served_model_name or [flags.model])[0], flags.max_model_len
    server.fault, server.task = fault, config.get("fake_task", "generate")
    server.sick, server.in_flight, server.vocabulary = False, [], {}
    server.template = Path(flags.chat_template).read_text() if flags.chat_template else ""
    # An adapter moves every log probability by its config's `fake_shift`.
    adapters = dict(each.split("=") for each in flags.lora_modules)
    configs = {name: json.loads(Path(path, "adapter_config.json").read_text()) for name, path in adapters.items()}
    server.shifts = {name: config.get("fake_shift", 0) for name, config in configs.items()}
    server.serve_forever()


if __name__ == "__main__":
    main(sys.argv[1:])
